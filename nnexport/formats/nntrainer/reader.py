"""Reads an INI model, its backbones and its weights."""

import os
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from nnexport import limits
from nnexport.errors import FormatError, PropertyError, UsageError, listing, place, warn
from nnexport.files import PathLike, read_text, reading
from nnexport.formats.nntrainer import weights as bin_file
from nnexport.formats.nntrainer.backbone import TFLiteBackbone
from nnexport.formats.nntrainer.order import graph_order
from nnexport.formats.nntrainer.settings import SPECIAL_SECTIONS, NameProps, Settings, as_strings, read_settings
from nnexport.formats.nntrainer.syntax import Sections, parse_sections
from nnexport.layers import Connection, Layer, layer_type
from nnexport.model import Model
from nnexport.properties import load_properties

_OBSOLETE_TYPES = {"output": "multiout"}


def load_ini(path: Path, weights: PathLike | None = None, random_weights: bool = False) -> Model:
    if weights is not None and random_weights:
        raise UsageError("-w and --random-weights contradict each other", fix="give one of them")
    model = Model()
    with place(path):
        sections = parse_sections(read_text(path))
        if "model" not in sections:
            raise FormatError("has no [Model] section", fix="add one, or name this file as another's backbone")
        settings = read_settings(sections, path.parent)
        model.source_files, model.source_batch = [path], settings.model.batch_size
        _Reader(model, path).add_layers(sections, settings)
        has_weights = bool(model.stored_weights())
        _order_inputs(model, settings)
        found = Path(weights) if weights is not None else None
        if has_weights and not found:
            found = _find_weights(model, path, settings, random_weights)
        stored = bin_file.slots(model, settings) if found else []
    if found:
        settings = settings._replace(tail=bin_file.read_weights(found, stored))
        model.source_files.append(found)
    elif random_weights:
        model.randomize_weights()
    model.format_data["nntrainer"] = settings
    return model


class _Reader:
    def __init__(self, model: Model, path: Path) -> None:
        self.model = model
        self.folder = path.parent  # every relative path starts here, those in backbones too
        self.open_files = [path]
        self.true_names: dict[str, str] = {}  # by section, where they differ

    def add_layers(self, sections: Sections, settings: Settings) -> None:
        layers: dict[str, Layer[Any]] = {}
        for layer in self._layers(sections):
            if layers.setdefault(layer.name, layer) is not layer:
                raise FormatError(f"two layers are called '{layer.name}'", fix="rename one of them")
            limits.LAYERS.check(len(layers))
        if not layers:
            raise FormatError("has no layers", fix="add a section for each")
        for layer in layers.values():
            node = layer.node
            layer.node = node._replace(
                name=self._name(layer.name),
                input_layers=self._renamed(node.input_layers),
                shared_from=node.shared_from and self._name(node.shared_from),
            )
            self.model.append(layer)
        self._set_ends(settings)

    def _set_ends(self, settings: Settings) -> None:
        props = settings.model
        with place("[Model]"):
            if props.input_layers:
                self.model.set_inputs(dict.fromkeys(c.layer for c in self._renamed(props.input_layers)))
            outputs = self._renamed(props.output_layers)
            names = props.output_names or [c.layer if c.output == 0 else str(c) for c in outputs]
            if not len(outputs) == len(names) == len(set(names)):
                raise PropertyError("output_names does not match output_layers", fix="give each output its own name")
            if outputs:
                self.model.set_outputs(dict(zip(names, outputs)))

    def _name(self, section: str) -> str:
        return self.true_names.get(section, section)

    def _renamed(self, connections: tuple[Connection, ...]) -> tuple[Connection, ...]:
        return tuple(Connection(self._name(layer), output) for layer, output in connections)

    def _layers(self, sections: Sections) -> Iterator[Layer[Any]]:
        layers = {name: keys for name, keys in sections.items() if name not in SPECIAL_SECTIONS}
        limits.LAYERS.check(len(layers))
        for name, keys in layers.items():
            if keys.get("backbone", "").lower().endswith(".ini"):
                yield from self._pasted(name, keys)
            else:
                yield self._layer(name, dict(keys))

    def _pasted(self, name: str, keys: Mapping[str, str]) -> Iterator[Layer[Any]]:
        """The layers of an INI backbone keep their own names, and of its keys only `trainable` counts."""
        path = self.folder / keys["backbone"]
        with place(f"backbone '{name}'"), reading(path):
            if any(path.samefile(other) for other in self.open_files):
                raise FormatError("is its own backbone", fix="break the cycle of backbones")
            limits.NESTING.check(len(self.open_files))
            self.open_files.append(path)
            self.model.source_files.append(path)
            layers = self._layers(parse_sections(read_text(path)))
            first = next(layers, None)
            if first is None:
                raise FormatError("has no layers", fix="remove the backbone")
            stated = as_strings({key: keys[key] for key in keys if key not in ("backbone", "trainable")})
            if load_properties(stated, first.node) != (first.node, []):
                warn(f"backbone '{name}': as in NNTrainer, {listing(stated)} has no effect; set it in {path.name}")
            for layer in chain([first], layers):
                layer.node = load_properties(f"trainable={keys.get('trainable', 'true')}", layer.node)[0]
                yield layer
            self.open_files.pop()

    def _layer(self, name: str, keys: dict[str, str]) -> Layer[Any]:
        with place(f"layer '{name}'"):
            type_name, *more = keys.pop("type", "").split("|")
            type_name = type_name.strip().lower()
            file = keys.pop("backbone", None) or (type_name == "backbone_tflite" and keys.pop("model_path", None))
            if not type_name and not file:
                raise PropertyError("the key 'type' is missing", fix="give every layer a type or a backbone")
            if file and not file.lower().endswith(".tflite"):
                raise FormatError(f"the backbone '{file}' is of an unknown kind", fix="name a .ini or .tflite file")
            layer_class = TFLiteBackbone if file else layer_type(_OBSOLETE_TYPES.get(type_name, type_name))
        with place(f"layer '{name}' ({layer_class.type_name})"):
            names, strings = load_properties([*filter(str.strip, more), *as_strings(keys), f"name={name}"], NameProps)
            layer = layer_class.from_strings(strings)
            if file and isinstance(layer, TFLiteBackbone):
                layer.read(self.folder / file)
                self.model.source_files.append(self.folder / file)
        if names.source_name:
            self.true_names[layer.name] = names.source_name
        return layer


def _order_inputs(model: Model, settings: Settings) -> None:
    if not settings.model.input_layers and len(model.inputs) > 1:
        model.set_inputs(layer.name for layer in graph_order(model) if not layer.node.input_layers)


def _find_weights(model: Model, path: Path, settings: Settings, random_weights: bool) -> Path | None:
    beside = path.with_suffix(".bin")
    named = path.parent / settings.paths.save_path if settings.paths.save_path else beside
    found = next((file for file in (named, beside) if os.path.isfile(file)), None)  # noqa: PTH113 (it never raises)
    if found and random_weights:
        warn(f"{path}: using random weights rather than those in {found}")
        return None
    if found and found != named:
        warn(f"{path}: its save_path {named} does not exist, so the weights come from {found}")
    if not found:
        model.no_weights_reason = f"no weights were found at {' or '.join(dict.fromkeys(map(str, (named, beside))))}"
    return found
