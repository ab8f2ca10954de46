"""Attention with grouped queries, and with scores that are sums in place of products."""

from typing import Any

import numpy as np

from nnexport.formats.keras import symbols
from nnexport.formats.keras.call import Call
from nnexport.formats.keras.converters.attention import ATTENTION_ZEROES, SOFTMAX_ZEROES
from nnexport.formats.keras.converters.masking import key_masks, mask_of, query_and_value_masks, visible_keys
from nnexport.formats.keras.converters.operations.activations import along_axes
from nnexport.formats.keras.converters.operations.networks import HIDDEN, attend, attention_scores, hide
from nnexport.formats.keras.converters.table import converts, with_bias
from nnexport.formats.keras.masks import passed_on
from nnexport.formats.keras.settings import unsupported
from nnexport.formats.keras.symbols import Symbol, activate, apply, finish
from nnexport.layers import Connection
from nnexport.layers.dense import FullyConnected


def _weighed(call: Call, scores: Symbol, stated: Connection | None) -> Symbol:
    """The softmax over the keys that a query may see. `stated` is (batch, queries, keys), from the masks."""
    if call.settings.get("dropout"):
        call.require_inference()
    ages = np.subtract.outer(*map(range, scores.shape[-2:]))
    visible = np.abs(ages) < call.settings.get("sliding_window", np.inf)
    if call.keywords.get("use_causal_mask") or call.settings.get("causal"):
        visible &= ages >= 0
    if not visible.any(axis=1).all():
        raise unsupported("sliding_window", "one that leaves a query no key", "make it wider")
    if stated is None:
        return along_axes("softmax", scores if visible.all() else hide(scores, visible))
    seen = Symbol.reading(call, stated).float()
    seen = seen.expanded(1) if seen.rank < scores.rank else seen
    seen = seen if visible.all() else seen * visible
    weights = along_axes("softmax", scores * seen + (seen - 1) * -HIDDEN)
    return weights * seen if _zeroes_blind_queries(call) else weights


def _zeroes_blind_queries(call: Call) -> bool:
    """Whether a query that may see no key gives each a weight of zero, rather than the same to all."""
    if call.spec.kind == "AdditiveAttention":
        return call.release >= ATTENTION_ZEROES
    uses_softmax_layer = call.keywords.get("return_attention_scores") or call.settings.get("dropout")
    return call.release >= SOFTMAX_ZEROES and bool(uses_softmax_layer)


def _results(call: Call, y: Symbol, weights: Symbol, mask: Connection | None) -> list[Connection]:
    results = finish(call, [y.named(""), weights] if call.keywords.get("return_attention_scores") else y)
    if mask:
        call.masks[results[0]] = mask
    return results


def _projections(config: dict[str, Any]) -> list[str]:
    owners = ("query", "key", *["gate"] * bool(config.get("use_gate")), "value", "output")
    return [f"{owner}_dense/{name}" for owner in owners for name in with_bias("kernel")(config)]


@converts(
    "GroupedQueryAttention",
    "GroupQueryAttention",
    reads="head_dim! num_query_heads! num_key_value_heads! use_bias! use_gate sliding_window?",
    idle="dropout flash_attention",
    inputs="query value key?",
    keywords="use_causal_mask? return_attention_scores? attention_mask? query_mask? key_mask? value_mask?",
    variables=_projections,
    since=(3, 0),
)
def grouped_query_attention(call: Call) -> list[Connection]:
    width = call.settings["head_dim"]

    def project(owner: str, x: Symbol, factor: float = 1) -> Symbol:
        kernel, bias = call.weights[f"{owner}_dense/kernel"], call.weights.get(f"{owner}_dense/bias")
        weight = kernel.reshape(x.shape[-1], -1) * factor
        weights = {"weight": weight, "bias": None if bias is None else bias.ravel() * factor}
        return apply(FullyConnected, x, unit=weight.shape[1], weights=weights).named(owner)

    def heads(x: Symbol) -> Symbol:
        return x.reshape(*x.shape[:2], -1, width)

    query, value, key = (Symbol.reading(call, x or call.args[1]) for x in call.args)
    query_mask = mask_of(call, call.args[0], call.keywords.get("query_mask"))
    scores = attention_scores(heads(project("query", query, width**-0.5)), heads(project("key", key)))
    weights = _weighed(call, scores, visible_keys(call, query_mask, key_masks(call)))
    y = attend(weights, heads(project("value", value))).reshape(*query.shape[:2], -1)
    if call.settings.get("use_gate"):
        y *= activate(project("gate", query), "sigmoid")
    return _results(call, project("output", y), weights, call.masks.get(call.args[0]))


@converts(
    "AdditiveAttention",
    reads="use_scale! causal?",
    idle="dropout",
    keywords="use_causal_mask? return_attention_scores? mask?",
    variables=lambda config: ["scale"] * bool(config.get("use_scale")),
)
def additive_attention(call: Call) -> list[Connection]:
    query, value, key = (Symbol.reading(call, x) for x in (*call.inputs[:2], call.inputs[-1]))
    pairs = activate(query.expanded(-2) + key.expanded(-3), "tanh")
    scale = call.weights.get("scale", np.ones(pairs.shape[-1], np.float32))
    query_mask, value_mask = query_and_value_masks(call)
    scores = symbols.matmul(pairs, scale[:, None]).named("scores").squeezed(-1)
    weights = _weighed(call, scores, visible_keys(call, None, [value_mask]))
    y = symbols.matmul(weights, value)
    y = y * Symbol.reading(call, query_mask) if query_mask else y
    return _results(call, y, weights, passed_on(call, call.inputs[0], query_mask))
