import numpy as np
import pytest

from nnexport.errors import DataError, ShapeError, UsageError
from nnexport.layers import Weight, layer_type
from nnexport.model import Model


@pytest.fixture
def conv():
    return Model().add("conv2d", "name=conv | input_shape=2:5:6 | filters=4 | kernel_size=3,1")


def test_weights_are_set_in_order_or_by_name_without_a_copy(conv):
    kernel = np.ones((4, 2, 3, 1), np.float32)
    conv.set_weights(kernel, np.arange(4).reshape(1, 4, 1, 1))
    assert np.shares_memory(conv.get_weights()[0], kernel)
    conv.set_weights(bias=[4, 3, 2, 1])
    assert conv.get_weights()[1].tolist() == [4, 3, 2, 1]


@pytest.mark.parametrize(
    ("arrays", "named", "error", "words"),
    [
        ([np.ones((3, 1, 2, 4)), np.ones(4)], {}, ShapeError, r"give it shape \[4, 2, 3, 1\]"),
        ([np.ones((4, 2, 3, 1)), np.ones(5)], {}, ShapeError, "'bias' has shape"),
        ([np.ones((4, 2, 3, 1))], {}, ShapeError, r"pass filter \[4, 2, 3, 1\], bias \[4\]"),
        ([], {"kernel": 1}, ShapeError, "cannot take the weights"),
        ([], {"bias": list("abcd")}, DataError, "not an array of real numbers"),
        ([], {"bias": np.ones(4, complex)}, DataError, "not an array of real numbers"),
    ],
)
def test_weights_that_do_not_fit_change_nothing(conv, arrays, named, error, words):
    with pytest.raises(error, match=f"layer 'conv'.*{words}"):
        conv.set_weights(*arrays, **named)
    assert not conv.weights


def test_a_layer_outside_a_model_does_not_know_its_weights():
    with pytest.raises(UsageError, match="add it and its inputs to a model"):
        layer_type("fully_connected").from_strings("unit=2").set_weights()


@pytest.mark.parametrize("distribution", ["normal", "uniform"])
@pytest.mark.parametrize(("family", "variance"), [("lecun", 1 / 400), ("he", 2 / 400), ("xavier", 2 / 500)])
def test_initializers_have_their_variance(family, variance, distribution):
    values = Weight("w", (400, 100), f"{family}_{distribution}").draw(np.random.default_rng(0))
    assert values.dtype == np.float32
    assert values.var() == pytest.approx(variance, rel=0.03)
    assert abs(values.mean()) < 0.002
