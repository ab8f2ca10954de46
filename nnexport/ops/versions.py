"""The operator versions that LiteRT 2.4 loads. It refuses a model that names any other."""

from nnexport.graph import DType, Op

_NEWEST = {
    2: "COS DEPTH_TO_SPACE DIV EXP L2_NORMALIZATION LEAKY_RELU LOG LOG_SOFTMAX REDUCE_PROD SIN SPACE_TO_DEPTH SQRT "
    "SQUARED_DIFFERENCE SQUEEZE SUM",
    3: "ARG_MAX AVERAGE_POOL_2D GELU LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD REDUCE_MAX REDUCE_MIN RELU RELU6 RSQRT "
    "SPLIT_V TANH TILE",
    4: "BATCH_TO_SPACE_ND MAXIMUM MINIMUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SOFTMAX SPACE_TO_BATCH_ND",
    5: "ABS BATCH_MATMUL BROADCAST_TO FILL PACK SPLIT SUB TRANSPOSE_CONV",
    6: "ADD PAD PADV2 QUANTIZE UNPACK",
    7: "CONCATENATION DEPTHWISE_CONV_2D",
    8: "CONV_2D GATHER MUL SLICE STRIDED_SLICE",
    9: "TRANSPOSE",
    10: "CAST DEQUANTIZE",
    17: "FULLY_CONNECTED",
}
_BY_CODE = {code: version for version, codes in _NEWEST.items() for code in codes.split()}


def known_versions(op: type[Op]) -> range:
    """An op that is not listed above has only the versions that its own description names."""
    from_description = op.versions.values()
    oldest = min(from_description) if DType.FLOAT32 in op.versions else 1
    return range(oldest, _BY_CODE.get(op.code, max(from_description, default=1)) + 1)
