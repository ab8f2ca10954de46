"""LSTM, GRU and RNN."""

from collections.abc import Iterator, Sequence

import numpy as np

from nnexport import ops
from nnexport.errors import NotSupportedError, listing
from nnexport.formats.onnx.builder import OnnxBuilder, constant, known
from nnexport.formats.onnx.call import Call
from nnexport.formats.onnx.converters.sequences import stack
from nnexport.formats.onnx.converters.table import converts
from nnexport.graph import Array, DType, Tensor
from nnexport.lowering import Builder, Value, activations
from nnexport.lowering.activations import Function
from nnexport.lowering.cells import Cell, GRUCell, LSTMCell, RNNCell
from nnexport.lowering.recurrent import Keep, Scan, run_cell
from nnexport.ops.base import require

_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_PLAIN_ACTIVATIONS = ("sigmoid", "tanh", "relu", "softsign", "softplus")
# Where each of our gates lies in ONNX's weights. Its LSTM has input, output, forget, candidate.
_GATE_ORDERS = {"RNN": [0], "GRU": [0, 1, 2], "LSTM": [0, 2, 3, 1]}


@converts("LSTM", "GRU", "RNN")
def recurrent_layer(build: OnnxBuilder, call: Call) -> list[Value | None]:
    """The results are the outputs of all steps, and then the final state."""
    direction = call.choice("direction", ("forward", "reverse", "bidirectional"))
    passes = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    is_batch_first = bool(call["layout"])
    require(call.x.rank == 3, f"cannot take an input of {list(call.x.shape)}")
    sequence = build.plain(call.x if is_batch_first else call.x.permuted([1, 0, 2]))
    _refuse_rare_options(call)
    mask = _mask(build, call, steps=sequence.shape[1])

    functions, outputs, states = _activations(call, len(passes)), [], []
    for index, backwards in enumerate(passes):
        state = _initial_state(build, call, index, sequence.shape[0])
        keep: Keep = "last" if not call.wants(0) else "reversed" if backwards else "all"
        scan = Scan(_cell(call, index, next(functions)), sequence, state, backwards, keep, mask, zero_masked=True)
        # A loop starts from constants, which `build` would fold.
        steps, state = run_cell(Builder(build.lowering, build.name), scan, needs_memory=call.wants(2))
        outputs.append(Value.of(steps))
        states.append(state)

    direction_axis = int(is_batch_first)
    finals = [stack(build, [Value.of(part) for part in parts], direction_axis) for parts in zip(*states)]
    if not call.wants(0):
        return [None, *finals]
    everything = build.view(build.join(outputs, -1), (*sequence.shape[:2], len(passes), outputs[0].shape[-1]))
    return [everything if is_batch_first else everything.permuted([1, 2, 0, 3]), *finals]


def _cell(call: Call, index: int, functions: Sequence[Function]) -> Cell:
    """That of one direction."""
    kind = call.schema.name

    def by_gate(values: Array) -> Array:
        gates = np.split(values, len(_GATE_ORDERS[kind]))
        return np.concatenate([gates[gate] for gate in _GATE_ORDERS[kind]])

    weight_ih, weight_hh = (by_gate(call.weights(position)[index]).T for position in (1, 2))
    biases = call.optional_weights(3)
    bias_ih, bias_hh = map(by_gate, np.split(biases[index], 2)) if biases is not None else (None, None)
    reset_after = bool(call["linear_before_reset"])
    if bias_ih is not None and not reset_after:
        bias_ih, bias_hh = bias_ih + bias_hh, None
    cell = RNNCell(weight_ih, weight_hh, bias_ih, functions[0])
    if kind == "GRU":
        cell = GRUCell(weight_ih, weight_hh, bias_ih, functions[1], functions[0], bias_hh, reset_after)
    elif kind == "LSTM":
        cell = LSTMCell(weight_ih, weight_hh, bias_ih, functions[1], functions[0])
    return cell


def _mask(build: OnnxBuilder, call: Call, steps: int) -> Tensor | None:
    """(batch, steps), with 1 for the steps within each sequence's length. None if all are."""
    lengths = call.setting("sequence_lens")
    if lengths is None or ((fixed := known(lengths)) is not None and (fixed == steps).all()):
        return None
    is_real = build.apply(ops.Greater(), build.view(lengths, (*lengths.shape, 1)), np.arange(steps))
    return build.plain(build.converted(is_real, DType.FLOAT32))


def _initial_state(build: OnnxBuilder, call: Call, index: int, batch: int) -> list[Tensor]:
    """Each part as (batch, units); none if all are zeros."""
    given = [call.setting(name) for name in ("initial_h", "initial_c")[: 2 if call.schema.name == "LSTM" else 1]]
    if all(x is None or ((fixed := known(x)) is not None and not fixed.any()) for x in given):
        return []
    zeros = np.zeros((batch, call.value(2).shape[-1]), np.float32)
    parts = [build.take(x, constant(index), int(bool(call["layout"]))) if x else constant(zeros) for x in given]
    return [build.narrowed(build.plain(part)) for part in parts]


def _activations(call: Call, directions: int) -> Iterator[list[Function]]:
    """For each direction, the function of the gates and then that of the state."""
    usual = _DEFAULT_ACTIVATIONS[call.schema.name]
    names = [name.lower() for name in call["activations"] or usual * directions]
    alphas, betas = iter(call["activation_alpha"] or ()), iter(call["activation_beta"] or ())
    for direction in range(directions):
        own = names[direction * len(usual) :][: len(usual)]
        kinds = [(name, next(alphas, 0.2), next(betas, 0.5)) if name == "hardsigmoid" else (name,) for name in own]
        if len(set(kinds[1:])) > 1 or not set(own) <= {*_PLAIN_ACTIVATIONS, "hardsigmoid"}:
            raise NotSupportedError(f"cannot use the activations {listing(own)}", fix="use sigmoid and tanh")
        yield [_activation(call["clip"], *kind) for kind in kinds]


def _activation(clip: float | None, name: str, slope: float = 0, offset: float = 0) -> Function:
    if not clip and name != "hardsigmoid":
        return activations.FUNCTIONS[name]  # the very function, by which the fused op is known to fit

    def function(build: Builder, x: Tensor) -> Tensor:
        if clip:
            x = build.add(ops.Minimum(), build.add(ops.Maximum(), x, -clip), clip)
        if name == "hardsigmoid":
            return activations.hard_sigmoid(build, build.shift(x, (offset - 0.5) / slope), 1 / slope)
        return activations.FUNCTIONS[name](build, x)

    return function


def _refuse_rare_options(call: Call) -> None:
    peepholes = call.array("P")
    is_lstm = call.schema.name == "LSTM"
    if is_lstm and (call["input_forget"] or call["clip"] or (peepholes is not None and peepholes.any())):
        raise NotSupportedError("has peepholes, coupled gates or a clip", fix="use a plain LSTM")
