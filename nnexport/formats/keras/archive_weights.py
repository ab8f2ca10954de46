"""Finds the weights within a `.keras` file, which files them by class name and position."""

import re
from collections import Counter
from collections.abc import Container

from nnexport.errors import FormatError
from nnexport.formats.keras.converters import by_owner, variables_of, wrong_weights
from nnexport.formats.keras.hdf5 import Hdf5
from nnexport.formats.keras.network import Spec
from nnexport.formats.keras.settings import interpreting
from nnexport.formats.keras.tfmot_archive import named_variables
from nnexport.formats.keras.tfmot_weights import is_tfmot
from nnexport.graph import Array


class ArchiveWeights:
    def __init__(self, file: Hdf5, model: Spec, release: str) -> None:
        self._file = file
        self._counts_twice = release.startswith(("2.11.", "2.12.", "2.13."))  # each layer that has weights
        self._leaves_gaps = self._counts_twice or release.startswith("3")  # in the numbers, for a shared layer
        self._folders: dict[Spec, str] = {}
        self._first_uses: dict[tuple[str, str], Spec] = {}  # by class and name
        self._arrays: dict[str, Array] = {}
        top = file.members("")
        self._slash = "\\" if any("\\" in name for name in top) else "/"  # Keras 2 on Windows
        old = "_layer_checkpoint_dependencies"
        self._container = old if any(name.startswith(old) for name in top) else "layers"
        with interpreting():
            self._locate(model, "")

    def _join(self, *parts: str) -> str:
        return self._slash.join(filter(None, parts))

    def _locate(self, model: Spec, folder: str) -> None:
        """A layer that several models share is stored once, where Keras first meets it."""
        assert model.network
        stems = [_stem(layer) for layer in model.network.layers]
        left, numbers, taken_as_shared = Counter(stems), Counter[str](), set[str]()

        def path(stem: str, number: int) -> str:
            return self._join(folder, self._container, f"{stem}_{number}" if number else stem)

        for layer, stem in zip(model.network.layers, stems):
            left[stem] -= 1
            own, first = path(stem, numbers[stem]), self._first_uses.setdefault((stem, layer.name), layer)
            step = 2 if self._counts_twice and any(map(variables_of, _leaves(layer))) else 1
            if first is not layer and _alike(first, layer):
                # Without gaps, all that shows of a shared layer is that the last number is missing.
                if (own if self._leaves_gaps else path(stem, numbers[stem] + left[stem])) not in self._file:
                    folders = zip(_leaves(layer), _leaves(first))
                    self._folders.update((leaf, self._folders[same]) for leaf, same in folders)
                    numbers[stem] += step * self._leaves_gaps
                    taken_as_shared.add(stem)
                    continue
                if stem in taken_as_shared and not self._leaves_gaps:
                    raise FormatError(
                        f"does not say which layers of '{model.name}' are shared", fix="give all layers unique names"
                    )
            numbers[stem] += step
            self._folders[layer] = self._join(own, "layer" * layer.distributed)
            if layer.network:
                self._locate(layer, self._folders[layer])

    def of(self, layer: Spec) -> dict[str, Array]:
        folder = self._folders[layer]
        if not is_tfmot(layer):
            return self._stored(layer, folder)
        group = f"{folder}/vars"
        stored = [self._file.array(f"{group}/{index}") for index in range(len(self._file.members(group)))]
        own = named_variables(layer, stored)
        return self._stored(layer, self._join(folder, "layer"), taken=own) | own

    def _stored(self, layer: Spec, folder: str, taken: Container[str] = ()) -> dict[str, Array]:
        """A layer lacks the variables that its wrapper has `taken`, once it has been called."""
        arrays = {}
        for owner, variables in by_owner(layer).items():
            group = f"{self._join(folder, *owner.split('/'))}/vars"
            if owner and group not in self._file:  # older versions file the parts of attention as private
                group = f"{self._join(folder, f'_{owner}')}/vars"
            if (count := len(self._file.members(group))) != len(variables):
                variables = [variable for variable in variables if variable not in taken]
            if count != len(variables):
                raise wrong_weights(count, variables)
            for index, variable in enumerate(variables):
                if (path := f"{group}/{index}") not in self._arrays:
                    self._arrays[path] = self._file.array(path)
                arrays[variable] = self._arrays[path]
        return arrays


def _stem(layer: Spec) -> str:
    """The class name in snake case, where a digit starts no new word: conv2d_transpose."""
    kind = "TimeDistributed" if layer.distributed else layer.kind.rpartition(">")[2]
    kind = kind.replace("GroupQuery", "GroupedQuery")  # earlier releases save it under the name of an alias
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", kind).lower()


def _leaves(layer: Spec) -> list[Spec]:
    return [leaf for leaf, _ in layer.leaves()]


def _alike(first: Spec, second: Spec) -> bool:
    return [(leaf.kind, leaf.name) for leaf in _leaves(first)] == [(leaf.kind, leaf.name) for leaf in _leaves(second)]
