"""NNTrainer's graph order, in which it stores weights and takes inputs."""

from collections import defaultdict
from typing import Any

from nnexport.layers import Connection, Layer
from nnexport.model import Model


def graph_order(model: Model) -> list[Layer[Any]]:
    """A reversed depth-first post-order: of parallel branches, the one written last comes first."""
    layers = {layer.name: layer for layer in model}
    successors = _successors(model)
    seen: set[str] = set()
    finished = []
    stack = [("", iter(layers))]  # a root above all layers, in file order
    while stack:
        name = next((name for name in stack[-1][1] if name not in seen), None)
        if name is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(name)
            stack.append((name, iter(successors[name])))
    return [layers[name] for name in reversed(finished[:-1])]


def _successors(model: Model) -> dict[str, list[str]]:
    """The readers of each layer, in the order of their visits.

    NNTrainer puts a multiout right after a layer for each of its outputs that is read more than once, and the readers
    of that output are visited from there.
    """
    position = {layer.name: index for index, layer in enumerate(model)}
    readers: dict[Connection, list[str]] = defaultdict(list)
    for layer in model:
        for connection in layer.node.input_layers:
            readers[connection].append(layer.name)
    groups: dict[str, list[tuple[int, list[str]]]] = defaultdict(list)
    for connection, names in readers.items():
        groups[connection.layer].append((position[connection.layer if len(names) > 1 else names[0]], names))
    return {
        source: [name for _, names in sorted(groups[source], key=lambda group: group[0]) for name in names]
        for source in position
    }
