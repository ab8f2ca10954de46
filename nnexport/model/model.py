"""A model: named layers in the order in which they were added."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nnexport import limits
from nnexport.analysis.regions import run_counts
from nnexport.errors import DataError, Error, PropertyError, ShapeError, UsageError, listing, place, suggest
from nnexport.graph import Graph, Shape
from nnexport.layers import Connection, Layer, Weight, layer_type
from nnexport.lowering import Lowering
from nnexport.lowering.forms import FormsByLayer, unrolled
from nnexport.model import wiring
from nnexport.model.assembly import Assembly, Ends
from nnexport.properties import Strings, fields, keyword_strings

L = TypeVar("L", bound=Layer[Any])

LAYOUTS = ("source", "nhwc")


class LayerSummary(NamedTuple):
    name: str
    type: str
    output_shapes: tuple[Shape, ...]
    parameters: int  # shared weights count at their first user
    macs: int


class Model:
    def __init__(self) -> None:
        self.source_files: list[Path] = []  # every file that was read to make it
        self.source_batch = 1  # the batch size that its file states
        self.format_data: dict[str, Any] = {}  # by format: what a file held besides layers, kept for saving
        self.no_weights_reason = ""  # why a reader left the weights unset
        self._layers: dict[str, Layer[Any]] = {}
        self._weights: dict[str, dict[str, Any]] = {}  # by owner
        self._type_counts: dict[str, int] = {}
        self._op_count = 0
        self._input_order: list[str] | None = None
        self._outputs: dict[str, Connection] | None = None

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Layer[Any]]:
        return iter(self._layers.values())

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (name in self._layers or name.lower() in self._layers)

    def __getitem__(self, name: str) -> Layer[Any]:
        """The layer, with its shapes worked out as far as they can be."""
        if name not in self:
            raise UsageError(f"no layer is called '{name}'", fix=suggest(str(name), self._layers))
        layer = self._layers.get(name) or self._layers[name.lower()]
        with suppress(Error):  # an unfinished model still gives its layers; whatever needs the shapes fails later
            self._connect([layer])
        return layer

    def add(self, type_name: str, /, *strings: Strings, **keywords: Any) -> Layer[Any]:
        """Add a layer from property strings and keywords. Without `input_layers` it reads the layer before it."""
        layer_class = layer_type(type_name)
        items: list[Any] = [string for group in strings for string in _as_list(group)]
        with place(f"layer '{_stated_name(items, keywords) or len(self) + 1}' ({layer_class.type_name})"):
            layer = layer_class.from_strings(items + keyword_strings(_spell_shapes(keywords, layer_class)))
        self._prepare(layer)
        sources = [self._layers.get(connection.layer) for connection in layer.node.input_layers]
        if layer.has_lowering and all(source and source.output_ports for source in sources):
            self._connect_one(layer)
        return self._insert(layer)

    def append(self, layer: L) -> L:
        """Add a layer that is already made. Its name is kept as it is, and its shapes are worked out when needed."""
        self._prepare(layer)
        return self._insert(layer)

    def _prepare(self, layer: Layer[Any]) -> None:
        limits.LAYERS.check(len(self) + 1)
        if not layer.node.name:
            count = self._type_counts.get(layer.type_name, 0)
            while f"{layer.type_name}{count}" in self._layers:
                count += 1
            self._type_counts[layer.type_name] = count
            layer.node = layer.node._replace(name=f"{layer.type_name}{count}")
        if layer.name in self._layers:
            raise PropertyError(f"two layers are called '{layer.name}'", fix="rename one of them")
        with place(layer):
            if not layer.node.input_layers and not layer.declared_inputs():
                if not self._layers or layer.type_name == "input":
                    raise PropertyError("it has no input", fix="set input_shape or input_layers")
                layer.node = layer.node._replace(input_layers=(Connection(next(reversed(self._layers))),))

    def _insert(self, layer: L) -> L:
        shared = self._weights.setdefault(layer.weights_owner, layer.weights)
        shared.update(layer.weights)
        layer.weights = shared
        self._layers[layer.name] = layer
        return layer

    @property
    def inputs(self) -> list[Layer[Any]]:
        """The layers that no other feeds, in the order of the model's inputs."""
        sources = {layer.name: layer for layer in self if not layer.node.input_layers}
        return [sources[name] for name in dict.fromkeys([*(self._input_order or ()), *sources])]

    def set_inputs(self, names: Iterable[str]) -> None:
        """State the order of the inputs, which is otherwise the order in which they were added."""
        order, sources = list(names), [layer.name for layer in self.inputs]
        if sorted(order) != sorted(sources):
            raise ShapeError(f"the inputs are not {listing(order)}", fix=f"name each of {listing(sources)} once")
        self._input_order = order

    @property
    def stated_outputs(self) -> Mapping[str, Connection] | None:
        """None if the outputs are those of the layers that nothing reads."""
        return self._outputs

    def set_outputs(self, outputs: Mapping[str, Connection] | Iterable[str]) -> None:
        """State the outputs in order: layers' names, or a mapping from an output's name to a layer's output."""
        stated = dict(outputs) if isinstance(outputs, Mapping) else {name: Connection(name) for name in outputs}
        if not stated:
            raise UsageError("a model needs an output", fix="name at least one layer")
        for connection in stated.values():
            wiring.find(self._layers, connection.layer)
        self._outputs = stated

    def ending_at(self, names: Sequence[str]) -> "Model":
        """A model with these outputs, of only the layers that they need; it shares those. Without names, this one."""
        if not names:
            return self
        outputs = {name: (self._outputs or {}).get(name) or Connection(self[name].name) for name in names}
        for name, end in outputs.items():
            before = [layer.type_name for layer in wiring.running_order(self._layers, [self._layers[end.layer]])]
            if before.count("loop_start") > before.count("loop_end"):
                raise UsageError(f"'{name}' lies inside a loop", fix="name one of its results instead")
        needed = set(wiring.running_order(self._layers, (self._layers[end.layer] for end in outputs.values())))
        cut = copy(self)
        cut._layers, cut._outputs = {name: layer for name, layer in self._layers.items() if layer in needed}, outputs
        cut._input_order = [layer.name for layer in self.inputs if layer in needed]
        return cut

    def _connect(self, roots: Iterable[Layer[Any]]) -> None:
        pending = [layer for layer in roots if not layer.output_ports]
        for layer in wiring.running_order(self._layers, pending, skip_connected=True):
            self._connect_one(layer)

    def _connect_one(self, layer: Layer[Any]) -> None:
        with place(layer):
            ports = []
            for connection in layer.node.input_layers:
                source = self._layers[connection.layer]
                ports.append(wiring.pick(source, connection, source.output_ports or ()))
            self._op_count += layer.connect(ports or layer.declared_inputs())
            limits.OPS.check(self._op_count)

    def stored_weights(self, order: Iterable[Layer[Any]] | None = None) -> list[tuple[Layer[Any], Weight]]:
        """Each weight with its first user in `order`. This checks every connection, shape and limit."""
        self._connect(self)
        first_uses: dict[tuple[str, str], tuple[Layer[Any], Weight]] = {}
        for layer in self if order is None else order:
            for spec in layer.expected_weights:
                first, stored = first_uses.setdefault((layer.weights_owner, spec.name), (layer, spec))
                if stored.shape != spec.shape:
                    raise ShapeError(
                        f"{layer} needs '{spec.name}' as {list(spec.shape)}, but shares the {list(stored.shape)} of "
                        f"'{first.name}'",
                        fix="remove shared_from, or make the layers alike",
                    )
        limits.PARAMETERS.check(sum(spec.size for _, spec in first_uses.values()))
        return list(first_uses.values())

    def randomize_weights(self, seed: int = 0) -> None:
        """Draw every weight that is not set from its layer's initializer."""
        random = np.random.default_rng(seed)
        for layer, spec in self.stored_weights():
            if spec.name not in layer.weights:
                layer.weights[spec.name] = spec.draw(random)

    def require_weights(self) -> None:
        """Pass on the reader's explanation if it found no weights and none were set since."""
        if self.no_weights_reason and not any(self._weights.values()):
            raise DataError(self.no_weights_reason, fix="name the .bin file with -w, or use --random-weights")

    def lower(self, *, batch: int = 1, layout: str = "source", forms: FormsByLayer = unrolled) -> Graph:
        """The float ops that compute the model, before any pass. `layout="nhwc"` makes its images channels-last.

        By default recurrent layers are unrolled, so that the graph suits every target and scheme.
        """
        if layout not in LAYOUTS:
            raise UsageError(f"no layout is called '{layout}'", fix=suggest(str(layout), LAYOUTS))
        self.require_weights()
        inputs, outputs = self.images() if layout == "nhwc" else ((), ())
        return self._assemble(batch, shapes_only=False, channels_last=inputs, forms=forms).finish(outputs)

    def images(self) -> tuple[list[str], list[str]]:
        """The names of the inputs and of the outputs that `layout="nhwc"` turns channels-last."""
        inputs = self._assemble(1).image_inputs()
        return inputs, self._assemble(1, channels_last=inputs).image_outputs()

    def summary(self, batch: int = 1) -> list[LayerSummary]:
        """One row for each layer. It needs no weights."""
        assembly = self._assemble(batch)
        parameters, runs = dict.fromkeys(self._layers, 0), run_counts(assembly.graph)
        for layer, spec in self.stored_weights():
            parameters[layer.name] += spec.size
        return [
            LayerSummary(
                name,
                layer.type_name,
                tuple(value.shape for value in assembly.lowering.outputs[name]),
                parameters[name],
                sum(node.op.macs(node) * runs.get(node.output, 1) for node in assembly.nodes[name]),
            )
            for name, layer in self._layers.items()
        ]

    def _assemble(
        self, batch: int, *, shapes_only: bool = True, channels_last: Iterable[str] = (), forms: FormsByLayer = unrolled
    ) -> Assembly:
        if not self._layers:
            raise UsageError("the model has no layers", fix="add some")
        if not isinstance(batch, Integral) or batch < 1:
            raise UsageError(f"a batch of {batch!r} is not possible", fix="use a positive integer")
        lowering = Lowering(source_batch=self.source_batch, shapes_only=shapes_only, forms=forms)
        return Assembly(self._layers, Ends(self.inputs, self._outputs), lowering, int(batch), set(channels_last))


def _as_list(strings: Any) -> list[Any]:
    return list(strings) if isinstance(strings, Iterable) and not isinstance(strings, str) else [strings]


def _stated_name(strings: list[Any], keywords: Mapping[str, Any]) -> str | None:
    """The layer's name for an error message, which is wanted even if its other items are malformed."""
    name = None
    for item in (item for string in strings for item in str(string).split("|")):
        key, _, value = item.partition("=")
        name = value.strip() if key.strip().lower() == "name" else name
    return keywords.get("name") or name


def _spell_shapes(keywords: Mapping[str, Any], layer_class: type[Layer[Any]]) -> dict[str, Any]:
    """A sequence of integers is one shape, though the same numbers joined by commas would be several."""

    def spell(shape: Any) -> Any:
        if not isinstance(shape, list | tuple):
            return shape
        if all(isinstance(size, Integral) for size in shape):
            return ":".join(map(str, shape)) or "scalar"
        return [spell(one) for one in shape]

    declared = [field for props in layer_class.props_types() for field in fields(props).values()]
    shapes = {field.key for field in declared if field.type_name.startswith("shape")}
    return {key: spell(value) if key.lower() in shapes else value for key, value in keywords.items()}
