"""The `.h5` format. Each top-level layer has one list of weights, the trainable ones first, even if it is a model."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from nnexport.errors import FormatError, NotSupportedError
from nnexport.formats.keras.converters import converter_of, variables_of, wrong_weights
from nnexport.formats.keras.hdf5 import Hdf5
from nnexport.formats.keras.heaps import has_endless_heap
from nnexport.formats.keras.network import Saved, Spec, parse_release
from nnexport.formats.keras.parsing import parse_model
from nnexport.formats.keras.settings import SAVE_AGAIN, parse_json
from nnexport.formats.keras.tfmot_weights import is_tfmot, own_role
from nnexport.graph import Array

_STATISTICS = (
    "moving_",
    "renorm_",
    "mean",
    "variance",
    "count",
    "vector_u",
)  # how the weights start that are never trainable
_PARTS = ("query", "key", "value", "output", "forward", "backward")  # of attention and Bidirectional


@contextmanager
def open_legacy(path: Path) -> Iterator[Saved]:
    with closing(Hdf5(path)) as file:
        if has_endless_heap(path):
            raise FormatError("is damaged where it keeps its texts", fix=SAVE_AGAIN)
        config, version = file.texts("", "model_config"), file.texts("", "keras_version")
        if not config:
            raise FormatError("holds no model, at most its weights", fix="use model.save rather than save_weights")
        if file.texts("", "backend") == ["theano"]:
            raise NotSupportedError("is from Theano, whose kernels are mirrored", fix="save it with TensorFlow")
        release = "".join(version or file.texts("model_weights", "keras_version") or "unknown")
        model = parse_model(parse_json(config[0]), parse_release(release)[0])
        if re.fullmatch(r"2\.[0-3]\.\d+", release):  # TensorFlow's own copy of these releases ends in -tf
            _refuse_bilinear(model, release)
        yield Saved(model, parse_release(release), _Weights(file, model).of)


def _refuse_bilinear(model: Spec, release: str) -> None:
    for layer, _ in model.leaves():
        if layer.config.get("interpolation") == "bilinear":
            raise NotSupportedError(
                f"{layer}: Keras {release} interpolates half a pixel away from where later releases do",
                fix="check the model's accuracy in a current Keras, and save it from there",
            )


class _Weights:
    def __init__(self, file: Hdf5, model: Spec) -> None:
        assert model.network
        self._file = file
        self._tops = {leaf: top for top in model.network.layers for leaf, _ in top.leaves()}
        self._names: dict[Spec, dict[Spec, list[str]]] = {}  # by top-level layer, then by leaf

    def of(self, layer: Spec) -> dict[str, Array]:
        top, variables = self._tops[layer], _variables(layer)
        if top not in self._names:
            self._names[top] = _share_out(top, self._listed(f"model_weights/{top.name}"))
        names = stored_names(layer, self._names[top][layer])
        arrays = {variable: self._file.array(f"model_weights/{top.name}/{name}") for variable, name in names.items()}
        if rank := layer.config.get("lora_rank"):
            base, left, right = variables[0], *variables[-2:]
            update = (arrays.pop(left) * ((layer.config.get("lora_alpha") or rank) / rank)) @ arrays.pop(right)
            arrays[base] += update.reshape(arrays[base].shape)
        return arrays

    def _listed(self, group: str) -> list[str]:
        """A long list is split over numbered attributes."""
        names = self._file.texts(group, "weight_names")
        if names is None:
            names = []
            for index in count():
                if not (part := self._file.texts(group, f"weight_names{index}")):
                    break
                names += part
        return names


def stored_names(layer: Spec, stored: list[str]) -> dict[str, str]:
    """Which of the layer's `stored` weights each variable is."""
    variables, own = _variables(layer), {}
    if is_tfmot(layer):
        own = {f"{role}:{number}": name for number, name in enumerate(stored) if (role := own_role(name))}
        stored = _in_order_of(variables, [name for name in stored if not own_role(name)])
    if len(stored) != len(variables):
        raise wrong_weights(len(stored), variables)
    in_order = sorted(variables, key=_frozen_parts(layer).__contains__)
    if layer.kind == "Bidirectional":  # Keras 2 does not note that a direction is frozen, but the names show it
        forward = [name for name in stored if name.split(f"{layer.name}/", 1)[-1].startswith("forward_")]
        if len(forward) == sum(name.startswith("forward_") for name in variables):
            stored = sorted(stored, key=lambda name: name not in forward)  # a backward layer may keep the user's name
            in_order.sort(key=lambda name: name.startswith("backward_"))
    return (_by_name(layer, variables, stored) or _by_position(in_order, stored)) | own


