import numpy as np
import pytest

from nnexport import evaluation as e

A, B = np.array([[1.0, -2, 0, 4]]), np.array([[2.0, -2, 1, 1]])


@pytest.mark.parametrize(
    ("metric", "reference", "candidate", "expected"),
    [
        (e.mae, A, B, 5 / 4),
        (e.mse, A, B, 11 / 4),
        (e.mape, A, B, 175 / 3),
        (e.mpeir, A, B, 3 / 6),
        (e.mpeir, [2, 2], [2, 5], 3),
        (e.sqnr, A, B, 10 * np.log10(21 / 11)),
        (e.sqnr, A, A, 200),
        (e.sqnr, A, B * np.nan, -200),
        (e.cosine, A, B, 10 / np.sqrt(210)),
        (e.cosine, 0 * A, 0 * A, 1),
        (e.cosine, A, 0 * A, 0),
        (e.mae, np.uint8([0]), np.uint8([255]), 255),
        (e.mae, A, B * np.nan, np.inf),
        (e.top1_agreement, [3, 1, 2], [2, 2, 2], 1),
        (e.top1_agreement, [3, 1, 2], [np.nan, 0, 0], 0),
        (e.top5_agreement, [0, 1, 2, 3, 4, 5, 6], [0, 0, 0, 0, 0, 0, 1], 3 / 5),
    ],
)
def test_worked_examples(metric, reference, candidate, expected):
    assert metric(reference, candidate) == pytest.approx(expected)
