"""Recurrent layers: their keys, weights and directions. The cells are in `lowering/cells.py`."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Annotated, ClassVar, NamedTuple, TypeVar

import numpy as np

from nnexport import ops
from nnexport.errors import PropertyError, ShapeError
from nnexport.graph import Array, Shape, Tensor
from nnexport.layers.attention import sequence_shape
from nnexport.layers.base import MANY, Layer, P
from nnexport.layers.keys import ACTIVATION, DropoutRate, show_shape
from nnexport.layers.weights import Weight
from nnexport.lowering import Builder, Value
from nnexport.lowering.activations import FUNCTIONS
from nnexport.lowering.cells import Cell, GRUCell, LSTMCell, RNNCell, State
from nnexport.lowering.control import assign_variable, read_variable
from nnexport.lowering.recurrent import Keep, Scan, run_cell
from nnexport.properties import BOOL, EXTENSION, POSITIVE, choice

Unit = Annotated[int, POSITIVE, "Width of the state"]
Hidden = Annotated[str, ACTIVATION, "The activation of the state"]
Gate = Annotated[str, ACTIVATION, "The activation of the gates"]
ReturnSequences = Annotated[bool, BOOL, "Give every step rather than the last"]
IntegrateBias = Annotated[bool, BOOL, "One bias, bias_h, rather than bias_ih and bias_hh"]
Bidirectional = Annotated[bool, BOOL, "Also run backwards, with a second set of weights"]
GoBackwards = Annotated[bool, BOOL, EXTENSION, "Read the steps from last to first, and give them in that order"]
ReturnState = Annotated[bool, BOOL, EXTENSION, "Give the final states as further outputs"]
MergeMode = Annotated[
    str | None,
    choice("concat", "sum", "mul", "ave", "none"),
    EXTENSION,
    "How directions merge, each after reading every step; unset, they are joined by position as in NNTrainer",
]
Stateful = Annotated[bool, BOOL, EXTENSION, "Start each run from the state that the run before left"]
Masked = Annotated[
    str | None,
    choice("repeat", "zero"),
    EXTENSION,
    "The last input is 0 for each step to skip, else 1; such a step repeats the output before it, or gives zeros",
]
Unroll = Annotated[bool, BOOL, EXTENSION, "Write out every step, rather than use a fused op or a loop"]


class Running(NamedTuple):
    """The keys that say how a layer runs its cell. Every recurrent layer has them."""

    return_sequences: bool
    bidirectional: bool
    merge_mode: str | None
    go_backwards: bool
    return_state: bool
    stateful: bool
    masked: str | None
    unroll: bool


class RNNProps(NamedTuple):
    unit: Unit
    hidden_state_activation: Hidden = "tanh"
    return_sequences: ReturnSequences = False
    dropout_rate: DropoutRate = 0.0
    integrate_bias: IntegrateBias = False
    bidirectional: Annotated[Bidirectional, EXTENSION] = False
    merge_mode: MergeMode = None
    go_backwards: GoBackwards = False
    return_state: ReturnState = False
    stateful: Stateful = False
    masked: Masked = None
    unroll: Unroll = False


class LSTMProps(NamedTuple):
    unit: Unit
    integrate_bias: IntegrateBias = False
    hidden_state_activation: Hidden = "tanh"
    recurrent_activation: Gate = "sigmoid"
    return_sequences: ReturnSequences = False
    bidirectional: Bidirectional = False
    dropout_rate: DropoutRate = 0.0
    max_timestep: Annotated[int | None, POSITIVE, "Written by NNTrainer; the input decides"] = None
    merge_mode: MergeMode = None
    go_backwards: GoBackwards = False
    return_state: ReturnState = False
    stateful: Stateful = False
    masked: Masked = None
    unroll: Unroll = False


class GRUProps(NamedTuple):
    unit: Unit
    hidden_state_activation: Hidden = "tanh"
    recurrent_activation: Gate = "sigmoid"
    return_sequences: ReturnSequences = False
    dropout_rate: DropoutRate = 0.0
    integrate_bias: IntegrateBias = False
    reset_after: Annotated[bool, BOOL, "Apply the reset gate after the recurrent weights"] = True
    bidirectional: Annotated[Bidirectional, EXTENSION] = False
    merge_mode: MergeMode = None
    go_backwards: GoBackwards = False
    return_state: ReturnState = False
    stateful: Stateful = False
    masked: Masked = None
    unroll: Unroll = False


class Recurrent(Layer[P]):
    """Inputs after the first are the initial states, those of the forward direction first."""

    arity = (1, MANY)
    has_weighted_keys = True

    def cell_specs(self, shape: Shape) -> list[Weight]:
        """The weights of one direction."""
        raise NotImplementedError

    def cell(self, weights: Mapping[str, Array], sequence: Shape) -> Cell:
        raise NotImplementedError

    def as_stored(self, build: Builder, x: Value, is_sequence: bool) -> Tensor:
        """The input, or an initial state, as the cell reads it."""
        return build.reshaped(x, sequence_shape(x.shape)).tensor if is_sequence else build.plain(x)

    def as_given(self, build: Builder, y: Tensor, x: Value) -> Tensor:
        """An output or a final state in the layout of the input `x`."""
        return build.reshape(y, (y.shape[0], *(1, 1, *y.shape[1:])[-3:])) if x.rank == 4 else y

    def state_order(self, count: int) -> Sequence[int]:
        """Where each of one direction's states, as the user counts them, lies in the cell's."""
        return range(count)

    @property
    def running(self) -> Running:
        return Running(*(getattr(self.props, key) for key in Running._fields))

    @property
    def prefixes(self) -> tuple[str, ...]:
        return ("", "reverse_") if self.running.bidirectional else ("",)

    def weight_specs(self, shape: Shape, *others: Shape) -> list[Weight]:
        return [spec._replace(name=prefix + spec.name) for prefix in self.prefixes for spec in self.cell_specs(shape)]

    def lower(self, build: Builder, x: Value, *others: Value) -> list[Value]:
        running = self.running
        if running.merge_mode and not running.bidirectional:
            raise PropertyError("merge_mode needs two directions", fix="set bidirectional=true")
        sequence = self.as_stored(build, x, is_sequence=True)
        mask = _mask(build, others[-1:], sequence) if running.masked else None
        cells = [self.cell(with_prefix(self.weights, prefix), sequence.shape) for prefix in self.prefixes]
        shapes = [(sequence.shape[0], *shape) for shape in cells[0].state_shapes()]
        starts = self._initial_states(build, others[: len(others) - bool(mask)], shapes)
        order = self.state_order(len(shapes)) if running.return_state else ()
        first_state = 1 + (running.merge_mode == "none")  # among the layer's outputs
        results: list[Tensor] = []
        finals: State = []
        for is_second, (cell, initial) in enumerate(zip(cells, starts)):
            backwards, keep = running.go_backwards != bool(is_second), _kept_steps(running, bool(is_second))
            scan = Scan(cell, sequence, initial, backwards, keep, mask, running.masked == "zero", running.stateful)
            read = {at for index, at in enumerate(order, first_state + len(finals)) if build.is_read(index)}
            output, state = run_cell(build, scan, needs_memory=bool(read - {0}), unroll=running.unroll)
            for current, updated in zip(initial, state) if running.stateful else ():
                assign_variable(build, current, updated)
            results.append(output)
            # A fused LSTM gives no memory. Nothing reads it then, so any tensor of its shape can hold its place.
            finals += [state[min(at, len(state) - 1)] for at in order]
        return [Value.of(y) for y in self.outputs(build, results, finals, x)]

    def outputs(self, build: Builder, directions: list[Tensor], finals: State, x: Value) -> list[Tensor]:
        return [self.as_given(build, y, x) for y in (*merge(build, directions, self.running.merge_mode), *finals)]

    def _initial_states(self, build: Builder, given: Sequence[Value], shapes: list[Shape]) -> list[State]:
        """For each direction."""
        if self.running.stateful:
            if given or self.node.shared_from or self.node.distribute or self.node.time_distributed:
                raise PropertyError(
                    "a stateful layer cannot take an initial state, be distributed or be called twice",
                    fix="pass the state in as an input, and get it back with return_state",
                )
            return [[read_variable(build, np.zeros(shape, np.float32)) for shape in shapes] for _ in self.prefixes]
        order = self.state_order(len(shapes))
        wanted = [shapes[at] for _ in self.prefixes for at in order]
        if given and [x.tensor.size for x in given] != [prod(shape) for shape in wanted]:
            raise ShapeError(
                f"cannot start from states of {', '.join(show_shape(x.shape) for x in given)}",
                fix=f"give one input, or follow it with {', '.join(show_shape(shape[1:]) for shape in wanted)}",
            )
        parts = [build.reshape(self.as_stored(build, x, False), shape) for x, shape in zip(given, wanted)]
        by_direction = (dict(zip(order, parts[index * len(shapes) :])) for index in range(len(self.prefixes)))
        return [[state[at] for at in sorted(state)] for state in by_direction]


def with_prefix(weights: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    return {name.removeprefix(prefix): values for name, values in weights.items() if name.startswith(prefix)}


def merge(build: Builder, directions: list[Tensor], mode: str | None) -> list[Tensor]:
    if len(directions) == 1 or mode == "none":
        return directions
    if mode in (None, "concat"):
        return [build.add(ops.Concatenation(axis=directions[0].rank - 1), *directions)]
    merged = build.add(ops.Mul() if mode == "mul" else ops.Add(), *directions)
    return [build.scale(merged, 0.5 if mode == "ave" else 1)]


def _kept_steps(running: Running, is_second: bool) -> Keep:
    """The directions are joined by position, so NNTrainer's last output has seen only one step in the second."""
    if running.return_sequences:
        return "reversed" if is_second else "all"
    return "first" if is_second and not running.merge_mode else "last"


