"""The .bin file: every weight's values in graph order, with no header, then perhaps some training state."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnexport.errors import FormatError, NotSupportedError, place
from nnexport.files import reading
from nnexport.formats.nntrainer.order import graph_order
from nnexport.formats.nntrainer.settings import Settings
from nnexport.graph import Array
from nnexport.layers import Layer, Weight
from nnexport.model import Model

_DTYPES: dict[str, np.dtype[Any]] = {"FP32": np.dtype("<f4"), "FP16": np.dtype("<f2")}
_MARKER = b"adam"
_COUNTERS = 8  # the epoch and the iteration, as uint32
_MOST_EPOCHS = 2**28  # the bits of any float32 above 1e-28 make a larger integer


class Slot(NamedTuple):
    layer: Layer[Any]
    weight: Weight
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return self.weight.size * self.dtype.itemsize


def slots(model: Model, settings: Settings) -> list[Slot]:
    model.stored_weights()  # refuses broken connections, which have no order
    weights, activations = (settings.model.model_tensor_type or "FP32-FP32").split("-")
    found = []
    for layer, weight in model.stored_weights(graph_order(model)):
        own = layer.node.weight_dtype or (weights if layer.node.packed else activations)
        name = {"weights": own, "activations": activations, "float32": "FP32"}[weight.stored_as]
        if name not in _DTYPES:
            with place(layer):
                raise NotSupportedError(f"its weights are stored as {name}", fix="save the model as FP32 or FP16")
        found.append(Slot(layer, weight, _DTYPES[name]))
    return found


def _tail_sizes(stored: list[Slot]) -> tuple[int, ...]:
    """Nothing, Adam's marker, the counters, both, or both around Adam's two moments for each trained value."""
    trained = sum(slot.weight.size for slot in stored if slot.weight.trained and slot.layer.node.trainable)
    return 0, len(_MARKER), _COUNTERS, len(_MARKER) + _COUNTERS, len(_MARKER) + 8 * trained + _COUNTERS


def read_weights(path: Path, stored: list[Slot]) -> Array:
    """Read each weight into an array of its own, which is freed once a pass replaces it, and return the tail."""
    size, tails = sum(slot.nbytes for slot in stored), _tail_sizes(stored)
    with reading(path), path.open("rb") as stream:
        found = path.stat().st_size
        mismatch = FormatError(
            f"has {found} bytes, but the model's weights take {size}",
            fix="check that the file belongs to this model and is complete",
        )
        if found - size not in tails:
            raise mismatch
        stream.seek(max(0, size - 12))
        end_of_weights = stream.read(min(size, 12))
        # Adam's moments are twice the size of the weights and matter only for saving, so they stay on disk.
        tail = np.memmap(path, np.uint8, "r", size) if found - size > tails[3] else np.frombuffer(stream.read(), "u1")
        if not _is_tail(end_of_weights, tail):
            raise mismatch
        stream.seek(0)
        for slot in stored:
            values = np.empty(slot.weight.shape, slot.dtype)
            if stream.readinto(values.reshape(-1).data) < slot.nbytes:
                raise mismatch
            slot.layer.weights[slot.weight.name] = values.astype(np.float32, copy=False)
    return tail


def _is_tail(end_of_weights: bytes, tail: Array) -> bool:
    """A model that is a few values too large or too small also leaves a tail of a valid size."""
    if len(tail) in (0, _COUNTERS):
        marker_read_as_weight = end_of_weights.endswith(_MARKER) or end_of_weights.startswith(_MARKER)
        return not marker_read_as_weight and int.from_bytes(tail[:4].tobytes(), "little") < _MOST_EPOCHS
    return tail[: len(_MARKER)].tobytes() == _MARKER


def weight_chunks(stored: list[Slot], tail: Array | None) -> Iterator[memoryview]:
    for slot in stored:
        with place(slot.layer), np.errstate(over="ignore"):
            values = slot.layer.weight(slot.weight)
            packed = np.ascontiguousarray(values, slot.dtype)
            if slot.dtype.itemsize == 2 and np.any(np.isinf(packed) & np.isfinite(values)):
                raise FormatError(f"the weight '{slot.weight.name}' is too large for FP16", fix="store it as FP32")
        yield packed.reshape(-1).view(np.uint8).data
    if tail is not None and len(tail) in _tail_sizes(stored):
        yield tail.data
