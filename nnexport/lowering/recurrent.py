"""Runs a recurrent cell over a sequence: as the fused LSTM op, as one loop, or unrolled. See docs/sequences.md."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from nnexport import limits, ops
from nnexport.errors import warn
from nnexport.graph import Node, Tensor
from nnexport.lowering.activations import FUNCTIONS
from nnexport.lowering.builder import Builder
from nnexport.lowering.cells import Cell, LSTMCell, State
from nnexport.lowering.control import repeat
from nnexport.lowering.forms import Forms

Keep = Literal["all", "reversed", "first", "last"]  # which steps' outputs, counted in the order of reading
# From a step's projected input, its mask if there is one, and the state, to its output and the next state.
Advance = Callable[[Tensor, Tensor | None, State], tuple[Tensor, State]]

# A cell of up to this many steps is unrolled. Each step then adds about 1.5 KB to the file, but has scales of its own
# and spares the runtime a loop's copies.
_MOST_UNROLLED = 8


class Scan(NamedTuple):
    """A cell's pass over a sequence of (batch, steps, ...)."""

    cell: Cell
    sequence: Tensor
    initial: Sequence[Tensor] = ()  # the state to start from; none stands for zeros
    backwards: bool = False
    keep: Keep = "all"
    mask: Tensor | None = None  # (batch, steps), and 0 for the steps that leave the state as it is
    zero_masked: bool = False  # whether such a step gives zeros, rather than repeat the output before it
    stateful: bool = False  # whether the next run goes on from the final state

    @property
    def steps(self) -> int:
        return self.sequence.shape[1]


def run_cell(build: Builder, scan: Scan, *, needs_memory: bool = False, unroll: bool = False) -> tuple[Tensor, State]:
    """The kept outputs, and the final state. Without `needs_memory`, an LSTM's may be only its last output."""
    cell, sequence, mask = scan.cell, scan.sequence, scan.mask
    forms = Forms() if unroll else build.lowering.forms(build.name)
    # Arm's kernel for the fused op always starts from zeros and does not write its state back. No kernel takes a mask.
    fuses = forms.fused and scan.steps > 1 and not (scan.initial or needs_memory or mask)
    fuses = fuses and isinstance(cell, LSTMCell) and _has_usual_activations(cell)
    # A stateful LSTM adds to its memory without end. The quantizer compensates that sum, but not if it is unrolled.
    loops = forms.looped and scan.steps > (1 if scan.stateful and isinstance(cell, LSTMCell) else _MOST_UNROLLED)
    if forms.is_resized and (fuses or loops):
        warn(
            f"layer '{build.name}' is unrolled, since a runtime can resize neither a fused LSTM nor a loop, so the "
            f"file grows with its {scan.steps} steps; to avoid that, list the sizes that you need, as --batch 1,4,8"
        )
        fuses = loops = False
    if fuses:
        assert isinstance(cell, LSTMCell)
        outputs = _fused(build, cell, _reversed(build, sequence) if scan.backwards else sequence)
        last = _step_of(build, outputs, scan.steps - 1)
        return last if scan.keep == "last" else _kept(build, outputs, scan.keep), [last]
    state = list(scan.initial)
    if mask:
        mask = build.reshape(mask, (*mask.shape, *(1,) * (sequence.rank - 2)))
    if not state and (mask or loops):
        state = [build.constant(np.zeros((sequence.shape[0], *shape))) for shape in cell.state_shapes()]
    if mask and scan.initial and not scan.zero_masked:  # the output to repeat starts as zeros, so it is not the state
        state.append(build.constant(np.zeros(state[0].shape)))
    scan = scan._replace(initial=state, mask=mask)
    output, state = _looped(build, scan, forms.gathers) if loops else _unrolled(build, scan)
    return output, state[: len(cell.state_shapes())]


def _has_usual_activations(cell: LSTMCell) -> bool:
    return cell.hidden is FUNCTIONS["tanh"] and cell.gate is FUNCTIONS["sigmoid"]


def _fused(build: Builder, cell: LSTMCell, sequence: Tensor) -> Tensor:
    bias = np.zeros(cell.projected_size(), np.float32) if cell.bias is None else cell.bias
    weights = [
        build.constant(gate) for part in (cell.weight_ih.T, cell.weight_hh.T, bias) for gate in np.split(part, 4)
    ]
    state = [_cleared_variable(build, name, (sequence.shape[0], len(cell.weight_hh))) for name in ("hidden", "memory")]
    return build.add(ops.SequenceLSTM(), sequence, *weights, *state)


def _cleared_variable(build: Builder, name: str, shape: Sequence[int]) -> Tensor:
    """The fused op leaves its state for the next run, so an op before it writes zeros there.

    It is MAXIMUM(0, 0), since the runtimes may turn a RESHAPE of a constant into no op at all.
    """
    zeros = build.constant(np.zeros(shape))
    variable = Tensor(build.graph.unique_name(f"{build.name}:{name}"), tuple(shape), is_variable=True)
    build.nodes.append(build.graph.insert(Node(ops.Maximum(), [zeros, zeros], [variable], build.layers, "clear")))
    return variable


def _advancing(build: Builder, scan: Scan) -> Advance:
    cell, step = scan.cell, scan.cell.step(build)

    def advance(x: Tensor, mask: Tensor | None, state: State) -> tuple[Tensor, State]:
        updated = step(x, state[: len(cell.state_shapes())])
        if mask is None:
            return updated[0], updated
        # Products rather than SELECT, which not every target has. One of the two is zero, so nothing is lost.
        skipped = build.add(ops.Sub(), 1.0, mask)
        taken = [build.mul(new, mask) for new in updated]
        state = [build.add(ops.Add(), new, build.mul(old, skipped)) for new, old in zip([*taken, taken[0]], state)]
        return taken[0] if scan.zero_masked else _repeated_output(cell, state), state

    return advance


