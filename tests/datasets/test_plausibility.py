import numpy as np
import pytest

from nnexport.datasets import check_plausible, open_dataset
from nnexport.errors import collect_warnings
from tests.datasets.models import graph_of, records

X = records(30, 8, 9)
PIXELS = np.random.default_rng(0).integers(0, 256, X.shape, np.uint8)


@pytest.mark.filterwarnings("ignore::nnexport.errors.ExportWarning")
@pytest.mark.parametrize(
    ("data", "preprocess", "expected"),
    [
        (X, None, []),
        (PIXELS, "scale=1", []),
        (PIXELS // 128, None, []),
        (PIXELS, None, ["integer pixels from 0 to 255"]),
        (list(PIXELS), None, ["integer pixels"]),
        (X[:3], None, ["only 3 records"]),
        (X[[0, 1] * 20], None, ["only 2 distinct records"]),
        (X[[0] * 30], None, ["all 30 records are the same"]),
        (X[:, :1, :1] + 0 * X, None, ["constant within most records"]),
    ],
)
def test_warnings(data, preprocess, expected):
    with collect_warnings() as found:
        check_plausible(open_dataset(data, graph_of((1, 8, 9)), preprocess))
    assert len(found) == len(expected)
    assert all(part in message for part, message in zip(expected, found))
