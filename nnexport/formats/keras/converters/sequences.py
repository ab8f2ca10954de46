"""Embeddings, recurrent layers, attention and EinsumDense."""

from math import prod
from typing import Any

from nnexport.errors import NotSupportedError
from nnexport.formats.keras.call import Call, listed, tensors
from nnexport.formats.keras.converters.activations import activated, function_name
from nnexport.formats.keras.converters.table import converts, with_bias
from nnexport.formats.keras.network import Spec
from nnexport.formats.keras.settings import Settings, unsupported
from nnexport.graph import Array
from nnexport.layers import Connection, Layer
from nnexport.layers.attention import Attention, MultiHeadAttention
from nnexport.layers.embedding import Embedding
from nnexport.layers.products import EinsumDense
from nnexport.layers.recurrent import GRU, LSTM, RNN
from nnexport.layers.shape import Reshape

_CELLS: dict[str, type[Layer[Any]]] = {"SimpleRNN": RNN, "LSTM": LSTM, "GRU": GRU}
_PROJECTIONS = {"query_dense": "query_fc", "key_dense": "key_fc", "value_dense": "value_fc", "output_dense": "fc"}


@converts("Embedding", variables=lambda config: ["embeddings"])
def embedding(call: Call) -> Connection:
    settings, weights = call.settings, {"Embedding": call.weights["embeddings"]}
    if settings.get("mask_zero"):
        raise NotSupportedError("masking (mask_zero=True) is not supported", fix="train the model without it")
    settings.ignore("input_length", "sparse", "lora_rank", "lora_alpha")
    rows, width = settings["input_dim"], settings["output_dim"]
    return call.add(Embedding, call.x, weights=weights, in_dim=rows, out_dim=width, keep_rank=False)


@converts("EinsumDense", variables=lambda config: ["kernel", *["bias"] * bool(config.get("bias_axes"))])
def einsum_dense(call: Call) -> Connection:
    call.settings.ignore("output_shape", "lora_rank", "lora_alpha")  # they have shaped the kernel already
    return activated(
        call,
        EinsumDense,
        call.x,
        weights=call.weights,
        equation=call.settings["equation"],
        kernel_shape=call.weights["kernel"].shape,
        bias_axes=call.settings.get("bias_axes") or None,
    )


def _with_cell(spec: Spec) -> tuple[str, dict[str, Any]]:
    """The type and configuration of a recurrent layer, with those of its cell if it was given one."""
    cell = Spec(spec.config["cell"]) if spec.kind == "RNN" else spec
    kind = cell.kind.removesuffix("Cell")
    if kind not in _CELLS or cell.is_custom or spec.is_custom:
        raise unsupported("cell", cell.kind)
    return kind, cell.config | {key: value for key, value in spec.config.items() if key != "cell"}


def _cell_variables(config: dict[str, Any]) -> list[str]:
    cell = config["cell"]["config"] if "cell" in config else config
    return [f"cell/{name}" for name in with_bias("kernel", "recurrent_kernel")(cell)]


def _direction(call: Call, spec: Spec) -> tuple[str, dict[str, Any]]:
    """The type and properties of one recurrent layer."""
    kind, config = _with_cell(spec)
    settings = Settings(config)
    settings.read_common()
    settings.ignore("use_bias", "unit_forget_bias", "implementation", "unroll", "zero_output_for_mask", "use_cudnn")
    if settings.get("stateful"):
        raise unsupported("stateful", True, "pass the state as initial_state and get it back with return_state")
    if settings.get("dropout", 0) + settings.get("recurrent_dropout", 0):
        call.require_inference()
    props = {key: bool(settings.get(key)) for key in ("return_sequences", "return_state", "go_backwards")} | {
        "unit": settings["units"],
        "hidden_state_activation": function_name(settings.get("activation", "linear"), call.major),
    }
    if kind != "SimpleRNN":
        props["recurrent_activation"] = function_name(settings.get("recurrent_activation", "linear"), call.major)
    if kind == "GRU":
        props["reset_after"] = bool(settings.get("reset_after"))
    settings.require_all_read()
    return kind, props | {"integrate_bias": not props.get("reset_after")}


def _recurrent(call: Call, kind: str, props: dict[str, Any], cells: dict[str, str]) -> list[Connection]:
    """`cells` maps the prefix of our weights to that of Keras's."""
    weights: dict[str, Array | None] = {}
    for ours, theirs in cells.items():
        kernel, state_kernel, bias = (call.weights.get(theirs + key) for key in ("kernel", "recurrent_kernel", "bias"))
        weights |= {f"{ours}weight_ih": kernel, f"{ours}weight_hh": state_kernel}
        if bias is None or props["integrate_bias"]:
            weights[f"{ours}bias_h"] = bias
        else:
            weights[f"{ours}bias_ih"], weights[f"{ours}bias_hh"] = bias
    inputs = tensors([call.args or call.keywords["sequences"], call.keywords.get("initial_state")])
    name = call.add(_CELLS[kind], *inputs, weights=weights, **props).layer
    states = props["return_state"] * len(cells) * (2 if kind == "LSTM" else 1)
    return [Connection(name, index) for index in range(1 + (props.get("merge_mode") == "none") + states)]


