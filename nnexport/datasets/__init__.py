"""Records for a model's inputs, from any of the forms in which people keep them."""

from nnexport.datasets.dataset import Dataset, derived_dataset, open_dataset, require_table
from nnexport.datasets.golden import Golden, load_golden
from nnexport.datasets.plausibility import check_plausible, check_values
from nnexport.datasets.preprocess import PreprocessProps
from nnexport.datasets.source import Records

__all__ = [
    "Dataset",
    "Golden",
    "PreprocessProps",
    "Records",
    "check_plausible",
    "check_values",
    "derived_dataset",
    "load_golden",
    "open_dataset",
    "require_table",
]
