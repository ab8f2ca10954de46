"""What can be said of an op that nnexport has no description for. For the most part, that is nothing."""

from nnexport import ops
from nnexport.graph import Constant, DType, Op, Target, Tensor
from nnexport.verification.verdict import Remark, Severity

# Micro has these too. They are left as ops only where a file's subgraphs cannot be inlined.
_CONTROL = ("IF", "WHILE", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")
_COMPILED_BY_VELA = "ethos-u"


def unknown_op(op: ops.Opaque, inputs: list[Tensor], target: Target) -> Remark:
    """A fault only if the target is known to lack the op. A program may register any custom op for itself."""
    if target is Target.ETHOS_U and op.custom and op.code != _COMPILED_BY_VELA:
        return Severity.WRONG, "the NPU runs no custom op"
    if target is not Target.LITERT and not op.custom and not _is_on_micro(op):
        return Severity.WRONG, f"{target} has no kernel for this op"
    if (
        target is not Target.LITERT
        and op.code == "STRIDED_SLICE"
        and not all(isinstance(x, Constant) for x in inputs[1:])
    ):
        return Severity.WRONG, f"{target} takes only constant bounds for this op"
    is_described = op.code in Op.registry and not op.custom
    return Severity.UNCHECKED, f"nnexport does not know {'these options or shapes' if is_described else 'this op'}"


def _is_on_micro(op: ops.Opaque) -> bool:
    if kind := Op.registry.get(op.code):
        return any(kind.kernels.has(Target.MICRO, dtype) for dtype in DType)
    return op.is_in_micro or op.code in _CONTROL
