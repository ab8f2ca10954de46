"""Recurrent layers, in one direction or both."""

from collections import Counter
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nnexport.errors import warn
from nnexport.formats.keras.arguments import OF_EVERY_LAYER, Declaration, require_float_policy
from nnexport.formats.keras.call import Call, listed
from nnexport.formats.keras.converters.activations import function_name
from nnexport.formats.keras.converters.table import converts, in_dimensions, with_bias
from nnexport.formats.keras.masks import SEQUENCE_LAYERS_DROP, passed_on
from nnexport.formats.keras.network import NeedsCode, Spec, flattened
from nnexport.formats.keras.settings import Settings, unsupported
from nnexport.graph import Array
from nnexport.layers import Connection, Layer
from nnexport.layers.arithmetic import Addition, Multiply
from nnexport.layers.indexing import Take
from nnexport.layers.merging import Average
from nnexport.layers.recurrent import GRU, LSTM, RNN
from nnexport.layers.routing import Concat

_LAYERS: dict[str, type[Layer[Any]]] = {"SimpleRNN": RNN, "LSTM": LSTM, "GRU": GRU}
_FOLDERS = {"SimpleRNNCell": "simple_rnn_cell", "LSTMCell": "lstm_cell", "GRUCell": "gru_cell"}  # of stacked weights
_MERGES: dict[str, type[Layer[Any]]] = {"sum": Addition, "mul": Multiply, "ave": Average}
_CONVOLUTIONAL = in_dimensions("ConvLSTM{}")

_SWITCHES = ("return_sequences", "return_state", "go_backwards", "stateful", "unroll")
_RUNNING = f"{' '.join(_SWITCHES)} zero_output_for_mask"
_OF_CELL = "units activation? recurrent_activation? use_bias reset_after"
_OF_LAYER = f"{_OF_CELL} {_RUNNING}"
_OF_CONVOLUTION = "filters kernel_size strides padding data_format? dilation_rate"
_IDLE = "dropout recurrent_dropout unit_forget_bias implementation use_cudnn"
_INPUTS = "sequences initial_state?"


class _Direction(NamedTuple):
    """One recurrent layer of Keras, as a layer of ours."""

    layer_class: type[Layer[Any]]
    props: dict[str, Any]
    cells: dict[str, str]  # from the prefix of our weights to that of Keras's
    states: int
    zeros_masked: bool


def _stacked(config: dict[str, Any]) -> dict[str, Spec]:
    """The cells of a StackedRNNCells by the path to their weights, or nothing for any other cell."""
    cells, counts = {}, Counter[str]()
    for cell in map(Spec, config.get("cell", {}).get("config", {}).get("cells", ())):
        folder = _FOLDERS.get(cell.kind, "cell")
        cells[f"cell/cells/{folder}{f'_{counts[folder]}' if counts[folder] else ''}/"] = cell
        counts[folder] += 1
    return cells


def _variables(config: dict[str, Any]) -> list[str]:
    cells = {path: cell.config for path, cell in _stacked(config).items()}
    cells = cells or {"cell/": config["cell"]["config"] if "cell" in config else config}
    return [path + name for path, cell in cells.items() for name in with_bias("kernel", "recurrent_kernel")(cell)]


def frozen_variables(config: dict[str, Any]) -> list[str]:
    """Of a recurrent layer or a Bidirectional, where a direction or a stacked cell can be frozen on its own."""
    if "layer" not in config:
        frozen = tuple(path for path, cell in _stacked(config).items() if not cell.trainable)
        return [name for name in _variables(config) if not config.get("trainable", True) or name.startswith(frozen)]
    return [f"{owner}/{name}" for owner, layer in _directions(config).items() for name in frozen_variables(layer)]


