"""The `.keras` format: a zip archive whose weights are filed by class name and position."""

import io
import re
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from nnexport import limits
from nnexport.errors import FormatError
from nnexport.formats.keras.converters import by_owner, wrong_weights
from nnexport.formats.keras.hdf5 import Hdf5
from nnexport.formats.keras.network import Saved, Spec, major_version, parse_model
from nnexport.formats.keras.settings import SAVE_AGAIN, interpreting, parse_json
from nnexport.graph import Array

_MEMBERS = ("metadata.json", "config.json", "model.weights.h5")
_CHUNK = 2**20


@contextmanager
def open_archive(stream: io.BufferedReader) -> Iterator[Saved]:
    with ExitStack() as stack:
        try:
            metadata, config, weights = _unpack(stream, stack)
        except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, ValueError) as error:
            raise FormatError(f"is a damaged archive ({str(error)[:120]})", fix=SAVE_AGAIN) from None
        with interpreting():
            major = major_version(parse_json(metadata)["keras_version"])
        model = parse_model(parse_json(config), major)
        yield Saved(model, major, _Weights(stack.enter_context(closing(Hdf5(weights))), model, major).of)


def _unpack(stream: io.BufferedReader, stack: ExitStack) -> tuple[bytes, bytes, Any]:
    """No member's name ever becomes a path."""
    archive = stack.enter_context(zipfile.ZipFile(stream))
    if missing := [name for name in _MEMBERS if name not in archive.namelist()]:
        raise FormatError(f"is an archive without {missing[0]}", fix=SAVE_AGAIN)
    metadata, config, weights = members = [archive.getinfo(name) for name in _MEMBERS]
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise FormatError("is compressed by another method than deflate", fix=SAVE_AGAIN)
    limits.UNPACKED_BYTES.check(sum(member.file_size for member in members))
    limits.CONFIG_BYTES.check(metadata.file_size + config.file_size)
    texts = [stack.enter_context(archive.open(member)).read(member.file_size + 1) for member in (metadata, config)]
    packed = stack.enter_context(archive.open(weights))
    if weights.compress_type == zipfile.ZIP_DEFLATED:
        unpacked = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(packed, unpacked, _CHUNK)
        return texts[0], texts[1], unpacked
    while packed.read(_CHUNK):  # zipfile compares the checksum at the end
        pass
    stream.seek(weights.header_offset + 26)  # the lengths of the two fields that end the local header
    start = sum(struct.unpack("<HH", stream.read(4))) + stream.tell()
    return texts[0], texts[1], _Window(stream, start, weights.file_size)


class _Window(io.RawIOBase):
    """An uncompressed member, read in place. zipfile's own stream starts over for each backward seek."""

    def __init__(self, stream: io.BufferedReader, start: int, size: int) -> None:
        self._stream, self._start, self._size, self._position = stream, start, size, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._stream.seek(self._start + self._position)
        count = self._stream.readinto(memoryview(buffer)[: max(0, self._size - self._position)])
        self._position += count
        return count


class _Weights:
    def __init__(self, file: Hdf5, model: Spec, major: int) -> None:
        self._file, self._major = file, major
        self._folders: dict[Spec, str] = {}
        self._first_uses: dict[tuple[str, str], Spec] = {}  # by class and name
        self._arrays: dict[str, Array] = {}
        top = file.members("")
        self._slash = "\\" if any("\\" in name for name in top) else "/"  # Keras 2 on Windows
        old = "_layer_checkpoint_dependencies"
        self._container = old if any(name.startswith(old) for name in top) else "layers"
        self._locate(model, "")

    def _join(self, *parts: str) -> str:
        return self._slash.join(filter(None, parts))

    def _locate(self, model: Spec, folder: str) -> None:
        """A layer that several models share is stored once, where Keras first meets it."""
        assert model.network
        stems = [_stem(layer) for layer in model.network.layers]
        left, numbers = Counter(stems), Counter[str]()

        def path(stem: str, number: int) -> str:
            return self._join(folder, self._container, f"{stem}_{number}" if number else stem)

        for layer, stem in zip(model.network.layers, stems):
            left[stem] -= 1
            own, first = path(stem, numbers[stem]), self._first_uses.setdefault((stem, layer.name), layer)
            # Keras 3 leaves a gap in the numbers for a shared layer. Keras 2 does not, so its last number is missing.
            probe = own if self._major == 3 else path(stem, numbers[stem] + left[stem])
            if first is not layer and probe not in self._file and _alike(first, layer):
                self._folders.update((leaf, self._folders[same]) for leaf, same in zip(_leaves(layer), _leaves(first)))
                numbers[stem] += self._major == 3
                continue
            numbers[stem] += 1
            self._folders[layer] = self._join(own, "layer" * layer.distributed)
            if layer.network:
                self._locate(layer, self._folders[layer])

    def of(self, layer: Spec) -> dict[str, Array]:
        arrays = {}
        for owner, variables in by_owner(layer).items():
            group = f"{self._join(self._folders[layer], *owner.split('/'))}/vars"
            if owner and group not in self._file:  # older versions file the parts of attention as private
                group = f"{self._join(self._folders[layer], f'_{owner}')}/vars"
            if (count := len(self._file.members(group))) != len(variables):
                raise wrong_weights(count, variables)
            for index, variable in enumerate(variables):
                if (path := f"{group}/{index}") not in self._arrays:
                    self._arrays[path] = self._file.array(path)
                arrays[variable] = self._arrays[path]
        return arrays


def _stem(layer: Spec) -> str:
    """The class name in snake case, where a digit starts no new word: conv2d_transpose."""
    kind = "TimeDistributed" if layer.distributed else layer.kind.rpartition(">")[2]
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", kind).lower()


def _leaves(layer: Spec) -> list[Spec]:
    return [leaf for leaf, _ in layer.leaves()]


def _alike(first: Spec, second: Spec) -> bool:
    return [(leaf.kind, leaf.name) for leaf in _leaves(first)] == [(leaf.kind, leaf.name) for leaf in _leaves(second)]
