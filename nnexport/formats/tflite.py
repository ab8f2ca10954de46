"""A `.tflite` file from any producer, as graphs that are ready for the passes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nnexport import flatbuffer, limits, ops
from nnexport.analysis.regions import has_control
from nnexport.errors import ShapeError, place, warn
from nnexport.files import PathLike, reading
from nnexport.flatbuffer.metadata.reading import read_descriptions
from nnexport.formats.choosing import chosen
from nnexport.formats.open_shapes import OpenShape, closed_shapes
from nnexport.graph import Constant, DType, Graph, Module, Quantization, Tensor
from nnexport.ops.opaque import DETECTION

_MEMORY_PLAN = "OfflineMemoryAllocation"  # it goes by tensor numbers, which change when the file is written again


def load_tflite(
    path: PathLike,
    input_shape: Any = None,
    batch: int | None = None,
    outputs: Sequence[str] = (),
    signatures: Sequence[str] = (),
) -> Graph | Module:
    """A module if the file has several signatures, else its one graph.

    Shapes are static: an open batch becomes `batch` or 1, and any other open size comes from `input_shape`. What
    `signatures` leaves out, or lies beyond `outputs`, need not be supported.
    """
    with reading(Path(path)):
        data = Path(path).read_bytes()
        contents = flatbuffer.read_contents(data, densify=True)
        stored = {found.graph: found for found in flatbuffer.inlined(contents)}
        read_descriptions(data, contents, list(stored), path)
        graphs = chosen(Module(stored), outputs, signatures).graphs
        stated = [_stated_shapes(stored[graph]) for graph in graphs]
        module = Module(
            _static_graph(stored[graph], own, _shape_option_for(own, stated, input_shape), batch)
            for graph, own in zip(graphs, stated)
        )
    if any([graph.metadata.pop(_MEMORY_PLAN, None) for graph in module.graphs]):  # noqa: C419 (each must lose it)
        warn(f"{path}: its offline memory plan is left out, since it would not fit the new file")
    return module if module.others else module.main


def _shape_option_for(own: Mapping[str, OpenShape], all_: Sequence[Mapping[str, OpenShape]], input_shape: Any) -> Any:
    """The part of --input-shape that is for the signature with the inputs `own`. What suits none is left to fail."""

    def is_open(inputs: Mapping[str, OpenShape]) -> bool:
        return any(None in shape[1:] for shape in inputs.values())

    if len(all_) > 1 and isinstance(input_shape, str) and "=" in input_shape:
        input_shape = {
            name.strip(): sizes for name, _, sizes in (item.rpartition("=") for item in input_shape.split("|"))
        }
    if isinstance(input_shape, Mapping):
        elsewhere = {name for inputs in all_ for name in inputs} - own.keys()
        return {name: sizes for name, sizes in input_shape.items() if name not in elsewhere}
    return input_shape if is_open(own) or not any(map(is_open, all_)) else None


def is_quantized(graph: Graph) -> bool:
    return any(tensor.quantization for tensor in graph.tensors)


def _static_graph(
    stored: flatbuffer.Subgraph, stated: dict[str, OpenShape], input_shape: Any, batch: int | None
) -> Graph:
    stored.require_complete()
    if has_control(stored.graph):
        flatbuffer.write_rows_in_place(stored)
    flatbuffer.gather_rows(stored)
    shapes = zip(stored.graph.inputs, closed_shapes(stated, input_shape, batch).values())
    graph = flatbuffer.with_static_shapes(stored, {old: shape for old, shape in shapes if shape != old.shape}).graph
    _shape_detections(graph)
    require_sound_shapes(graph)
    if has_control(graph):  # converters carry values through a loop that nothing reads
        # Another signature may read what this one assigns.
        assigned = [node.output for node in graph.nodes if isinstance(node.op, ops.AssignVariable)]
        for node in set(graph.nodes) - graph.needed_for([*graph.outputs, *assigned]):
            graph.remove(node)
    _restate_constants(graph)
    for node in graph.nodes:
        if node.dtype is DType.FLOAT32 and isinstance(node.op, ops.Add | ops.Sub):
            node.op = node.op.replace(pot_scale_int16=False)  # idle in float, and harmful once quantized
    return graph


def _stated_shapes(stored: flatbuffer.Subgraph) -> dict[str, OpenShape]:
    graph = stored.graph
    names = graph.input_names
    if len(set(names)) < len(names):
        names = tuple(tensor.name for tensor in graph.inputs)
    return {
        name: tuple(
            None if axis in stored.open_axes.get(tensor, ()) else size for axis, size in enumerate(tensor.shape)
        )
        for name, tensor in zip(names, graph.inputs)
    }


def _shape_detections(graph: Graph) -> None:
    """The Object Detection API states no shapes for its boxes, classes, scores and count. Its options give them."""
    for node in graph.nodes:
        op = node.op
        if isinstance(op, ops.Opaque) and op.code == DETECTION and [t.shape for t in node.outputs] == [()] * 4:
            from flatbuffers import flexbuffers

            try:
                options = flexbuffers.Loads(op.custom_options)
                count = int(options["max_detections"] * options["max_classes_per_detection"])
            except Exception:  # damaged options fail in any way; the kernel will refuse them too
                continue
            limits.TENSOR_ELEMENTS.check(4 * count)
            shapes = ((1, count, 4), (1, count), (1, count), (1,))
            shaped = {old: replace(old, shape=shape) for old, shape in zip(node.outputs, shapes)}
            if count > 0 and not any(map(graph.readers, shaped)):
                graph.rewire(node, outputs=list(shaped.values()))
                graph.outputs = [shaped.get(tensor, tensor) for tensor in graph.outputs]


def require_sound_shapes(graph: Graph) -> None:
    """The passes and the reports take each node's shapes on trust."""
    if not graph.outputs:
        raise ShapeError("the graph has no outputs", fix="convert the model again")
    for node in graph.nodes:
        if isinstance(node.op, ops.Opaque):
            continue
        with place(f"op {node}"):
            results = node.op.infer(node.inputs)
            if [shape for shape, _ in results] != [tensor.shape for tensor in node.outputs]:
                raise ShapeError("its results have other shapes than its inputs give", fix="convert the model again")
    limits.PARAMETERS.check(sum(tensor.size for tensor in graph.tensors if isinstance(tensor, Constant)))


def _restate_constants(graph: Graph) -> None:
    """Widens float16 ones, spells out ZEROS_LIKE, and mends the axis that old converters gave a bias's scales."""
    for node in graph.nodes:
        match node.op, node.inputs:
            case ops.Dequantize(), [Constant(dtype=DType.FLOAT16, data=data)]:
                graph.substitute(node, [Constant.of(data.astype(np.float32))])
            case ops.Opaque(name="ZEROS_LIKE", custom=False, open_axes=()), [Tensor(quantization=None) as x]:
                graph.substitute(node, [Constant.of(np.zeros(x.shape, x.dtype.numpy))])
            case ops.WeightedOp(), [*_, Constant(rank=1, quantization=Quantization() as scales) as bias] if scales.axis:
                graph.set_input(node, len(node.inputs) - 1, replace(bias, quantization=replace(scales, axis=0)))
