"""Calibration and the integer rewrite."""

from nnexport.quantization.config import config_schema, config_text
from nnexport.quantization.interval import Interval, Range
from nnexport.quantization.plan import Plan, Precision, plannable
from nnexport.quantization.quantizer import Quantizer
from nnexport.quantization.recipe import Recipe
from nnexport.quantization.rewrite import quantize

__all__ = ["Interval", "Plan", "Precision", "Quantizer", "Range", "Recipe", "config_schema", "config_text", "plannable", "quantize"]
