import numpy as np
import pytest

from nnexport.datasets import load_golden
from nnexport.errors import DataError
from tests.datasets.models import graph_of, records, write_npz

A, B = records(5, 3), records(5, 2, 4)


@pytest.mark.parametrize("batch", [1, 2, 5, 8])
@pytest.mark.parametrize("keys", [("a", "b", "a_out", "b_out"), ("input_0", "input_1", "output_0", "output_1")])
def test_any_batch_by_name_or_position(batch, keys, tmp_path):
    path = write_npz(tmp_path / "io.npz", **dict(zip(keys, (A, B, -A, -B.astype(np.float64)))))
    cases = list(load_golden(path, graph_of((batch, 3), (batch, 2, 4))).cases())
    np.testing.assert_array_equal(np.concatenate([inputs[1] for inputs, _ in cases])[:5], B)
    for inputs, outputs in cases:
        assert [values.shape for values in outputs] == [(batch, 3), (batch, 2, 4)]
        for given, expected in zip(inputs, outputs):
            np.testing.assert_array_equal(expected, -given, strict=True)


def test_a_recorded_output_may_be_infinite(tmp_path):
    path = write_npz(tmp_path / "io.npz", x=A[:1], output_0=np.float32([[1, -np.inf, 2]]))
    ((_, outputs),) = load_golden(path, graph_of((1, 3))).cases()
    assert outputs[0].tolist() == [[1, -np.inf, 2]]


def test_recorded_channels_first_for_a_channels_last_file(tmp_path):
    x = records(1, 3, 3, 3)
    path = write_npz(tmp_path / "io.npz", input_0=x, output_0=-x)
    ((inputs, outputs),) = load_golden(path, graph_of((1, 3, 3, 3)), channels_first=True).cases()
    np.testing.assert_array_equal([inputs[0], -outputs[0]], [x.transpose(0, 2, 3, 1)] * 2)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "has the arrays input_0, but the model has 1 output"),
        ({"output_0": A, "output_1": A}, "but the model has 1 output"),
        ({"output_0": A[:4]}, "input 'a' has 5 records, but output 'a_out' has 4"),
        ({"output_0": B}, "output 'a_out' has shape"),
    ],
)
def test_outputs_that_do_not_fit(arrays, message, tmp_path):
    with pytest.raises(DataError, match=rf"io\.npz: .*{message}"):
        load_golden(write_npz(tmp_path / "io.npz", input_0=A, **arrays), graph_of((1, 3)))
