"""Calibrates a model once, and then builds it for any number of plans."""

from nnexport import passes
from nnexport.datasets import Dataset
from nnexport.errors import DataError
from nnexport.graph import Graph, Tensor
from nnexport.quantization.calibration import Feed
from nnexport.quantization.fitting import fit_weights
from nnexport.quantization.indices import make_indices_integer
from nnexport.quantization.interval import Range
from nnexport.quantization.overrides import Pins
from nnexport.quantization.plan import Plan
from nnexport.quantization.precisions import Precisions
from nnexport.quantization.preparation import legalize, prepare
from nnexport.quantization.ranges import choose_ranges
from nnexport.quantization.recipe import Recipe
from nnexport.quantization.rewrite import quantize

_MOST_SAMPLED = 256
_SAMPLE_BYTES = 256 << 20


class Quantizer:
    def __init__(self, source: Graph, recipe: Recipe, data: Dataset | None) -> None:
        scheme = recipe.scheme
        self.recipe = recipe
        self.graph = graph = source.copy()  # float, and equivalent to the source
        self.overrides = recipe.overrides(source)
        self.precisions = Precisions(recipe, Pins(source, scheme, self.overrides))
        self.notes = list(recipe.config.notes)
        self.ranges: dict[Tensor, Range] = {}
        self.sample: list[Feed] = []  # the records that searching and fitting use
        if not scheme.needs_data:
            legalize(graph, self.precisions)
        elif data is None:
            raise DataError(f"the scheme {scheme.name} needs calibration data", fix="give it with --data")
        else:
            self.notes += [f"input '{name}' holds indices, so it is int32" for name in make_indices_integer(graph)]
            prepared = prepare(graph, self.precisions, data)
            if scheme.calibration.effort == "full" or scheme.calibration.ranges == "mse":
                self.sample = list(data.sample(_sample_size(graph) * data.batch).feeds())
            self.ranges = choose_ranges(prepared, scheme.calibration, data, self.sample)
        self.plan = self.precisions.plan(graph)

    def build(self, plan: Plan) -> Graph:
        quantized = quantize(self.graph, self.ranges, plan)
        if self.sample and self.recipe.scheme.calibration.effort == "full":
            fit_weights(self.graph, quantized, self.sample)
        return quantized.graph


def _sample_size(graph: Graph) -> int:
    """Fitting holds the activations that are live at one op, for every sampled record."""
    return max(8, min(_MOST_SAMPLED, _SAMPLE_BYTES // max(passes.memory_profile(graph), default=1)))
