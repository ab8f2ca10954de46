"""Tensors, ops and targets as values."""

import numpy as np
import pytest

from nnexport import ops
from nnexport.errors import UsageError
from nnexport.graph import Constant, DType, Fixed, Quantization, Target, Tensor


@pytest.mark.parametrize(
    ("values", "dtype"),
    [(1.5, DType.FLOAT32), ([1, 2], DType.INT32), (np.zeros(2), DType.FLOAT32), (np.zeros(2, np.int64), DType.INT64)],
)
def test_a_constants_type_follows_its_values(values, dtype):
    assert Constant.of(values).dtype is dtype


def test_int4_takes_half_a_byte():
    assert (Tensor("w", (5,), DType.INT4).nbytes, DType.INT4.bounds, DType.UINT8.bounds) == (3, (-8, 7), (0, 255))


def test_quantizing_rounds_and_saturates_along_its_axis():
    parameters = Quantization.of(np.array([0.5, 2]), 1, axis=1)
    stored = parameters.quantize(np.array([[0.8, 0.8], [100, -1000]], np.float32), DType.INT8)
    assert stored.tolist() == [[3, 1], [127, -128]]
    assert parameters.dequantize(stored).tolist() == [[1, 0], [63, -258]]
    assert len({parameters, Quantization.of(np.array([0.5, 2]), 1, axis=1), Quantization.of(0.5, 1)}) == 2


@pytest.mark.parametrize(
    ("rule", "dtype", "scale", "zero_point"),
    [
        (Fixed(0, 1), DType.INT8, 1 / 256, -128),
        (Fixed(-1, 1), DType.UINT8, 1 / 128, 128),
        (Fixed(0, 1), DType.INT16, 2**-15, 0),
    ],
)
def test_fixed_ranges_give_the_kernels_parameters(rule, dtype, scale, zero_point):
    assert rule.parameters(dtype) == Quantization.of(scale, zero_point)


def test_ops_are_frozen_values():
    op = ops.LeakyRelu(alpha=0.5)
    assert len({op, ops.LeakyRelu(alpha=0.5), op.replace(alpha=0.1)}) == 2
    assert repr(op) == "LeakyRelu(alpha=0.5)"
    with pytest.raises(AttributeError):
        op.alpha = 1


@pytest.mark.parametrize("options", [{}, {"alpha": 1, "beta": 1}])
def test_an_op_takes_exactly_its_options(options):
    with pytest.raises(TypeError, match="takes the options"):
        ops.LeakyRelu(**options)


def test_a_misspelt_target_gets_the_nearest():
    assert Target.parse("Ethos-U") is Target.ETHOS_U
    with pytest.raises(UsageError, match="did you mean 'micro'"):
        Target.parse("mikro")
