import numpy as np
import pytest

from nnexport.datasets import open_dataset
from nnexport.errors import DataError, PropertyError, UsageError
from nnexport.graph import DType, Graph
from tests.datasets.models import graph_of, image_graph, lookup_graph, read, records

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 3, 5, 3), np.uint8)


@pytest.mark.parametrize(
    ("stored", "model", "order"),
    [((4, 5, 3), (3, 4, 5), "last"), ((3, 4, 5), (4, 5, 3), "first"), ((20, 3), (3, 1, 20), "last")],
)
def test_the_other_channel_order_is_named_with_a_remedy_that_works(stored, model, order):
    x, graph = records(6, *stored), graph_of((1, *model))
    with pytest.raises(DataError, match=f"record 0: input 'a' .* other channel order, channels-{order} where") as error:
        open_dataset(x, graph)
    source, destination = map(int, error.value.fix.split("moveaxis(x, ")[1].split(")")[0].split(","))
    assert len(open_dataset(np.moveaxis(x, source, destination), graph)) == 6


def test_a_wrong_shape_gives_both_shapes():
    with pytest.raises(DataError, match=r"record 0: input 'a' has shape \[6, 7\], but the model takes .* \[1, 8\];"):
        open_dataset(records(6, 7), graph_of((1, 8)))


@pytest.mark.parametrize(("bad", "shown"), [(np.nan, "NaN"), (-np.inf, "-inf"), (1e60, r"1e\+60")])
def test_a_value_that_is_not_finite_is_placed(bad, shown):
    x = records(700, 2, 3).astype(np.float64)
    x[600, 1, 2] = bad
    with pytest.raises(DataError, match=rf"record 600: input 'b' has {shown} at \[0, 1, 2\]"):
        read({"a": records(700, 4), "b": x}, graph_of((1, 4), (1, 2, 3)))


@pytest.mark.parametrize("x", [np.array([["a", "b"]]), np.ones((1, 2), complex), np.array([[None, 1]])])
def test_only_real_numbers_are_data(x):
    with pytest.raises(DataError, match="store real numbers"):
        open_dataset(x, graph_of((1, 2)))


def test_integers_are_kept_exact():
    x = np.array([[2**62 + 1, -(2**53) - 1]], ">i8")
    assert read(x, graph_of((1, 2), dtype=DType.INT64)).tolist() == x.tolist()
    assert read(np.array([[3.0, -4.0]]), graph_of((1, 2), dtype=DType.INT32)).dtype == np.int32
    assert read(np.array([[0, 1]]), graph_of((1, 2), dtype=DType.BOOL)).tolist() == [[False, True]]


@pytest.mark.parametrize("bad", [1.5, np.nan, 2.0**31, 2**32 + 1])
def test_an_integer_input_refuses_what_it_cannot_hold(bad):
    with pytest.raises(DataError, match=r"record 1: input 'a' has .* at \[0, 1\]; it takes only whole numbers"):
        read(np.array([[0, 1], [2, bad]]), graph_of((1, 2), dtype=DType.INT32))


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.INT32])
@pytest.mark.parametrize("bad", [0.5, -1, 10])
def test_indices_must_lie_within_their_table(dtype, bad):
    assert read(np.array([[0, 9, 3]]), lookup_graph(dtype)).tolist() == [[0, 9, 3]]
    with pytest.raises(DataError, match="indices, which are whole numbers from 0 to 9"):
        read(np.array([[0, bad, 3]]), lookup_graph(dtype))


@pytest.mark.parametrize("channels_first", [False, True])
def test_lists_apply_to_the_channels_even_if_another_axis_is_as_long(channels_first):
    preprocess = "scale=1/255 | Offset=0.5 | mean=0.1, 0.2, 0.3 | std=[1,2,4]"
    stored = PIXELS.transpose(0, 3, 1, 2)[..., :3] if channels_first else PIXELS
    found = read(stored, image_graph((1, *stored.shape[1:]), channels_first), preprocess)
    expected = (PIXELS / 255 + 0.5 - [0.1, 0.2, 0.3]) / [1, 2, 4]
    np.testing.assert_allclose(found, expected.transpose(0, 3, 1, 2)[..., :3] if channels_first else expected, 1e-6)


def test_preprocess_leaves_the_callers_array_alone():
    x = records(3, 2)
    np.testing.assert_array_equal(read(x, graph_of((1, 1, 1, 2)), "scale=2,3").reshape(3, 2), x * np.float32([2, 3]))
    np.testing.assert_array_equal(x, records(3, 2))


@pytest.mark.parametrize(
    ("preprocess", "error", "message"),
    [
        ("scal=2", PropertyError, "preprocess: unknown key 'scal'; did you mean 'scale'"),
        ("std=0", PropertyError, "above 0"),
        ("scale=1/0", PropertyError, "ratio"),
        ("mean=1,2,3,4,5", UsageError, "mean has 5 values"),
        ("scale=1e38", DataError, "within float32"),
    ],
)
def test_bad_preprocess(preprocess, error, message):
    with pytest.raises(error, match=message):
        open_dataset(PIXELS, image_graph((1, 3, 5, 3), False), preprocess)


def test_preprocess_is_not_ignored_on_indices():
    with pytest.raises(UsageError, match="nothing to apply to"):
        open_dataset(np.zeros((1, 3)), lookup_graph(DType.FLOAT32), "scale=2")


def test_a_model_without_inputs_takes_no_data():
    with pytest.raises(DataError, match="no inputs"):
        open_dataset(PIXELS, Graph())
