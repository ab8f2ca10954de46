"""How layers connect: their order, and which of their values cross the model's boundary."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from nnexport.errors import ShapeError, listing, place, suggest
from nnexport.layers import Connection, Layer

T = TypeVar("T")
Layers = Mapping[str, Layer[Any]]


def find(layers: Layers, name: str) -> Layer[Any]:
    if name not in layers:
        raise ShapeError(f"no layer is called '{name}'", fix=suggest(name, layers))
    return layers[name]


def running_order(layers: Layers, roots: Iterable[Layer[Any]], *, skip_connected: bool = False) -> list[Layer[Any]]:
    """`roots` and all that they read, each after its inputs and otherwise in the given order."""
    order: list[Layer[Any]] = []
    done: set[str] = set()
    for root in roots:
        path = {} if root.name in done else {root.name: iter(root.node.input_layers)}
        stack = list(path)
        while stack:
            layer = layers[stack[-1]]
            connection = next(path[layer.name], None)
            if connection is None:
                del path[stack.pop()]
                done.add(layer.name)
                order.append(layer)
            elif connection.layer in path:
                cycle = listing(stack[stack.index(connection.layer) :])
                raise ShapeError(f"these layers form a cycle: {cycle}", fix="correct their input_layers")
            elif connection.layer not in done:
                with place(layer):
                    source = find(layers, connection.layer)
                if not (skip_connected and source.output_ports):
                    path[source.name] = iter(source.node.input_layers)
                    stack.append(source.name)
    return order


def pick(source: Layer[Any], connection: Connection, outputs: Sequence[T]) -> T:
    """The one of the source's `outputs` that `connection` names."""
    if source.repeats_output:
        return outputs[0]
    if connection.output >= len(outputs):
        raise ShapeError(f"{connection} does not exist", fix=f"'{source.name}' has outputs 0 to {len(outputs) - 1}")
    return outputs[connection.output]


def unread(layers: Layers) -> list[Layer[Any]]:
    read = {connection.layer for layer in layers.values() for connection in layer.node.input_layers}
    return [layer for name, layer in layers.items() if name not in read]


def port_names(layer: str, count: int) -> list[str]:
    """The names of a layer's values at the model's boundary."""
    return [layer] if count == 1 else [str(Connection(layer, index)) for index in range(count)]
