from itertools import product

import numpy as np

from nnexport.graph import DType, Quantization
from nnexport.ops.accumulator import largest_sums


def test_the_largest_sum_is_that_of_the_worst_corner_of_the_input():
    random = np.random.default_rng(0)
    rows, bias = random.integers(-128, 128, (20, 5)).astype(np.int8), random.integers(-50_000, 50_000, 20)
    corners = np.array(list(product([-128, 127], repeat=5))) - 40
    expected = np.abs(corners @ rows.T + bias).max(axis=0)
    np.testing.assert_array_equal(largest_sums(rows, bias, DType.INT8, Quantization.of(1, 40)), expected)