def _mask(build: Builder, last: Sequence[Value], sequence: Tensor) -> Tensor:
    if not last or last[0].tensor.size != prod(sequence.shape[:2]):
        raise ShapeError(f"masked needs a last input with {sequence.shape[1]} values", fix="give one for each step")
    return build.reshaped(last[0], sequence.shape[:2]).tensor


R = TypeVar("R", bound=RNNProps | LSTMProps | GRUProps)


class DenseRecurrent(Recurrent[R]):
    """Inputs after the first are the initial states, those of the forward direction first."""

    gates: ClassVar[int] = 1
    stored_as: ClassVar[str] = "float32"
    weights_help = (
        "weight_ih [width, gates * unit]; weight_hh [unit, gates * unit]; bias_ih and bias_hh [gates * unit], "
        "or bias_h with integrate_bias; if bidirectional, all again with the prefix reverse_"
    )

    def cell_specs(self, shape: Shape) -> list[Weight]:
        columns, specs = self.gates * self.props.unit, []
        for name, rows in (("weight_ih", shape[-1]), ("weight_hh", self.props.unit)):
            specs.append(self.matrix(name, (rows, columns), stored_as=self.stored_as))
        for name in ("bias_h",) if self.props.integrate_bias else ("bias_ih", "bias_hh"):
            specs += self.bias(name, columns, stored_as=self.stored_as)
        return specs

    def lower(self, build: Builder, x: Value, *others: Value) -> list[Value]:
        if x.rank == 4 and self.gates > 1 and "swish" in self.props:
            build.warn(f"NNTrainer's {self.type_name} miscomputes swish; this is the intended result")
        return super().lower(build, x, *others)


