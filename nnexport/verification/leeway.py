"""What today's runtimes compute although an op's description rules it out.

The descriptions say what an export may write, which has to hold on older releases and for every value. Another
producer's file that goes beyond them in one of these ways has no fault. tests/verification/test_leeway.py runs every
entry on the kernels. Quantized DIV and int16 comparisons are left out on purpose: they run, but with wrong results.
"""

from nnexport import ops
from nnexport.graph import DType, Kernels, Node, Quantization, Target

_NOTHING = Kernels("", "", "")
FURTHER_TYPES = {
    "REDUCE_PROD": _NOTHING._replace(litert="i8 i16"),
    "SQUARED_DIFFERENCE": _NOTHING._replace(micro="i32"),
    **dict.fromkeys(("DYNAMIC_UPDATE_SLICE", "EMBEDDING_LOOKUP"), _NOTHING._replace(litert="u8")),
    **dict.fromkeys(("RESHAPE", "SQUEEZE"), _NOTHING._replace(micro="u8 i64")),
    **dict.fromkeys(("SHAPE", "BROADCAST_TO"), _NOTHING._replace(micro="u8 i64 bool")),
    **dict.fromkeys(("MAXIMUM", "MINIMUM", "PACK"), _NOTHING._replace(micro="i64")),
    **dict.fromkeys(("PAD", "PADV2"), _NOTHING._replace(micro="i32")),
    "CONCATENATION": _NOTHING._replace(micro="i64 bool"),
    "REVERSE_V2": _NOTHING._replace(micro="u8 i64"),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE"), _NOTHING._replace(micro="bool")),
}
# Older releases broadcast these over 4 or 5 axes only.
BROADCASTING = (ops.Comparison, ops.FloorDivision, ops.SelectV2, ops.LogicalAnd, ops.LogicalOr)
_MOST_BROADCAST_AXES = 6

# The ops whose kernels refuse a result's scale that is not exactly the one they expect, however close it is.
_ON_BOTH = "CONCATENATION MAX_POOL_2D REDUCE_MAX REDUCE_MIN PADV2 LOG_SOFTMAX"
EXACT_SCALES = {
    Target.LITERT: f"""{_ON_BOTH} LOGISTIC L2_NORMALIZATION RESIZE_BILINEAR DEPTH_TO_SPACE SPACE_TO_DEPTH TRANSPOSE
        SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND EXPAND_DIMS PACK UNPACK SPLIT SLICE STRIDED_SLICE PAD MIRROR_PAD""".split(),
    Target.MICRO: f"{_ON_BOTH} SOFTMAX AVERAGE_POOL_2D".split(),
}
SCALE_TOLERANCE = 1e-3  # that of LiteRT's SOFTMAX; it moves an 8-bit value by a quarter of a step at most


def caveat(node: Node, target: Target) -> str | None:
    """What to say of a node that the target runs although `unsupported` objects. None if the objection stands."""
    op, dtype = node.op, node.dtype
    if target is Target.ETHOS_U or op.limitation(node, target, dtype):
        return None
    most = _MOST_BROADCAST_AXES if isinstance(op, BROADCASTING) else op.max_ranks.get(target)
    if most and any(tensor.rank > most for tensor in (*node.operands, *node.outputs)):
        return None
    if op.kernels.has(target, dtype):
        return "older runtimes do not take so many axes" if isinstance(op, BROADCASTING) else None
    return (
        f"nnexport has no rules for this op in {dtype}"
        if FURTHER_TYPES.get(op.code, _NOTHING).has(target, dtype)
        else None
    )


def is_as_good(node: Node, found: Quantization | None, needed: Quantization | None, target: Target) -> bool:
    """Whether the two differ only within rounding, and the kernel does not compare them."""
    if not (found and needed) or found.per_channel or needed.per_channel or node.dtype is not DType.INT8:
        return False
    is_close = found.zero_point == needed.zero_point and abs(found.scale / needed.scale - 1) < SCALE_TOLERANCE
    return is_close and target in EXACT_SCALES and node.op.code not in EXACT_SCALES[target]
