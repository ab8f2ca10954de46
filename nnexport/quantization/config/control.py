"""The layers in loops and branches that have to stay in float, whatever the scheme."""

from collections.abc import Mapping
from functools import cache

from nnexport.analysis.regions import Region, iterations, regions
from nnexport.datasets import Dataset
from nnexport.errors import listing, warn
from nnexport.graph import DType, Graph, Node, Tensor
from nnexport.quantization.calibration.observers import Extremes, calibrate
from nnexport.quantization.config.overrides import Override
from nnexport.quantization.config.plan import computes_on_floats
from nnexport.schemes import OverrideProps


def float_overrides(graph: Graph, data: Dataset) -> list[Override]:
    """One for each such layer, with a warning that says why. The user's own overrides come later, and win."""
    kept: list[str] = []
    extremes = cache(lambda: calibrate(graph, data.feeds(), data.feed_count))
    for region in regions(graph):
        reasons: dict[str, set[Node]] = {}
        if not (region.is_loop and iterations(graph, region, region.condition)):
            enters = "enters their loop" if region.is_loop else "takes their branch"
            reasons[f"no calibration record {enters}; give some that do"] = _untaken(graph, region, extremes())
        if region.is_loop:
            deciding = graph.needed_for([region.condition], region.inside)
            reasons["they decide when a loop ends, and a clipped value might never end it"] = deciding
        for reason, nodes in reasons.items():
            layers = [
                name for node in graph.nodes if node in nodes and computes_on_floats(node) for name in node.layers
            ]
            if layers:
                warn(f"{listing(dict.fromkeys(layers))} stay in float32: {reason}")
            kept += layers
    return [Override(name, OverrideProps(dtype=DType.FLOAT32)) for name in dict.fromkeys(kept)]


def _untaken(graph: Graph, region: Region, extremes: Mapping[Tensor, Extremes]) -> set[Node]:
    """The ops of a body, or of a side of a branch, that gave only zeros: that is how one that never ran is observed."""
    markers = {*region.starts, *region.ends}
    for side in (0, 1):
        nodes = graph.needed_for([end.inputs[side] for end in region.ends], region.inside) - markers
        widths = [extremes[node.output].overall.width for node in nodes if node.output in extremes]
        if widths and not any(widths):
            return nodes | set(region.ends)
    return set()
