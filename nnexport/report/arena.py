"""The size of TensorFlow Lite Micro's tensor arena, worked out as its allocator would."""

import numpy as np

from nnexport import ops
from nnexport.graph import Constant, DType, Graph, Node
from nnexport.report.facts import Arena

_ALIGNMENT = 16

# Bytes that the interpreter keeps, rounded up from what it reports with 64-bit pointers; 32-bit ones need less.
_FIXED = 900
_TENSOR = 24
_PORT = 128
_OP = 200
_CHANNEL = 8  # a multiplier and a shift
_TABLES = 2_100  # the look-up tables of an int16 softmax
# Bytes that it borrows while it plans, where the activations will later be.
_PLANNED_TENSOR = 80
_PREPARING = 600


def estimate_arena(graph: Graph) -> Arena:
    tensors, ports = len(graph.tensors), len(graph.inputs) + len(graph.outputs)
    kept = _FIXED + _TENSOR * tensors + _PORT * ports + sum(map(_kept_bytes, graph.nodes))
    borrowed = _PREPARING + max(_PLANNED_TENSOR * tensors, _CHANNEL * max(map(_channels, graph.nodes), default=0))
    total = kept + max(_planned_bytes(graph), borrowed)
    return Arena(_aligned(total + total // 32), measured=False)  # a margin for other versions of the kernels


def _kept_bytes(node: Node) -> int:
    has_tables = node.dtype is DType.INT16 and isinstance(node.op, ops.Softmax)
    has_table = node.dtype is DType.INT8 and isinstance(node.op, ops.Elu)
    return _OP + _CHANNEL * _channels(node) + _TABLES * has_tables + 256 * has_table


def _channels(node: Node) -> int:
    """The channels that get a rescaling of their own. Convolutions reserve it even in float."""
    if not isinstance(node.op, ops.WeightedOp):
        return 0
    weights = node.inputs[1]
    is_per_channel = weights.quantization is not None and weights.quantization.per_channel
    return node.output.shape[-1] if is_per_channel or not isinstance(node.op, ops.FullyConnected) else 0


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _planned_bytes(graph: Graph) -> int:
    """Micro places the largest buffer first, each in the lowest gap that is free for its whole life."""
    lives = {tensor: [-1, -1] for tensor in graph.inputs}
    for step, node in enumerate(graph.nodes):
        for tensor in (*node.inputs, *node.outputs):
            if not isinstance(tensor, Constant):
                lives.setdefault(tensor, [step, step])[1] = step
    for tensor in lives.keys() & set(graph.outputs):
        lives[tensor][1] = len(graph)
    buffers = [(_aligned(tensor.nbytes), *life) for tensor, life in lives.items()]
    buffers += [(_aligned(size), step, step) for step, node in enumerate(graph.nodes) if (size := _scratch(node))]
    buffers.reverse()  # of equal buffers, the later goes first
    buffers.sort(key=lambda buffer: -buffer[0])

    sizes, firsts, lasts = np.array(buffers, np.int64).reshape(-1, 3).T.copy()
    offsets = np.zeros_like(sizes)
    for index, (size, first, last) in enumerate(buffers):
        rivals = np.flatnonzero((firsts[:index] <= last) & (lasts[:index] >= first))
        rivals = rivals[np.argsort(offsets[rivals])]
        gap_starts = np.maximum.accumulate(np.append(0, offsets[rivals] + sizes[rivals]))
        fits = np.append(offsets[rivals] - gap_starts[:-1] >= size, True)
        offsets[index] = gap_starts[fits.argmax()]
    return int((offsets + sizes).max(initial=0))


def _scratch(node: Node) -> int:
    """Working memory that a kernel asks for while it runs."""
    size = 0
    if node.dtype is not DType.FLOAT32 and isinstance(node.op, ops.TransposeConv | ops.Reduction):
        size += node.output.size * (8 if node.dtype is DType.INT16 and isinstance(node.op, ops.TransposeConv) else 4)
    return size + sum(tensor.size for tensor in node.inputs if tensor.dtype is DType.INT4)
