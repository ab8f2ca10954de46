"""The rules for one op, all taken from its description."""

from collections.abc import Iterator
from math import prod

import numpy as np

from nnexport import ops
from nnexport.errors import ShapeError
from nnexport.graph import Constant, DType, Fixed, Graph, Node, Quantization, Shared, Target, Tensor, Unquantized
from nnexport.verification.leeway import caveat, is_as_good
from nnexport.verification.tensors import QUANTIZED, Inspector, Leeway
from nnexport.verification.unknown import unknown_op
from nnexport.verification.verdict import Remark, Severity
from nnexport.verification.weighted import weighted_faults

UNSAFE, WRONG, UNCHECKED = Severity.UNSAFE, Severity.WRONG, Severity.UNCHECKED
_NEVER_WRITTEN = (DType.UINT16, DType.UINT32, DType.UINT64)  # Micro's signal ops use them


def judge(
    graph: Graph, node: Node, target: Target, inspector: Inspector, has_placeholders: bool, is_strict: bool
) -> list[Remark]:
    """Later rules take the earlier ones for granted, so they are skipped after a fault that would confuse them."""
    op = node.op
    remarks = list(_tensor_faults(node, target, inspector))
    if isinstance(op, ops.Opaque):
        return [*remarks, unknown_op(op, node.inputs, target)]
    try:
        results = op.infer(node.inputs)
        shapes, stated = [shape for shape, _ in results], [tensor.shape for tensor in node.outputs]
        if shapes != stated:
            raise ShapeError(f"its inputs give results of {_shown(shapes)}, but the file states {_shown(stated)}")
    except ShapeError as error:
        if has_placeholders and op.arity[0] <= len(node.inputs) <= op.arity[1]:
            return [*remarks, (UNCHECKED, "its shapes depend on a size that the file leaves open")]
        return [*remarks, (UNSAFE, error.cause)]
    if any(severity is UNSAFE for severity, _ in remarks):
        return remarks
    is_quantized = any(tensor.dtype in QUANTIZED for tensor in (*node.inputs, *node.outputs))
    is_tolerated = (is_quantized or node.dtype is DType.INT32) and op.tolerates(node, target)
    if not is_tolerated:
        remarks += _type_faults(node, [dtype for _, dtype in results], target, is_strict)
    if is_quantized:
        remarks += [*_granularity_faults(node, target), *_block_faults(node, target)]
    if any(severity is UNSAFE for severity, _ in remarks):
        return remarks
    if isinstance(op, ops.WeightedOp):
        remarks += weighted_faults(graph, op, node, target)
    elif node.dtype in QUANTIZED and node.output.quantization:
        remarks += _ratio_faults(node)
    if is_quantized and not is_tolerated:
        remarks += _rule_faults(node, target, is_strict)
    if is_quantized and (misread := op.misreads_scales(node)):
        remarks.append((WRONG, misread))
    if op.index_bounds(node) or isinstance(op, ops.OneHot | ops.DynamicUpdateSlice):  # these two take any index
        remarks += _index_faults(node)
    elif any(tensor.dtype is DType.INT64 for at, tensor in enumerate(node.inputs) if at in op.parameter_inputs):
        remarks.append((UNCHECKED, "its sizes or axes are int64, which some kernels read as int32"))
    if target is Target.MICRO and op.may_abort(node, node.dtype):
        remarks.append((UNCHECKED, "nearly equal inputs abort Micro's 8-bit kernel; --set its layer to dtype=int16"))
    if not all(tensor.size for tensor in (*node.operands, *node.outputs)):
        remarks.append((UNCHECKED, "it has an empty tensor, which not every kernel allows for"))
    return remarks


def role(node: Node, tensor: Tensor) -> str:
    """What to call a tensor in a message. Constants often have no names."""
    if tensor in node.outputs:
        return "the result" if len(node.outputs) == 1 else f"result {node.outputs.index(tensor)}"
    if isinstance(node.op, ops.WeightedOp) and tensor not in node.inputs[node.op.data_input :][:1]:
        return "the bias" if tensor is node.op.bias(node.inputs) else "the weight tensor"
    return f"input {node.inputs.index(tensor)}"


def _tensor_faults(node: Node, target: Target, inspector: Inspector) -> Iterator[Remark]:
    op = node.op
    is_weighted = isinstance(op, ops.WeightedOp)
    bias = op.bias(node.inputs) if isinstance(op, ops.WeightedOp) else None
    values = (tensor for index, tensor in enumerate(node.inputs) if index not in op.parameter_inputs)
    for tensor in dict.fromkeys((*values, *node.outputs)):
        is_unknown = isinstance(op, ops.Opaque)  # any of its inputs may be a bias, and any zero point may be read
        leeway = Leeway(
            tiny_scale=tensor is bias or (is_unknown and isinstance(tensor, Constant)),
            int16_zero_point=tensor.dtype is DType.INT16
            and (is_unknown or op.honours_zero_point(node, tensor, target)),
            any_axis=tensor.rank == 1 and target is not Target.LITERT,
        )
        if fault := inspector.parameter_fault(tensor, leeway):
            yield UNSAFE, f"{role(node, tensor)} {fault}"
        if fault := inspector.value_fault(tensor, must_be_finite=is_weighted):
            yield WRONG, f"{role(node, tensor)} {fault}"


