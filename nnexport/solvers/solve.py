from nnexport.quantization import Quantizer
from nnexport.solvers.solution import Solution


def find_solution(graph, recipe, fit, held_out, *, kernels, executor=None, observer=None, metric=None, source=""):
    quantizer = Quantizer(graph, recipe, fit)
    return Solution(quantizer.build(quantizer.plan), tuple(quantizer.notes))