def _frozen_parts(layer: Spec) -> list[str]:
    """The variables that come last in a layer that is frozen only in part."""
    if layer.kind not in ("RNN", "Bidirectional") or layer.is_custom or not layer.trainable:
        return []
    from nnexport.formats.keras.converters.recurrent import frozen_variables

    return frozen_variables(layer.config)


def _in_order_of(variables: list[str], stored: list[str]) -> list[str]:
    """A wrapper lists the kernels of stacked cells after all their biases, but keeps the order of each kind."""
    roles = list(map(_role, variables))
    if sorted(roles) != sorted(map(_role, stored)):
        return stored
    kinds = {role: iter([name for name in stored if _role(name) == role]) for role in roles}
    return [next(kinds[role]) for role in roles]


def _variables(layer: Spec) -> list[str]:
    """Only this format keeps a LoRA adapter apart from the weight that it adapts, and lists a variable only once."""
    names = [name for name in variables_of(layer) if not name.endswith("_alias")]
    return [*names, f"lora_{names[0]}_a", f"lora_{names[0]}_b"] if names and layer.config.get("lora_rank") else names


def _role(name: str) -> str:
    return name.rpartition("/")[2].partition(":")[0]


class _Slot(NamedTuple):
    layer: Spec
    frozen: bool


def _is_frozen(layer: Spec, variable: str, index: int) -> bool:
    is_adapted = not index and bool(layer.config.get("lora_rank"))
    return variable.startswith(_STATISTICS) or is_adapted or variable in _frozen_parts(layer)


def _share_out(top: Spec, stored: list[str]) -> dict[Spec, list[str]]:
    """The stored names of each leaf. They mostly hold its name, which is surer than a position that freezing moves."""
    if top.network is None:
        return {top: stored}
    leaves = dict(top.leaves())
    if any(map(is_tfmot, leaves)) and any(map(own_role, stored)):
        shares = _share_out(top, [name for name in stored if not own_role(name)])
        for name in filter(own_role, stored):
            if not (owners := [leaf for leaf in leaves if leaf.name in name.split("/")]):
                raise FormatError(f"does not say which layer of '{top.name}' has '{name}'", fix="export the live model")
            shares[owners[0]].append(name)
        return shares
    variables = {leaf: _variables(leaf) for leaf in leaves}
    by_name: dict[str | None, list[str]] = {leaf.name: [] for leaf in leaves if variables[leaf]}
    for name in stored:
        by_name.setdefault(next((part for part in name.split("/") if part in by_name), None), []).append(name)
    shares = {leaf: by_name[leaf.name] if variables[leaf] else [] for leaf in leaves}
    if None not in by_name and all(len(shares[leaf]) == len(variables[leaf]) for leaf in leaves):
        return shares

    slots = [
        _Slot(leaf, not trainable or _is_frozen(leaf, name, index))
        for leaf, trainable in leaves.items()
        for index, name in enumerate(variables[leaf])
    ]
    if len(slots) != len(stored):
        for leaf in leaves:
            if leaf.kind != "InputLayer":
                converter_of(leaf)  # a custom layer is the likeliest cause
        raise FormatError(f"'{top.name}' has {len(stored)} weights where its layers need {len(slots)}", fix=SAVE_AGAIN)
    shares = {leaf: [] for leaf in leaves}
    for slot, name in zip(sorted(slots, key=lambda slot: slot.frozen), stored):
        shares[slot.layer].append(name)
    return shares


def _by_name(layer: Spec, variables: list[str], stored: list[str]) -> dict[str, str] | None:
    """None unless the names settle it."""
    found = {}
    for variable in variables:
        fitting = [name for name in stored if _role(variable) in (_role(name), _role(name).removeprefix("depthwise_"))]
        if (part := variable.removeprefix("layer/").partition("_")[0]) in _PARTS:
            inner = {name: name.split(f"{layer.name}/", 1)[-1].replace("/", "_").split("_") for name in fitting}
            fitting = [name for name in fitting if part in inner[name]]
        if len(fitting) != 1:
            return None
        found[variable] = fitting[0]
    return found if len(set(found.values())) == len(stored) else None


def _by_position(variables: list[str], stored: list[str]) -> dict[str, str]:
    roles = {_role(variable) for variable in variables}
    for variable, name in zip(variables, stored):
        if _role(name) in roles - {_role(variable)}:
            raise FormatError(f"has '{name}' in the place of its {variable}", fix="save the model as .keras")
    return dict(zip(variables, stored))