def _type_faults(node: Node, result_types: list[DType], target: Target, is_strict: bool) -> Iterator[Remark]:
    op, dtype = node.op, node.dtype
    for tensor in node.operands:
        if tensor.dtype is not dtype:
            yield UNSAFE, f"{role(node, tensor)} is {tensor.dtype}, but the op computes in {dtype}"
    for tensor, expected in zip(node.outputs, result_types):
        if tensor.dtype is not expected and not isinstance(op, ops.Quantize):
            yield UNSAFE, f"{role(node, tensor)} is {tensor.dtype}, not {expected}"
    if (reason := op.unsupported(node, target, dtype)) and not is_strict and (doubt := caveat(node, target)):
        yield UNCHECKED, doubt
    elif reason:
        # The descriptions cover float32 and the quantized types in full, and the others only as far as we write them.
        has_scales = any(tensor.quantization for tensor in (*node.operands, *node.outputs))
        is_covered = (
            has_scales or dtype is DType.FLOAT32 or (target is not Target.LITERT and dtype not in _NEVER_WRITTEN)
        )
        yield (UNSAFE, reason) if is_covered else (UNCHECKED, f"nnexport does not know this op in {dtype}")


def _granularity_faults(node: Node, target: Target) -> Iterator[Remark]:
    op = node.op
    converts = isinstance(op, ops.Conversion)
    computes = not isinstance(op.quantization, Shared | Unquantized) and node.output.dtype in QUANTIZED
    for tensor in dict.fromkeys((*node.operands, *node.outputs)):
        parameters = tensor.quantization
        if parameters is None:
            if (converts or computes) and (tensor.dtype in QUANTIZED or tensor.dtype is DType.INT32):
                yield UNSAFE, f"{role(node, tensor)} is {tensor.dtype} without a scale"
        elif parameters.per_channel and not _takes_channels(node, tensor, parameters, target):
            yield UNSAFE, f"{role(node, tensor)} has a scale for each channel, but the kernel takes only one"


def _block_faults(node: Node, target: Target) -> Iterator[Remark]:
    for position, tensor in enumerate(node.inputs):
        if tensor.quantization and (block := tensor.quantization.block):
            if reason := node.op.refuses_blocks(node, target, block) if position == 1 else "it is not the weights":
                yield UNSAFE, f"{role(node, tensor)} has a scale for each block, but {reason}"
            elif isinstance(node.op, ops.Fusing) and node.op.fused_activation_function:
                yield WRONG, "LiteRT's own kernel for weights in blocks does not apply the fused activation"


def _takes_channels(node: Node, tensor: Tensor, parameters: Quantization, target: Target) -> bool:
    """Besides weights, only constants that end up as floats may have a scale for each channel."""
    is_widened = isinstance(tensor, Constant) and node.output.dtype is DType.FLOAT32
    return is_widened and (target is Target.LITERT or parameters.axis == 0)


def _rule_faults(node: Node, target: Target, is_strict: bool) -> Iterator[Remark]:
    def agree(found: Quantization | None, needed: Quantization | None) -> bool:
        return found is needed or found == needed or (not is_strict and is_as_good(node, found, needed, target))

    rule, result = node.op.quantization, node.output
    if isinstance(rule, Fixed) and result.dtype in QUANTIZED:
        if not agree(result.quantization, needed := rule.parameters(result.dtype)):
            yield UNSAFE, f"the result has {_stated(result.quantization)}, but the kernel assumes {_stated(needed)}"
    elif isinstance(rule, Shared):
        # Indices and truth values among the results have no scale to share.
        result, *others = [tensor for tensor in node.outputs if tensor.dtype in QUANTIZED] or node.operands
        for tensor in dict.fromkeys((*node.operands, *others)):
            if not agree(tensor.quantization, result.quantization):
                pair = " and ".join(f"{role(node, end)} has {_stated(end.quantization)}" for end in (tensor, result))
                yield WRONG, f"{pair}, but the kernel does not rescale{_drift(tensor, result)}"


def _ratio_faults(node: Node) -> Iterator[Remark]:
    for ratio in node.op.safe_ratios(node):
        found = prod(map(_scale, ratio.inputs)) / _scale(node.output)
        if not ratio.low <= found < ratio.high:
            names = " times ".join(role(node, tensor) for tensor in ratio.inputs)
            bound = f"below {ratio.high:g}" if found >= ratio.high else f"at least {ratio.low:g}"
            yield WRONG, f"the scale of {names} is {found:.3g} times the result's, but the kernels need {bound}"


def _index_faults(node: Node) -> Iterator[Remark]:
    for indices, lengths in node.op.index_bounds(node).items():
        if isinstance(indices, Constant) and indices.size:
            for along_axis, entries in zip(indices.data.reshape(-1, len(lengths)).T, lengths):
                for index in {int(along_axis.min()), int(along_axis.max())}:
                    if not 0 <= index < entries:
                        yield UNSAFE, f"index {index} lies outside a table of {entries} entries"


def _drift(tensor: Tensor, result: Tensor) -> str:
    """How much it matters that stored values are copied from one to the other."""
    if not (tensor.quantization and result.quantization):
        return ""
    ends = np.array(result.dtype.bounds, np.float64)
    meant, read = ((ends - grid.zero_point) * grid.scale for grid in (tensor.quantization, result.quantization))
    return f", so values are up to {np.abs(meant - read).max() / _scale(result):.3g} steps off"


def _scale(tensor: Tensor) -> float:
    return tensor.quantization.scale if tensor.quantization else 1.0


def _stated(parameters: Quantization | None) -> str:
    return f"scale {parameters.scale:.9g} with zero point {parameters.zero_point}" if parameters else "no scale"


def _shown(shapes: list[tuple[int, ...]]) -> str:
    return ", ".join(str(list(shape)) for shape in shapes[:4]) + (", ..." if len(shapes) > 4 else "")
