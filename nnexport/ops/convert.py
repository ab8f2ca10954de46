"""Ops that change the element type."""

from collections.abc import Sequence

from nnexport.graph import Array, Constant, DType, Kernels, Node, Op, Ratio, Target, Tensor
from nnexport.ops.base import QUANTIZED, rescaling

# The result types that QUANTIZE offers for each input type.
_CONVERSIONS: dict[Target, dict[DType, tuple[DType, ...]]] = {
    Target.LITERT: {
        DType.FLOAT32: (DType.INT8, DType.INT16, DType.UINT8),
        DType.INT8: (DType.INT8, DType.INT16, DType.UINT8),
        DType.INT16: (DType.INT8, DType.INT16, DType.INT32),
        DType.UINT8: (DType.INT8, DType.INT16, DType.UINT8),
    },
    Target.MICRO: {
        DType.FLOAT32: (DType.INT8, DType.INT16),
        DType.INT8: (DType.INT8, DType.INT16, DType.UINT8, DType.INT32),
        DType.INT16: (DType.INT8, DType.INT16, DType.INT32),
        DType.UINT8: (DType.INT8,),
    },
    Target.ETHOS_U: {
        DType.INT8: (DType.INT8, DType.INT16, DType.UINT8),
        DType.INT16: (DType.INT8, DType.INT16),
        DType.UINT8: (DType.INT8,),
    },
}
# The version of CAST that first had each type, on either side.
_CAST_VERSIONS = {DType.UINT32: 2, DType.INT8: 3, DType.UINT16: 4, DType.FLOAT16: 5, DType.FLOAT64: 5, DType.INT4: 6}


class Conversion(Op):
    """Stores the same real values in another type or at another scale."""


class Quantize(Conversion, code="QUANTIZE", options="QuantizeOptions"):
    """Its result's type and scale are stated by the tensor, so nodes are made with `Graph.insert`."""

    kernels = Kernels(micro="f32 i8 i16 u8", ethos_u="i8 i16 u8")
    newest_version = 6

    @staticmethod
    def converts(target: Target, source: DType, result: DType) -> bool:
        return result in _CONVERSIONS[target].get(source, ())

    def unsupported(self, node: Node, target: Target, dtype: DType) -> str | None:
        result = node.output.dtype
        return None if self.converts(target, dtype, result) else f"{target} cannot QUANTIZE {dtype} to {result}"

    def tolerates(self, node: Node, target: Target) -> bool:
        is_narrowed = node.dtype is DType.INT32 and node.output.dtype in (DType.INT8, DType.INT16)
        return is_narrowed and target is not Target.ETHOS_U

    def honours_zero_point(self, node: Node, tensor: Tensor, target: Target) -> bool:
        return tensor is node.inputs[0] and node.output.dtype is not DType.INT16

    def ratios(self, node: Node, dtype: DType) -> list[Ratio]:
        return rescaling(node, dtype) if dtype in QUANTIZED else []

    def version(self, node: Node) -> int:
        return 2 if node.output.dtype is DType.INT16 else 1


class Dequantize(Conversion, code="DEQUANTIZE", options="DequantizeOptions"):
    kernels = Kernels(litert="f16 i8 i16 u8", micro="i8 i16 u8", ethos_u="")
    newest_version = 10

    def result_dtype(self, inputs: Sequence[Tensor]) -> DType:
        return DType.FLOAT32

    def tolerates(self, node: Node, target: Target) -> bool:
        return target is Target.LITERT and node.dtype is DType.INT4 and isinstance(node.inputs[0], Constant)

    def honours_zero_point(self, node: Node, tensor: Tensor, target: Target) -> bool:
        return target is Target.MICRO

    def version(self, node: Node) -> int:
        quantization = node.inputs[0].quantization
        if node.dtype is DType.INT4:
            return 6
        if quantization and quantization.per_channel:
            return 5
        return {DType.INT8: 2, DType.INT16: 3, DType.FLOAT16: 3}.get(node.dtype, 1)


class Cast(Op, code="CAST", options="CastOptions"):
    """Converts stored values and ignores scales. Floats are truncated toward zero."""

    in_data_type: DType
    out_data_type: DType
    kernels = Kernels(litert="f32 f16 i8 i16 u8 i32 i64 bool", micro="f32 i8 i16 i32 bool", ethos_u="")
    newest_version = 10

    def result_dtype(self, inputs: Sequence[Tensor]) -> DType:
        return self.out_data_type

    def compute(self, *inputs: Array) -> list[Array]:
        return [inputs[0].astype(self.out_data_type.numpy)]

    def limitation(self, node: Node, target: Target, dtype: DType) -> str | None:
        is_given = self.kernels.has(target, self.out_data_type) or self.out_data_type is DType.UINT32  # for signal ops
        if target is Target.MICRO and not is_given:
            return f"a result of type {self.out_data_type}"
        return "real values" if dtype in QUANTIZED and node.inputs[0].dtype is DType.FLOAT32 else None

    def only_reshapes(self, node: Node) -> bool:
        return node.inputs[0].dtype is node.output.dtype

    def version(self, node: Node) -> int:
        return max(_CAST_VERSIONS.get(tensor.dtype, 1) for tensor in (*node.inputs, *node.outputs))
