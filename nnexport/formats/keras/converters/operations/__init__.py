"""Functions applied to Keras tensors: `keras.ops` in Keras 3 and `TFOpLambda` in Keras 2."""

from nnexport.formats.keras.converters.operations import arithmetic, movement  # noqa: F401  (they fill the table)
from nnexport.formats.keras.converters.operations.table import find_operation

__all__ = ["find_operation"]
