"""What a node has to satisfy, and what to tell the user when it cannot."""

from collections.abc import Mapping
from typing import NamedTuple

from nnexport import ops
from nnexport.errors import NotSupportedError, listing
from nnexport.graph import DType, Graph, Node, Target, Tensor
from nnexport.ops import cmsis_nn, releases
from nnexport.ops.base import NPU_STRIDE, QUANTIZED
from nnexport.ops.conv import Convolution
from nnexport.passes.rewriting import is_plain, producer_of


class Fault(NamedTuple):
    """Why a node is not legal, and what the user can do about it."""

    cause: str
    fix: str


class Needs(NamedTuple):
    """What makes a node legal: a kernel on `target` for each of `dtypes`, within the allowed versions."""

    target: Target
    dtypes: tuple[DType, ...]
    max_op_versions: Mapping[str, int]
    allows_float: bool = False  # a node that `falls_back_to_float` has no fault
    oldest_runtime: releases.Release | None = None

    @property
    def is_integer(self) -> bool:
        return any(dtype in QUANTIZED for dtype in self.dtypes)

    def are_met(self, graph: Graph, node: Node) -> bool:
        """Whether the node is legal and not fragile. A fragile one is expanded if possible, but is no error."""
        if self.target is Target.ETHOS_U and _strides_over_padding(graph, node):
            return False
        fragile = any(node.op.is_fragile(node, self.target, dtype) for dtype in self._dtypes_of(node))
        return not fragile and not self._kernel_fault(node)

    def falls_back_to_float(self, node: Node) -> bool:
        """Whether the target lacks the node's integer kernel, and has the float one.

        A version that is too new is no reason, and nor is a type that the target lacks throughout, as Micro does uint8.
        """
        dtype = self.dtypes[0]
        if dtype not in QUANTIZED or not ops.Add.kernels.has(self.target, dtype):
            return False
        has_floats = any(tensor.dtype is DType.FLOAT32 for tensor in node.operands)
        in_float = self._replace(dtypes=(DType.FLOAT32,))
        return has_floats and bool(self.missing_kernel(node, dtype)) and not in_float._kernel_fault(node)

    def missing_kernel(self, node: Node, dtype: DType) -> str | None:
        """Whatever the target, LiteRT calibrates the model and measures the result, so it needs the kernel too."""
        if dtype in QUANTIZED and _computes_weights(node):
            return f"weights that are computed as the model runs cannot be {dtype}"
        missing = node.op.unsupported(node, self.target, dtype) or node.op.unsupported(node, Target.LITERT, dtype)
        return missing or self.cmsis_nn_fault(node, dtype)

    def cmsis_nn_fault(self, node: Node, dtype: DType, weights: DType | None = None) -> str | None:
        return cmsis_nn.fault(_typed(node, dtype, weights)) if self.target is Target.MICRO else None

    def fault(self, node: Node) -> Fault | None:
        return None if self.allows_float and self.falls_back_to_float(node) else self._kernel_fault(node)

    def _kernel_fault(self, node: Node) -> Fault | None:
        """The first reason why the node is not legal, if there is one."""
        for dtype in self._dtypes_of(node):
            if cause := self.missing_kernel(node, dtype):
                return Fault(cause, self._remedy(node, dtype))
            if fault := self.version_fault(node, dtype):
                return fault
        return None

    def version_fault(self, node: Node, dtype: DType, weights: DType | None = None) -> Fault | None:
        highest = self.max_op_versions.get(node.op.code)
        if highest is None and self.oldest_runtime is None:
            return None
        node = _typed(node, dtype, weights)
        if too_new := releases.fault(node, self.oldest_runtime):
            return Fault(*too_new)
        if highest is None or (version := node.op.version(node)) <= highest:
            return None
        cause = f"{node.op.code} in {dtype} needs version {version}, and the highest allowed is {highest}"
        return Fault(cause, f"allow --max-op-version '{node.op.code}={version}'")

    def _dtypes_of(self, node: Node) -> tuple[DType, ...]:
        """The types that the node may be given. One that works on integers, such as indices, keeps its own."""
        if isinstance(node.op, ops.Opaque):
            has_floats = any(tensor.dtype is DType.FLOAT32 for tensor in (*node.inputs, *node.outputs))
            return self.dtypes if has_floats else (DType.INT32,)
        return self.dtypes if node.dtype is DType.FLOAT32 and is_plain(node) else (node.dtype,)

    def _remedy(self, node: Node, dtype: DType) -> str:
        works = [other for other in (DType.FLOAT32, DType.INT8) if not node.op.unsupported(node, self.target, other)]
        if dtype is DType.UINT8 and self.target is not Target.LITERT:
            return "use -q int8, with io=uint8 if the inputs and outputs must be uint8"
        if dtype in QUANTIZED and works:
            return f"use --set '{node.label}: dtype={works[0]}'"
        if dtype is DType.FLOAT32 and self.target is Target.ETHOS_U:
            return "the NPU computes in integers only, so use -q int8 or -q int16"
        if self.target is Target.LITERT:
            return "change the layer"
        return "change the layer, or use --target litert"


def refusal(faults: Mapping[Node, Fault]) -> NotSupportedError:
    """One error for all the faults, so that the user need not meet them one run at a time."""
    by_cause: dict[str, list[Node]] = {}
    for node, fault in faults.items():
        by_cause.setdefault(fault.cause, []).append(node)
    causes = (f"{listing(dict.fromkeys(map(str, nodes)))}: {cause}" for cause, nodes in by_cause.items())
    fixes = dict.fromkeys(fault.fix for fault in faults.values())
    return NotSupportedError("; ".join(causes), fix="; ".join(fixes))


def _computes_weights(node: Node) -> bool:
    return isinstance(node.op, ops.WeightedOp) and is_plain(node) and not node.op.constants(node)


def _strides_over_padding(graph: Graph, node: Node) -> bool:
    """Vela fuses a PAD into the op after it, and then fails if that op's stride is too long to allow padding."""
    if not isinstance(node.op, Convolution | ops.Pool2D) or max(node.op.stride_h, node.op.stride_w) <= NPU_STRIDE:
        return False
    return producer_of(graph, node.inputs[0], ops.Pad) is not None


def _typed(node: Node, dtype: DType, weights: DType | None) -> Node:
    """The node as it will be once its activations have that type, but without scales or values."""
    if dtype is node.dtype or not is_plain(node):
        return node

    def typed(tensor: Tensor) -> Tensor:
        if tensor.dtype is not DType.FLOAT32:
            return tensor
        if isinstance(node.op, ops.WeightedOp) and tensor is node.inputs[1]:
            return Tensor(tensor.name, tensor.shape, weights or (DType.INT8 if dtype is DType.INT16 else dtype))
        return Tensor(tensor.name, tensor.shape, dtype)

    return Node(node.op.for_dtype(dtype), list(map(typed, node.inputs)), list(map(typed, node.outputs)))
