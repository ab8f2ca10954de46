"""Any operator that nnexport does not model. It is carried from file to file as it was found."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnexport.errors import NotSupportedError
from nnexport.graph import Array, DType, Node, Op, Shape, Target, Tensor
from nnexport.ops.base import MANY, QUANTIZED

_LONGEST = 64

# The first axis of their results counts something in the data, so it does not follow the batch.
_COUNTING = ("WHERE", "UNIQUE", "RANGE", "SEGMENT_SUM", "NON_MAX_SUPPRESSION", "UNSORTED_SEGMENT")

DETECTION = "TFLite_Detection_PostProcess"
_SIGNAL_OPS = """
    Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction FilterBankSquareRoot Framer Irfft
    OverlapAdd PCAN Rfft Stacker Window
"""
# The custom ops that come with Micro, and the method of its resolver that registers each.
MICRO_CUSTOM_METHODS = {f"Signal{name}": f"Add{name}" for name in _SIGNAL_OPS.split()} | {
    DETECTION: "AddDetectionPostprocess",
    "CIRCULAR_BUFFER": "AddCircularBuffer",
}
_MICRO_BUILTINS = ("SVDF", "ZEROS_LIKE", "BROADCAST_ARGS")  # those of Micro's builtin ops that we do not model


def _segment_products(values: Array, segments: Array, count: Array) -> Array:
    return np.array([values[segments == segment].prod() for segment in range(min(count.item(), _LONGEST))])


def _range(start: Array, stop: Array, step: Array) -> Array:
    return np.array(range(start.item(), stop.item(), step.item())[:_LONGEST])


# What converters use to compute shapes, besides the ops that we model.
_SHAPE_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "RANGE": _range,
    "BROADCAST_ARGS": lambda *shapes: np.array(np.broadcast_shapes(*map(tuple, shapes))),
    "UNSORTED_SEGMENT_PROD": _segment_products,
}


class Opaque(Op):
    """Has no shape rule, so nodes are made with `Graph.insert`."""

    name: str  # the builtin operator's name, or a custom op's own
    stored_version: int = 1
    table: str | None = None  # the name of its options table
    values: tuple[tuple[str, Any], ...] = ()  # the options that differ from the schema's defaults
    custom: bool = False
    custom_options: bytes = b""
    absent_inputs: tuple[int, ...] = ()  # where the file has -1 for an optional input; `Node.inputs` skips those
    intermediates: tuple[Tensor, ...] = ()
    mutating_inputs: tuple[int, ...] = ()
    open_axes: tuple[tuple[int, ...], ...] = ()  # for each result, the axes whose size only a run can tell
    arity = (0, MANY)

    if not TYPE_CHECKING:  # an instance's code, where other ops have a class's
        code = property(lambda self: self.name)

    @property
    def calls(self) -> bool:
        """Whether it runs another subgraph."""
        return self.name in ("WHILE", "IF", "CALL_ONCE") or any("subgraph" in option for option, _ in self.values)

    @property
    def keeps_batch(self) -> bool:
        """Whether an open first axis of a result can be taken for that of the inputs."""
        return not (self.custom or self.calls or self.name in Op.registry or self.name.startswith(_COUNTING))

    @property
    def selects_results(self) -> bool:
        """Whether the data decides which results there are, so that a small error may add, drop or reorder them."""
        return (
            self.code == DETECTION if self.custom else self.name.startswith(("NON_MAX_SUPPRESSION", "WHERE", "UNIQUE"))
        )

    @property
    def is_in_micro(self) -> bool:
        """Whether Micro comes with a kernel of this name."""
        return self.name in (MICRO_CUSTOM_METHODS if self.custom else _MICRO_BUILTINS)

    def infer(self, inputs: Sequence[Tensor]) -> list[tuple[Shape, DType]]:
        raise NotSupportedError(f"nnexport has no shape rule for {self.code}")

    def compute_sizes(self, *inputs: Array) -> Array | None:
        """The result for integer scalars and vectors, if this is one of the ops that shape arithmetic uses."""
        function = None if self.custom else _SHAPE_ARITHMETIC.get(self.name)
        if function is None or any(values.ndim > 1 or values.dtype.kind not in "ib" for values in inputs):
            return None
        try:
            result = np.asarray(function(*inputs))
        except (TypeError, ValueError, IndexError):  # inputs that the kernel would refuse too
            return None
        return result if result.size < _LONGEST else None

    def intermediates_of(self, node: Node) -> tuple[Tensor, ...]:
        return self.intermediates

    def version(self, node: Node) -> int:
        return self.stored_version

    def unsupported(self, node: Node, target: Target, dtype: DType) -> str | None:
        if target is Target.LITERT and dtype not in QUANTIZED:
            return None
        if target is Target.MICRO and self.is_in_micro and (dtype is node.dtype or dtype not in QUANTIZED):
            feature = self.limitation(node, target, dtype)
            return feature and f"{target} cannot run {self.code} with {feature}"
        if target is Target.LITERT or self.is_in_micro or self.name in Op.registry:
            return f"nnexport does not know how {target} runs {self.code} in {dtype}"
        return f"{target} has no kernel for {self.code}"

    def limitation(self, node: Node, target: Target, dtype: DType) -> str | None:
        """Unlike LiteRT's, Micro's detection kernel neither dequantizes its inputs nor sizes its results."""
        if target is Target.MICRO and self.name == DETECTION:
            if any(tensor.dtype is not DType.FLOAT32 for tensor in node.inputs):
                return "inputs that are not float32"
            if not all(tensor.shape for tensor in node.outputs):
                return "results whose shapes the file does not state"
        return None
