import numpy as np
import pytest

from nnexport.errors import ShapeError, UsageError
from nnexport.formats.open_shapes import closed_shapes

IMAGE = {"image": (None, None, None, 3), "extra": (None, 2)}


@pytest.mark.parametrize(
    "given",
    [
        "4:5:3",
        "4X5x3",
        " (4, 5, 3) ",
        "1:4:5:3",
        "image = 4:5:3 | extra=2",
        [4, 5, 3],
        np.array([4, 5, 3]),
        {"image": "4:5:3", "extra": 2},
    ],
)
def test_every_spelling(given):
    assert closed_shapes(IMAGE, given) == {"image": (1, 4, 5, 3), "extra": (1, 2)}


def test_the_batch():
    assert closed_shapes(IMAGE, "4:5:3", batch=8) == {"image": (8, 4, 5, 3), "extra": (8, 2)}
    assert closed_shapes({"x": (3, 2), "scalar": ()}, batch=3) == {"x": (3, 2), "scalar": ()}
    with pytest.raises(ShapeError, match="fixed"):
        closed_shapes({"x": (1, 2)}, batch=3)


@pytest.mark.parametrize(
    ("inputs", "given", "error", "fault"),
    [
        (IMAGE, None, ShapeError, r"'image' has the open shape \?:\?:\?:3; .*--input-shape"),
        (IMAGE, "4:5:1", ShapeError, "4:5:1 does not fit"),
        (IMAGE, "4:5", ShapeError, "does not fit"),
        (IMAGE, "4:0:3", UsageError, "positive integers"),
        (IMAGE, "big", UsageError, "positive integers"),
        (IMAGE, [4.5, 5, 3], UsageError, "positive integers"),
        (IMAGE, "imag=4:5:3", UsageError, "did you mean 'image'"),
        ({"a": (1, None), "b": (1, None)}, "4", UsageError, "which of a, b"),
    ],
)
def test_what_does_not_fit(inputs, given, error, fault):
    with pytest.raises(error, match=fault):
        closed_shapes(inputs, given)