def _repeated_output(cell: Cell, state: State) -> Tensor:
    return state[-1] if len(state) > len(cell.state_shapes()) else state[0]


def _unrolled(build: Builder, scan: Scan) -> tuple[Tensor, State]:
    cell, sequence, mask, keep, steps = scan.cell, scan.sequence, scan.mask, scan.keep, scan.steps
    limits.UNROLLED_STEPS.check(steps, fix="use a target that runs loops, or a shorter sequence")
    if steps == 1:
        inputs = [cell.project(build, _step_of(build, sequence, 0))]
    else:
        inputs = _unpacked(build, cell.project(build, sequence))
    masks = _unpacked(build, mask) if mask else [None] * steps
    advance, state, outputs = _advancing(build, scan), list(scan.initial), []
    for at in reversed(range(steps)) if scan.backwards else range(steps):
        output, state = advance(inputs[at], masks[at], state)
        outputs.append(output)
    if keep in ("first", "last"):
        return outputs[0 if keep == "first" else -1], state
    if steps == 1:
        return _as_sequence(build, outputs[0]), state
    return build.add(ops.Pack(values_count=steps, axis=1), *outputs[:: 1 if keep == "all" else -1]), state


def _looped(build: Builder, scan: Scan, gathers: bool) -> tuple[Tensor, State]:
    """Outputs are collected in a queue of fixed length, and without GATHER the inputs are taken from one.

    A queue needs only SLICE and CONCATENATION, which every runtime has in every type.
    """
    cell, sequence, mask, keep, state = scan.cell, scan.sequence, scan.mask, scan.keep, list(scan.initial)
    if scan.backwards:
        sequence, mask = _reversed(build, sequence), mask and _reversed(build, mask)
    advance, (batch, steps) = _advancing(build, scan), sequence.shape[:2]
    # Micro holds several copies of the sequence, so the loop gets the smaller of the input and its projection.
    projects_first = cell.projected_size() < prod(sequence.shape[2:])
    sources = [cell.project(build, sequence) if projects_first else sequence, *([mask] if mask else [])]
    rows = [build.reshape(source, (batch, steps, source.size // (batch * steps))) for source in sources]
    queues, shape = [] if gathers else rows, state[0].shape
    collected = [] if keep == "last" else [_empty_queue(build, rows[0], prod(shape[1:]))]

    def body(index: Tensor, carried: list[Tensor]) -> list[Tensor]:
        waiting = carried[len(state) :][: len(queues)]
        if gathers:
            current = [build.add(ops.Gather(axis=1), source, index) for source in rows]
        else:
            current = [build.slice(queue, 1, 0, 1) for queue in waiting]
        x, *masks = (build.reshape(row, (batch, *source.shape[2:])) for row, source in zip(current, sources))
        projected = x if projects_first else cell.project(build, x)
        output, updated = advance(projected, masks[0] if masks else None, carried[: len(state)])
        updated = [*updated, *(_pushed(build, queue, row) for queue, row in zip(waiting, current))]
        if collected:
            row = build.reshape(output, (batch, 1, prod(shape[1:])))
            updated.append(_pushed(build, carried[-1], row, at_front=keep == "reversed"))
        return updated

    finals = repeat(build, steps, [*state, *queues, *collected], body)
    state = finals[: len(state)]
    if collected:
        outputs = build.reshape(finals[-1], (batch, steps, *shape[1:]))
        return _step_of(build, outputs, 0) if keep == "first" else outputs, state
    if mask and scan.zero_masked:
        return build.mul(state[0], _step_of(build, mask, steps - 1)), state
    return _repeated_output(cell, state), state


def _empty_queue(build: Builder, rows: Tensor, width: int) -> Tensor:
    """Zeros for each of the steps. They are made from one value of the input, since a constant would fill the file."""
    zero = build.mul(build.add(ops.Slice(), rows, [0, 0, 0], [1, 1, 1]), 0.0)
    return build.pad(zero, [(0, size - 1) for size in (*rows.shape[:2], width)])


def _pushed(build: Builder, queue: Tensor, row: Tensor, at_front: bool = False) -> Tensor:
    """The queue with `row` at one end, and without the step at the other."""
    rest = build.slice(queue, 1, 0 if at_front else 1, queue.shape[1] - 1)
    return build.concat([row, rest] if at_front else [rest, row], 1)


def _kept(build: Builder, outputs: Tensor, keep: Keep) -> Tensor:
    return _step_of(build, outputs, 0) if keep == "first" else outputs if keep == "all" else _reversed(build, outputs)


def _reversed(build: Builder, sequence: Tensor) -> Tensor:
    positions = [range(size) for size in sequence.shape]
    return build.strided_slice(sequence, [positions[0], positions[1][::-1], *positions[2:]])


def _step_of(build: Builder, sequence: Tensor, at: int) -> Tensor:
    return build.reshape(build.slice(sequence, 1, at, 1), (sequence.shape[0], *sequence.shape[2:]))


def _unpacked(build: Builder, sequence: Tensor) -> list[Tensor]:
    return list(build.add_many(ops.Unpack(num=sequence.shape[1], axis=1), sequence))


def _as_sequence(build: Builder, step: Tensor) -> Tensor:
    return build.reshape(step, (step.shape[0], 1, *step.shape[1:]))
