"""Lowers connected layers into one graph with the user's names and layout at its ends."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from nnexport import limits, ops
from nnexport.errors import place
from nnexport.exporter import Exporter, ExportMethod
from nnexport.graph import Graph, Node
from nnexport.layers import Connection, Layer
from nnexport.lowering import Builder, Lowering, Port, Value, channels_last_axes
from nnexport.lowering.outputs import name_outputs
from nnexport.model import wiring


class Ends(NamedTuple):
    inputs: Sequence[Layer[Any]]
    outputs: Mapping[str, Connection] | None  # None stands for all outputs of the layers that nothing reads


class Assembly:
    """Every layer lowered, with the named inputs stored channels-last."""

    def __init__(
        self, layers: wiring.Layers, ends: Ends, lowering: Lowering, batch: int, channels_last: Collection[str] = ()
    ) -> None:
        self.layers, self.lowering, self.graph = layers, lowering, lowering.graph
        self.is_nchw = all(layer.node.input_shape for layer in ends.inputs)
        self.inputs: dict[str, Value] = {}
        self.nodes: dict[str, list[Node]] = {}
        for layer in ends.inputs:
            self._add_inputs(layer, batch, channels_last)
        last = [layer.name for layer in wiring.unread(layers)] if ends.outputs is None else []
        # Reserved now, so that no inner tensor takes an output's name.
        self._reserved = {name: self.graph.unique_name(name) for name in ends.outputs or last}
        read = [connection for layer in layers.values() for connection in layer.node.input_layers]
        for connection in (*read, *(ends.outputs or {}).values()):
            lowering.read_outputs.setdefault(connection.layer, set()).add(connection.output)
        exporter = Exporter(lowering)
        for layer in wiring.running_order(layers, layers.values()):
            if layer.node.input_layers:
                with place(layer):
                    lowering.inputs[layer.name] = [self._value(connection) for connection in layer.node.input_layers]
            layer.export_to(exporter, ExportMethod.TFLITE)
            self.nodes[layer.name] = exporter.get_result(ExportMethod.TFLITE) or []
        self.outputs = ends.outputs or {
            name: Connection(layer, index)
            for layer in last
            for index, name in enumerate(wiring.port_names(layer, len(lowering.outputs[layer])))
        }

    def _add_inputs(self, layer: Layer[Any], batch: int, channels_last: Collection[str]) -> None:
        with place(layer):
            ports = layer.declared_inputs()
            names = wiring.port_names(layer.name, len(ports))
            for name, (shape, dtype) in zip(names, ports):
                self.inputs[name] = self.lowering.add_input(
                    name, Port((batch, *shape[1:]), dtype), name in channels_last
                )
                limits.TENSOR_ELEMENTS.check(self.inputs[name].tensor.size)
        self.lowering.inputs[layer.name] = [self.inputs[name] for name in names]

    def _value(self, connection: Connection) -> Value:
        source = wiring.find(self.layers, connection.layer)
        return wiring.pick(source, connection, self.lowering.outputs[source.name])

    def image_inputs(self) -> list[str]:
        """The channels-first inputs that have several channels, or that some layer treats as an image."""
        read_as_image = set(self.lowering.images)
        for node in reversed(self.graph.nodes):
            if isinstance(node.op, ops.Elementwise | ops.Cast) and node.output in read_as_image:
                read_as_image.update(tensor for tensor in node.inputs if tensor.shape == node.output.shape)
        return [name for name, x in self.inputs.items() if x.tensor in read_as_image or self._has_channels(x)]

    def image_outputs(self) -> list[str]:
        values = {name: self._value(connection) for name, connection in self.outputs.items()}
        return [name for name, y in values.items() if y.is_image or self._has_channels(y)]

    def _has_channels(self, value: Value) -> bool:
        return self.is_nchw and value.rank == 4 and value.shape[1] > 1

    def finish(self, channels_last: Collection[str] = ()) -> Graph:
        """Give the graph its outputs, the named ones channels-last."""
        results = {}
        for name, connection in self.outputs.items():
            build, y = Builder(self.lowering, connection.layer), self._value(connection)
            axes = channels_last_axes(y.rank) if name in channels_last else range(y.rank)
            results[name] = (connection.layer, build.arrange(y, axes).tensor)
        return name_outputs(self.lowering, results, self._reserved)
