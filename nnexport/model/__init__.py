"""Connected layers, and their way to one op graph."""

from nnexport.model.model import LayerSummary, Model

__all__ = ["LayerSummary", "Model"]
