"""Calibration and the integer rewrite."""

from nnexport.quantization.config import config_schema, config_text
from nnexport.quantization.interval import Interval
from nnexport.quantization.judging import Judge
from nnexport.quantization.plan import Plan, Precision, capped_node, plannable
from nnexport.quantization.quantizer import Quantizer
from nnexport.quantization.recipe import Recipe
from nnexport.quantization.rewrite import quantize
from nnexport.quantization.sharing import range_leaders
from nnexport.quantization.weights import rounded_weights

__all__ = [
    "Interval",
    "Judge",
    "Plan",
    "Precision",
    "Quantizer",
    "Recipe",
    "capped_node",
    "config_schema",
    "config_text",
    "plannable",
    "quantize",
    "range_leaders",
    "rounded_weights",
]
