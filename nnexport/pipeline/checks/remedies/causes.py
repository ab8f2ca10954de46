"""Finds the inputs and outputs whose values are too unlike in size to share one integer scale, and says so."""

from collections.abc import Iterator
from typing import NamedTuple

from nnexport.analysis.edges import spectrogram_nodes
from nnexport.analysis.spread import Spread
from nnexport.datasets import Dataset
from nnexport.graph import DType, Graph
from nnexport.quantization.rewrite.float_edges import observe_spreads
from nnexport.schemes import Scheme

_FAR_APART = 4  # columns whose spreads differ less than this are coarse because of their offsets, not of their sizes


class UnevenSide(NamedTuple):
    side: str  # "input" or "output"
    text: str
    is_lost: bool  # some of its values span less than one step, which needs no trial to be believed


def uneven_sides(graph: Graph, quantized: Graph, scheme: Scheme, records: Dataset | None) -> Iterator[UnevenSide]:
    """At most one for each side: its worst tensor, of those that are not float in `quantized` already."""
    types = {name: tensor.dtype for name, tensor in zip(quantized.output_names, quantized.outputs)}
    outputs = {t: name for t, name in zip(graph.outputs, graph.output_names) if types.get(name) is not DType.FLOAT32}
    sides = (
        ("input", scheme.input, dict(zip(graph.inputs, graph.input_names))),
        ("output", scheme.output, outputs),
    )
    for side, stated, names in sides:
        dtype = stated or scheme.dtype
        if side == "input" and dtype is not DType.FLOAT32 and spectrogram_nodes(graph):
            yield UnevenSide(side, "a spectrogram in integers, where quiet sounds round to zero before the LOG", True)
            continue
        spreads = observe_spreads(graph, names, records) if records and names and dtype is not DType.FLOAT32 else {}
        if coarse := [tensor for tensor, spread in spreads.items() if spread.is_coarse]:
            worst = min(coarse, key=lambda tensor: _steps(spreads[tensor]))
            kind = dtype if stated or scheme.name != "mixed" else "integer"  # a solver chooses the type
            text = f"one {kind} scale for {side} '{names[worst]}', {_describe(spreads[worst])}"
            yield UnevenSide(side, text, _steps(spreads[worst]) * 2 ** (dtype.bits - 8) < 1)


def _steps(spread: Spread) -> float:
    return min(spread.faintest, spread.small_value) / spread.step


def _describe(spread: Spread) -> str:
    widest, largest = spread.deviation.max(), max(spread.high.max(), -spread.low.min())
    if spread.has_coarse_columns and widest > _FAR_APART * spread.faintest:
        return f"whose columns have very different sizes (spreads from {spread.faintest:.3g} to {widest:.3g})"
    if spread.has_coarse_records:
        sizes = f"a quarter of the values below {spread.small_value:.3g}, the largest {largest:.3g}"
        return f"whose records have very different sizes ({sizes})"
    return f"whose values reach {largest:.3g} while a column varies by only {spread.faintest:.3g}"