def _directions(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    backward = config.get("backward_layer") or config["layer"]
    return {"forward_layer": config["layer"]["config"], "backward_layer": backward["config"]}


def _checked(call: Call, config: dict[str, Any], reads: str) -> Settings:
    Declaration(reads, f"{_IDLE} {OF_EVERY_LAYER}").check(config)
    require_float_policy(config)
    if (config.get("dropout") or 0) + (config.get("recurrent_dropout") or 0):
        call.require_inference()
    return Settings(config)


def _activations(call: Call, settings: Settings) -> dict[str, Any]:
    keys = {"hidden_state_activation": "activation", "recurrent_activation": "recurrent_activation"}
    return {ours: function_name(settings.get(theirs, "linear"), call.major) for ours, theirs in keys.items()}


def _cell(call: Call, cell: Spec, reads: str = _OF_CELL) -> tuple[str, dict[str, Any]]:
    """The kind of a plain cell, or of the layer that holds one, and the properties that any kind may have."""
    kind = cell.kind.removesuffix("Cell")
    if kind not in _LAYERS or cell.is_custom:
        raise NeedsCode(f"its cell {cell.kind} is custom or not supported")
    settings = _checked(call, cell.config, reads)
    props = {"unit": settings["units"], "reset_after": bool(settings.get("reset_after"))}
    return kind, props | _activations(call, settings)


def _direction(call: Call, spec: Spec) -> _Direction:
    if spec.is_custom:
        raise NeedsCode(f"its cell {spec.kind} is custom or not supported")
    running = {key: bool(spec.config.get(key)) for key in _SWITCHES}
    zeros_masked = bool(spec.config.get("zero_output_for_mask"))
    if spec.kind in _CONVOLUTIONAL:
        from nnexport.layers.composite_cells import ConvLSTM

        return _Direction(ConvLSTM, _convolution(call, spec) | running, {"": "cell/"}, 2, zeros_masked)
    if spec.kind == "RNN":
        _checked(call, spec.config, f"cell {_RUNNING}")
    if stacked := _stacked(spec.config):
        from nnexport.layers.composite_cells import Stacked

        kinds, each = zip(*(_cell(call, cell) for cell in stacked.values()))
        lists = {key: [one[key] for one in each] for key in each[0]} | {"cells": [_LAYERS[k].type_name for k in kinds]}
        cells = {f"cell{index}_": path for index, path in enumerate(stacked)}
        return _Direction(Stacked, lists | running, cells, len(kinds) + kinds.count("LSTM"), zeros_masked)
    kind, props = _cell(call, Spec(spec.config["cell"])) if spec.kind == "RNN" else _cell(call, spec, _OF_LAYER)
    props["integrate_bias"] = not props["reset_after"]
    props = {key: value for key, value in props.items() if key in _LAYERS[kind].props_type._fields}
    return _Direction(_LAYERS[kind], props | running, {"": "cell/"}, 1 + (kind == "LSTM"), zeros_masked)


def _convolution(call: Call, spec: Spec) -> dict[str, Any]:
    settings, axes = _checked(call, spec.config, f"{_OF_CONVOLUTION} {_OF_LAYER}"), int(spec.kind[-2])
    keys = {"kernel_size": "kernel_size", "stride": "strides", "dilation": "dilation_rate"}
    window = {ours: (listed(settings.get(theirs, 1)) * axes)[:axes] for ours, theirs in keys.items()}
    return {
        "filters": settings["filters"],
        "padding": settings.one_of("padding", "valid", "same"),
        "data_format": settings.one_of("data_format", "channels_last", "channels_first"),
        **window,
        **_activations(call, settings),
    }


def _weights(call: Call, ours: str, theirs: str, is_stacked: bool) -> dict[str, Array | None]:
    kernel, state_kernel = call.weights[f"{theirs}kernel"], call.weights[f"{theirs}recurrent_kernel"]
    bias = call.weights.get(f"{theirs}bias")
    weights: dict[str, Array | None] = {f"{ours}weight_ih": kernel, f"{ours}weight_hh": state_kernel}
    if is_stacked and (bias is None or bias.ndim == 1):  # there every cell has two biases
        zeros = np.zeros(kernel.shape[-1], np.float32)
        bias = np.stack([zeros if bias is None else bias, zeros])
    if bias is None or bias.ndim == 1:
        return weights | {f"{ours}bias_h": bias}
    return weights | {f"{ours}bias_ih": bias[0], f"{ours}bias_hh": bias[1]}


def _add(
    call: Call, layer: _Direction, owners: dict[str, str], initial: list[Connection], part: str = "", **more: Any
) -> list[Connection]:
    """`owners` maps the prefix of each direction's weights to the path of its layer in Keras."""
    weights: dict[str, Array | None] = {}
    for prefix, owner in owners.items():
        for ours, theirs in layer.cells.items():
            weights |= _weights(call, prefix + ours, owner + theirs, is_stacked=bool(ours))
    props, x, mask = layer.props | more, call.inputs[0], _mask(call)
    zeros_apart = mask and _zeros_by_unreversed_mask(layer)
    if mask:
        props["masked"] = "zero" if layer.zeros_masked and not zeros_apart else "repeat"
    own = f"{part}_steps".lstrip("_") if zeros_apart else part
    name = call.add(layer.layer_class, x, *initial, *filter(None, [mask]), part=own, weights=weights, **props).layer
    outputs = [Connection(name, index) for index in range(1 + (props.get("merge_mode") == "none"))]
    if mask and zeros_apart:
        warn(
            f"layer '{call.name}': with unroll=True, Keras zeroes the wrong steps of a masked backward layer, and so "
            "does this file; Keras on JAX does not, so set unroll=False for a model that was trained there"
        )
        outputs = [call.add(Multiply, *outputs, mask, part=part)]
    passed = passed_on(call, x, mask or call.masks.get(x))
    if passed and props["return_sequences"] and call.release < SEQUENCE_LAYERS_DROP:
        call.masks.update(dict.fromkeys(outputs, passed))
    states = props["return_state"] * len(owners) * layer.states
    return outputs + [Connection(name, len(outputs) + index) for index in range(states)]


def _mask(call: Call) -> Connection | None:
    stated, x = flattened([call.keywords.get("mask")])[0], call.inputs[0]
    # Keras 3 hands a layer its input's mask only if that is the call's one tensor, so not beside an initial state.
    if stated is None and (x not in call.masks or (len(call.inputs) > 1 and call.major == 3)):
        return None
    from nnexport.formats.keras.converters.masking import mask_of

    mask = mask_of(call, x, stated)
    if mask and prod(call.shape(mask)[2:]) > 1:
        raise unsupported("mask", "one with several values for each step", "state a mask of the shape (batch, steps)")
    return mask


def _zeros_by_unreversed_mask(layer: _Direction) -> bool:
    """Where Keras unrolls a backward layer, it zeroes the reversed outputs by the mask in its original order."""
    return layer.zeros_masked and all(layer.props[key] for key in ("unroll", "go_backwards", "return_sequences"))


@converts(
    "RNN",
    *_LAYERS,
    *_CONVOLUTIONAL,
    reads=f"cell {_OF_CONVOLUTION} {_OF_LAYER}",
    idle=_IDLE,
    inputs=_INPUTS,
    keywords="mask?",
    variables=_variables,
)
def recurrent(call: Call) -> list[Connection]:
    return _add(call, _direction(call, call.spec), {"": ""}, call.inputs[1:])


def _both_directions(config: dict[str, Any]) -> list[str]:
    return [f"{owner}/{name}" for owner, layer in _directions(config).items() for name in _variables(layer)]


@converts(
    "Bidirectional",
    reads="layer! backward_layer? merge_mode?!",
    inputs=_INPUTS,
    keywords="mask?",
    variables=_both_directions,
)
def bidirectional(call: Call) -> list[Connection]:
    specs = [Spec(call.settings["layer"]), Spec(call.settings.get("backward_layer") or call.settings["layer"])]
    ways = [_direction(call, spec) for spec in specs]
    forward, backward = (way._replace(zeros_masked=way.props["return_sequences"]) for way in ways)  # the wrapper's rule
    mode = call.settings["merge_mode"] or "none"
    mirrored = forward._replace(props=forward.props | {"go_backwards": not forward.props["go_backwards"]})
    backward = backward if call.settings.get("backward_layer") else mirrored
    is_alike = backward == mirrored and _variables(specs[0].config) == _variables(specs[1].config)
    if not is_alike or (any(map(_zeros_by_unreversed_mask, (forward, backward))) and _mask(call)):
        return _separate_directions(call, forward, backward, mode)
    owners = {"": "forward_layer/", "reverse_": "backward_layer/"}
    return _add(call, forward, owners, call.inputs[1:], bidirectional=True, merge_mode=mode)


def _separate_directions(call: Call, forward: _Direction, backward: _Direction, mode: str) -> list[Connection]:
    """Each direction is a layer of its own. Keras gives each of them half of the initial states."""
    initial = call.inputs[1:]
    half = len(initial) // 2
    ahead, *states = _add(call, forward, {"": "forward_layer/"}, initial[:half], "forward")
    back, *more_states = _add(call, backward, {"": "backward_layer/"}, initial[half:], "backward")
    if forward.props["return_sequences"]:
        back = call.add(Take, back, part="reverse", axis=1, indices=list(range(call.shape(back)[1]))[::-1])
    outputs = [ahead, back]
    if mode != "none":
        outputs = [call.add(Concat, ahead, back, axis=-1) if mode == "concat" else call.add(_MERGES[mode], ahead, back)]
    if mask := call.masks.get(ahead):
        call.masks.update(dict.fromkeys(outputs, mask))
    return [*outputs, *states, *more_states]
