"""What the integer kernels of weighted ops can sum and rescale. The quantizer obeys it and the verifier checks it."""

import numpy as np

from nnexport.graph import Array, DType, Quantization

# A rescale factor is the input's scale times the weights' over the result's.
MOST_RESCALE = 256.0  # XNNPACK refuses an 8-bit model from here on
MOST_INT16_RESCALE = 2.0**14  # the 64-bit kernels run out of bits to shift
LEAST_RESCALE = 2.0**-32  # the builtin kernels take anything smaller for zero

# A 64-bit sum is multiplied by a 16-bit factor, which must not overflow either.
SUM_LIMITS = {DType.INT32: 2.0**31, DType.INT64: 2.0**47}
MOST_NPU_BIAS = 2.0**39  # the Ethos-U stores a bias in 40 bits, and Vela leaves an op with a larger one on the CPU


def largest_sums(rows: Array, bias: Array, dtype: DType, parameters: Quantization) -> Array:
    """The greatest magnitude that any input can give each channel's sum.

    `rows` holds each channel's stored weights less their zero point; `dtype` and `parameters` are the input's.
    """
    low, high = (bound - parameters.zero_point for bound in dtype.bounds)
    positive = np.maximum(rows, 0).sum(axis=1, dtype=np.int64).astype(np.float64)
    negative = rows.sum(axis=1, dtype=np.int64) - positive
    return np.asarray(np.maximum(positive * high + negative * low + bias, -(positive * low + negative * high + bias)))