@converts("RNN", *_CELLS, variables=_cell_variables)
def recurrent(call: Call) -> list[Connection]:
    call.settings.take_all()  # _direction answers for them
    return _recurrent(call, *_direction(call, call.spec), {"": "cell/"})


def _both_directions(config: dict[str, Any]) -> list[str]:
    layers = {"forward_layer": config["layer"], "backward_layer": config.get("backward_layer") or config["layer"]}
    return [f"{owner}/{name}" for owner, layer in layers.items() for name in _cell_variables(layer["config"])]


@converts("Bidirectional", variables=_both_directions)
def bidirectional(call: Call) -> list[Connection]:
    kind, props = _direction(call, Spec(call.settings["layer"]))
    if backward := call.settings.get("backward_layer"):
        mirrored = kind, props | {"go_backwards": not props["go_backwards"]}
        variables = [_cell_variables(layer["config"]) for layer in (backward, call.settings["layer"])]
        if _direction(call, Spec(backward)) != mirrored or variables[0] != variables[1]:
            raise unsupported("backward_layer", "one with other settings", "use the same settings in both directions")
    props |= {"bidirectional": True, "merge_mode": call.settings["merge_mode"] or "none"}
    return _recurrent(call, kind, props, {"": "forward_layer/cell/", "reverse_": "backward_layer/cell/"})


def _attention_variables(config: dict[str, Any]) -> list[str]:
    return [f"{owner}/{name}" for owner in _PROJECTIONS for name in with_bias("kernel")(config)]


def _attention_inputs(call: Call) -> list[Connection]:
    """Query, key and value."""
    if call.settings.get("dropout"):
        call.require_inference()
    if len(call.args) > 3 or any(call.keywords.get(f"{name}_mask") for name in ("attention", "query", "key", "value")):
        raise NotSupportedError("masking is not supported", fix="call the layer with no mask but use_causal_mask")
    query, value, key = (*call.args, *map(call.keywords.get, ("query", "value", "key")[len(call.args) :]))
    return tensors([query, key or value, value])


@converts("MultiHeadAttention", variables=_attention_variables)
def multi_head_attention(call: Call) -> list[Connection]:
    settings, inputs = call.settings, _attention_inputs(call)
    settings.ignore("use_bias", "output_shape", "query_shape", "key_shape", "value_shape")
    settings.ignore("flash_attention", "softmax_robust_masking")
    causal, scores = (bool(call.keywords.get(key)) for key in ("use_causal_mask", "return_attention_scores"))
    shapes = [call.shape(x) for x in inputs]
    rank, result = len(shapes[0]), call.weights["output_dense/kernel"].shape[2:]
    axes = list(range(1, rank - 1))
    if sorted(axis % rank for axis in listed(settings.get("attention_axes", axes))) != axes or (causal and rank > 3):
        raise unsupported("attention_axes", settings["attention_axes"], "reshape the inputs into sequences")
    if rank > 3:
        flat = {
            x: call.add(Reshape, x, part="steps", shape=(-1, shape[-1]))
            for x, shape in dict(zip(inputs, shapes)).items()
        }
        inputs = [flat[x] for x in inputs]

    weights: dict[str, Array | None] = {}
    for theirs, ours in _PROJECTIONS.items():
        kernel, bias = call.weights[f"{theirs}/kernel"], call.weights.get(f"{theirs}/bias")
        weights[f"{ours}_weight"] = kernel.reshape(-1, prod(result if ours == "fc" else kernel.shape[1:]))
        weights[f"{ours}_bias"] = None if bias is None else bias.reshape(-1)
    y = call.add(
        MultiHeadAttention,
        *inputs,
        weights=weights,
        num_heads=settings["num_heads"],
        projected_key_dim=settings["key_dim"],
        projected_value_dim=settings.get("value_dim"),
        output_shape=prod(result),
        causal_mask=causal,
        return_attention_weight="after" if scores else None,
        average_attention_weight=False if scores else None,
    )
    outputs = [y, Connection(y.layer, 1)][: 1 + scores]
    wanted = [(*shapes[0][1:-1], *result), (settings["num_heads"], *shapes[0][1:-1], *shapes[1][1:-1])]
    return [
        x if len(shape) == 2 + x.output else call.add(Reshape, x, part="result", shape=shape)
        for x, shape in zip(outputs, wanted)
    ]


@converts("Attention")
def attention(call: Call) -> Connection:
    call.settings.one_of("score_mode", "dot")
    if call.settings.get("dropout"):
        call.require_inference()
    causal = bool(call.settings.get("causal") or call.keywords.get("use_causal_mask"))
    if causal and call.shape(call.inputs[0])[1] != call.shape(call.inputs[1])[1]:
        raise unsupported("use_causal_mask", "True for sequences of two lengths")
    return call.add(Attention, *call.inputs, causal_mask=causal)
