"""The size of TensorFlow Lite Micro's tensor arena, worked out as its allocator would."""

from collections.abc import Callable

import numpy as np

from nnexport import flatbuffer, ops
from nnexport.graph import Constant, Graph, Node, Tensor
from nnexport.ops import cmsis_nn
from nnexport.report.facts import Arena

_ALIGNMENT = 16

# Bytes that the interpreter keeps, rounded up from what it reports with 64-bit pointers; 32-bit ones need less.
_FIXED = 560
_SUBGRAPH = 32
_TENSOR = 24
_PORT = 112
_OP = 200  # its record, its options and what its kernel keeps; the ops below were measured to need another amount
_BY_OP = {
    code: size
    for size, codes in {
        76: "READ_VARIABLE ASSIGN_VARIABLE VAR_HANDLE",
        80: "MAXIMUM MINIMUM SLICE SPLIT SPLIT_V PACK UNPACK TRANSPOSE CAST SELECT_V2 TANH LOGISTIC WHILE CALL_ONCE",
        96: "GATHER LESS NOT_EQUAL",
        112: "RESHAPE DIV",
        144: "ADD SUB MUL SUM MEAN REDUCE_MAX PAD QUANTIZE DEQUANTIZE",
        160: "CONCATENATION",
        256: "BATCH_MATMUL TRANSPOSE_CONV",
        336: "ELU",
    }.items()
    for code in codes.split()
}
_VARIABLE = 48
# Bytes that it borrows while it plans, where the activations will later be.
_PLANNED_TENSOR = 32
_PLANNED_BUFFER = 40  # on top of that, for a tensor that needs room
_PLANNED_SCRATCH = 96  # for each scratch buffer that a kernel asks for, however small
_SCRATCH_BUFFERS = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": 4,
    "MEAN": 3,
    "SUM": 3,
    "REDUCE_MAX": 2,
    "REDUCE_MIN": 2,
    "MIRROR_PAD": 2,
}
_PREPARING = 600
_PREPARED_TENSOR = 88  # a view of one of an op's tensors
_PREPARED_CHANNEL = 12  # each view of the weights or the bias copies their zero points


def estimate_arena(graph: Graph) -> Arena:
    subgraphs = flatbuffer.outlined(graph)
    nodes = [node for subgraph in subgraphs for node in subgraph.nodes]
    tensors, ports = sum(len(subgraph.tensors) for subgraph in subgraphs), len(graph.inputs) + len(graph.outputs)
    kept = _FIXED + _SUBGRAPH * len(subgraphs) + _TENSOR * tensors + _PORT * ports
    kept += sum(_BY_OP.get(node.op.code, _OP) + node.op.micro_persistent(node) for node in nodes)
    kept += sum(
        _VARIABLE + _aligned(node.output.nbytes) for node in graph.nodes if isinstance(node.op, ops.ReadVariable)
    )
    kept += sum(_aligned(tensor.nbytes) for tensor in graph.tensors if tensor.is_variable)
    buffers, _ = _buffers(subgraphs, _reference_scratch)
    planning = _PLANNED_TENSOR * tensors + _PLANNED_BUFFER * len(buffers) + _PREPARING // 4
    planning += _PLANNED_SCRATCH * sum(_SCRATCH_BUFFERS.get(n.op.code, n.op.micro_scratch(n) > 0) for n in nodes)
    total = kept + max(_planned_bytes(buffers), planning, *map(_preparing, nodes))
    total += total // 32  # a margin for other versions of the kernels
    return Arena(_aligned(total), measured=False, cmsis_nn_bytes=cmsis_nn_bytes(graph))


def cmsis_nn_bytes(graph: Graph) -> int:
    """How much more arena the CMSIS-NN kernels need. A buffer that fits a gap between activations costs nothing."""
    subgraphs = flatbuffer.outlined(graph)
    with_them, without = (
        _planned_bytes(_buffers(subgraphs, scratch)[0]) for scratch in (cmsis_nn.scratch_bytes, _reference_scratch)
    )
    kept = sum(cmsis_nn.further_persistent_bytes(node) for node in graph.nodes)
    return _aligned(max(with_them - without, 0) + kept)


def _reference_scratch(node: Node) -> int:
    return node.op.micro_scratch(node)


def _preparing(node: Node) -> int:
    """An op that only moves values looks at its tensors one at a time."""
    channels = node.op.rescaled_channels(node) if isinstance(node.op, ops.WeightedOp) else 0
    views = 0 if isinstance(node.op, ops.Movement) else len(node.inputs) + len(node.outputs)
    return max(_PREPARING, _PREPARED_TENSOR * views) + _PREPARED_CHANNEL * channels


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _buffers(
    subgraphs: list[Graph], scratch_of: Callable[[Node], int], index: int = 0, step: int = -1
) -> tuple[list[tuple[int, int, int]], int]:
    """The size, first and last step of each buffer of a subgraph that starts after `step`; and its own last step.

    The subgraphs that an op calls take their steps while that op's tensors are alive.
    """
    graph, others = subgraphs[index], []
    lives: dict[Tensor, list[int]] = {tensor: [step, step] for tensor in graph.inputs}
    for node in graph.nodes:
        first = step = step + 1
        for callee in flatbuffer.called_subgraphs(node):
            called, step = _buffers(subgraphs, scratch_of, callee, step + 1)
            others += called
        for tensor in (*node.inputs, *node.outputs):
            if not (isinstance(tensor, Constant) or tensor.is_variable):
                lives.setdefault(tensor, [first, step])[1] = step
        if scratch := scratch_of(node):
            others.append((_aligned(scratch), first, step))
    for tensor in lives.keys() & set(graph.outputs):
        lives[tensor][1] = step
    return [*((_aligned(tensor.nbytes), first, last) for tensor, (first, last) in lives.items()), *others], step


def _planned_bytes(buffers: list[tuple[int, int, int]]) -> int:
    """Micro places the largest buffer first, each in the lowest gap that is free for its whole life."""
    buffers = sorted(buffers, key=lambda buffer: buffer[0])[::-1]  # of equal buffers, the later goes first

    sizes, firsts, lasts = np.array(buffers, np.int64).reshape(-1, 3).T.copy()
    offsets = np.zeros_like(sizes)
    for index, (size, first, last) in enumerate(buffers):
        rivals = np.flatnonzero((firsts[:index] <= last) & (lasts[:index] >= first))
        rivals = rivals[np.argsort(offsets[rivals])]
        gap_starts = np.maximum.accumulate(np.append(0, offsets[rivals] + sizes[rivals]))
        fits = np.append(offsets[rivals] - gap_starts[:-1] >= size, True)
        offsets[index] = gap_starts[fits.argmax()]
    return int((offsets + sizes).max(initial=0))
