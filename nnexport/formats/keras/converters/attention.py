"""Attention layers."""

from math import prod
from typing import Any

from nnexport.formats.keras.call import Call, listed, tensors
from nnexport.formats.keras.converters.masking import key_masks, mask_of, query_and_value_masks, visible_keys
from nnexport.formats.keras.converters.merges import with_constant
from nnexport.formats.keras.converters.table import converts, with_bias
from nnexport.formats.keras.masks import ATTENTION_TAKES, passed_on
from nnexport.formats.keras.settings import unsupported
from nnexport.graph import Array
from nnexport.layers import Connection
from nnexport.layers.arithmetic import Multiply
from nnexport.layers.attention import Attention, MultiHeadAttention
from nnexport.layers.shape import Reshape

# From these releases on, a query that may see no key gives each a weight of zero, where before all weighed the same.
SOFTMAX_ZEROES, ATTENTION_ZEROES = (3, 10), (3, 16)

_PROJECTIONS = {"query_dense": "query_fc", "key_dense": "key_fc", "value_dense": "value_fc", "output_dense": "fc"}


def _attention_variables(config: dict[str, Any]) -> list[str]:
    return [f"{owner}/{name}" for owner in _PROJECTIONS for name in with_bias("kernel")(config)]


def _attention_inputs(call: Call) -> list[Connection]:
    """Query, key and value."""
    if call.settings.get("dropout"):
        call.require_inference()
    query, value, key = call.args
    return tensors([query, key or value, value])


@converts(
    "MultiHeadAttention",
    reads="num_heads! key_dim! value_dim?! use_bias! output_shape? attention_axes?",
    idle="dropout query_shape key_shape value_shape flash_attention softmax_robust_masking",
    inputs="query value key?",
    keywords="use_causal_mask? return_attention_scores? attention_mask? query_mask? key_mask? value_mask?",
    variables=_attention_variables,
)
def multi_head_attention(call: Call) -> list[Connection]:
    settings, inputs = call.settings, _attention_inputs(call)
    causal, scores = (bool(call.keywords.get(key)) for key in ("use_causal_mask", "return_attention_scores"))
    shapes = [call.shape(x) for x in inputs]
    rank, result = len(shapes[0]), call.weights["output_dense/kernel"].shape[2:]
    axes = list(range(1, rank - 1))
    if sorted(axis % rank for axis in listed(settings.get("attention_axes", axes))) != axes or (causal and rank > 3):
        raise unsupported("attention_axes", settings["attention_axes"], "reshape the inputs into sequences")
    carried = call.masks.get(inputs[0])
    # A release that takes the masks off its inputs overwrites the argument `query_mask` with what it took.
    # In traced code no tensor carries a mask, and the tracer has done that already.
    is_overwritten = call.release >= ATTENTION_TAKES and not call.draft.is_traced
    query_mask = mask_of(call, inputs[0], None if is_overwritten else call.keywords.get("query_mask"))
    visible = visible_keys(call, query_mask, key_masks(call))
    if visible and rank > 3:
        raise unsupported("mask", "one over several axes", "reshape the inputs into sequences")
    # With these, Keras takes its own Softmax layer rather than the backend's attention.
    zeroes = call.release >= SOFTMAX_ZEROES and bool(scores or settings.get("dropout"))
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
        *filter(None, [visible]),
        weights=weights,
        masked=visible and ("zero" if zeroes else "uniform"),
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
    results = [
        x if len(shape) == 2 + x.output else call.add(Reshape, x, part="result", shape=shape)
        for x, shape in zip(outputs, wanted)
    ]
    if carried:
        call.masks[results[0]] = carried
    return results


@converts(
    "Attention",
    reads="use_scale! score_mode causal?",
    idle="dropout",
    keywords="use_causal_mask? mask?",
    variables=lambda config: ["scale"] * bool(config.get("use_scale")),
)
def attention(call: Call) -> Connection:
    call.settings.one_of("score_mode", "dot")
    if call.settings.get("dropout"):
        call.require_inference()
    causal = bool(call.settings.get("causal") or call.keywords.get("use_causal_mask"))
    if causal and call.shape(call.inputs[0])[1] != call.shape(call.inputs[1])[1]:
        raise unsupported("use_causal_mask", "True for sequences of two lengths")
    query, *others = call.inputs
    query_mask, value_mask = query_and_value_masks(call)
    if call.settings["use_scale"]:
        query = with_constant(call, query, "multiply", call.weights["scale"], part="scale")
    visible = visible_keys(call, None, [value_mask])
    masked = visible and ("zero" if call.release >= ATTENTION_ZEROES else "uniform")
    y = call.add(Attention, query, *others, *filter(None, [visible]), causal_mask=causal, masked=masked)
    if query_mask:
        y = call.add(Multiply, y, query_mask, part="masked")
    if passed := passed_on(call, call.inputs[0], query_mask):
        call.masks[y] = passed
    return y