def _whole_bias(weights: Mapping[str, Array]) -> Array | None:
    return weights["bias_ih"] + weights["bias_hh"] if "bias_hh" in weights else weights.get("bias_h")


class RNN(DenseRecurrent[RNNProps], type_name="rnn"):
    """A simple recurrent layer."""

    def cell(self, weights: Mapping[str, Array], sequence: Shape) -> Cell:
        hidden = FUNCTIONS[self.props.hidden_state_activation]
        return RNNCell(weights["weight_ih"], weights["weight_hh"], _whole_bias(weights), hidden)


class LSTM(DenseRecurrent[LSTMProps], type_name="lstm"):
    """Long short-term memory. Its four gates are ordered input, forget, candidate, output."""

    gates = 4
    stored_as = "weights"

    def cell(self, weights: Mapping[str, Array], sequence: Shape) -> Cell:
        hidden, gate = FUNCTIONS[self.props.hidden_state_activation], FUNCTIONS[self.props.recurrent_activation]
        return LSTMCell(weights["weight_ih"], weights["weight_hh"], _whole_bias(weights), hidden, gate)


class GRU(DenseRecurrent[GRUProps], type_name="gru"):
    """A gated recurrent unit. Its three gates are ordered update, reset, candidate."""

    gates = 3

    def cell(self, weights: Mapping[str, Array], sequence: Shape) -> Cell:
        hidden, gate = FUNCTIONS[self.props.hidden_state_activation], FUNCTIONS[self.props.recurrent_activation]
        bias_hh = weights.get("bias_hh") if self.props.reset_after else None
        bias = _whole_bias(weights) if bias_hh is None else weights["bias_ih"]
        return GRUCell(weights["weight_ih"], weights["weight_hh"], bias, hidden, gate, bias_hh, self.props.reset_after)
