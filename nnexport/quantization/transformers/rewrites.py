"""Finds the parts of a transformer in a graph, and applies this folder's rewrites to them in order."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from nnexport.analysis.attention import Attention, find_attention
from nnexport.analysis.interval import Interval
from nnexport.analysis.norms import Norm, find_norms
from nnexport.analysis.regions import has_control
from nnexport.analysis.tensor_names import equalized_name
from nnexport.analysis.weight_structure import has_clustered_weights
from nnexport.datasets import Dataset
from nnexport.graph import Array, DType, Graph, Node, Tensor
from nnexport.quantization.config.precisions import Precisions
from nnexport.quantization.transformers.heads import equalize_heads
from nnexport.quantization.transformers.norms import crest, has_uneven_rows, respell_norm
from nnexport.quantization.transformers.outliers import Hidden, find_hidden_layers, split_outliers
from nnexport.quantization.transformers.peaks import Residual, residual_before, take_out_peaks
from nnexport.quantization.transformers.streams import equalize_streams
from nnexport.quantization.transformers.survey import Seen, survey

_MOST_RECORDS = 256  # that are surveyed. More see rarer rows, and take longer.
# A norm's usual spelling is good enough while the square of its crest is at most this share of the type's steps.
# Lower rewrites more models, which gives them more ops.
_MOST_SQUARED_CREST = 0.25


class Parts(NamedTuple):
    norms: list[Norm]
    attention: list[Attention]
    hidden: list[Hidden]
    residuals: dict[Tensor, Residual]  # by the norms' inputs, in int8


def find_parts(graph: Graph, precisions: Precisions) -> Parts:
    """Those whose ops all get one signed integer type, and have neither a range of the user's nor clustered weights."""
    pinned = precisions.overrides.ranges(graph)

    def is_free(nodes: Iterable[Node]) -> bool:
        dtypes = {
            None if node.output in pinned or has_clustered_weights(node) else precisions.dtypes(node)[0]
            for node in nodes
        }
        return dtypes in ({DType.INT8}, {DType.INT16})

    def has_free_heads(attention: Attention) -> bool:
        """The op that reads the heads' result undoes the values' factors, column by column."""
        is_clustered = attention.mixing and has_clustered_weights(attention.mixing.reader)
        return is_free(attention.nodes(graph)) and not is_clustered

    norms = [norm for norm in find_norms(graph) if is_free(norm.nodes)]
    narrow = [norm for norm in norms if precisions.dtypes(norm.nodes[-1])[0] is DType.INT8]
    residuals = filter(None, (residual_before(graph, norm) for norm in narrow))
    return Parts(
        norms,
        list(filter(has_free_heads, find_attention(graph))),
        [hidden for hidden in find_hidden_layers(graph) if is_free(hidden)],
        {found.total.output: found for found in residuals if is_free([found.total, found.dense])},
    )


def rewrite_transformer(graph: Graph, precisions: Precisions, data: Dataset) -> dict[Tensor, Interval]:
    """Rewrite `graph` in place, and give the ranges that its new tensors need. There are none if it is left as it was.

    That is so unless the records show some norm to be beyond its usual spelling. All norms are then rewritten, since
    one that is not would keep the factors out of the stream that they share.
    """
    if has_control(graph):
        return {}
    norms, attention, hidden, residuals = find_parts(graph, precisions)
    if not norms:
        return {}
    watched = [*(p.dense.output for a in attention for p in a.projections), *(layer.gelu.output for layer in hidden)]
    watched += [tensor for residual in residuals.values() for tensor in (residual.skip, residual.dense.output)]
    fitting = data.split()[0] if precisions.recipe.scheme.calibration.effort == "full" else data
    seen = survey(graph, [norm.x for norm in norms], watched, fitting.sample(_MOST_RECORDS * data.batch))
    if any(tensor not in seen for tensor in (*watched, *(norm.x for norm in norms))):
        return {}
    norms = [norm for norm in norms if crest(norm, seen[norm.x])]
    if not any(_is_coarse(norm, seen, precisions) for norm in norms):
        return {}

    for layer in hidden:
        if precisions.dtypes(layer.gelu)[0] is DType.INT8:
            split_outliers(graph, layer, seen[layer.gelu.output])
    changed = [tensor for found in attention for tensor in equalize_heads(graph, found, seen)]
    pinned: dict[Tensor, Interval] = {}
    profiles: dict[Tensor, Array] = {}
    for norm in norms:
        peaks, residual = None, residuals.get(norm.x)
        if residual and has_uneven_rows(norm, seen[norm.x]) and (peaks := take_out_peaks(graph, residual, seen)):
            changed += [residual.dense.output, norm.x]
        respelt = respell_norm(graph, norm, seen[norm.x], peaks)
        pinned |= respelt.pinned
        profiles |= respelt.profiles
    renamed = _mark_as_changed(graph, changed)
    profiles = {renamed.get(tensor, tensor): profile for tensor, profile in profiles.items()}
    results = [norm.nodes[-1].output for norm in norms]
    equalize_streams(graph, results, profiles, [*pinned, *precisions.overrides.ranges(graph)])
    return pinned


def _mark_as_changed(graph: Graph, tensors: list[Tensor]) -> dict[Tensor, Tensor]:
    """Rename them, so that nothing compares them with the source's. No factor for each channel relates the two."""
    renamed = {}
    for old in dict.fromkeys(tensors):
        if producer := graph.producer(old):
            renamed[old] = new = replace(old, name=equalized_name(graph.unique_name(f"{old.name}:changed")))
            graph.rewire(producer, outputs=[new if tensor is old else tensor for tensor in producer.outputs])
            graph.replace_reads(old, new)
    return renamed


def _is_coarse(norm: Norm, seen: Mapping[Tensor, Seen], precisions: Precisions) -> bool:
    steps = 255 if precisions.dtypes(norm.nodes[-1])[0] is DType.INT8 else 32767
    return crest(norm, seen[norm.x]) ** 2 > _MOST_SQUARED_CREST * steps
