"""Keras 2 and 3 models: `.h5` and `.keras` files, read with h5py alone, and live objects."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nnexport.errors import NotSupportedError, place
from nnexport.files import reading
from nnexport.formats.keras.network import Saved
from nnexport.formats.keras.tfmot_weights import is_tfmot
from nnexport.formats.keras.translation import translate
from nnexport.model import Model


def load_keras(source: Any, input_shape: Any = None, outputs: Sequence[str] = (), custom_objects: Any = None) -> Model:
    """`source` is a `Path` or a live model. With `custom_objects`, Keras itself loads the file."""
    if not isinstance(source, Path):
        return _load_live(
            source, f"Keras model '{getattr(source, 'name', type(source).__name__)}'", input_shape, outputs
        )
    if custom_objects is None:
        with reading(source), _opened(source) as saved:
            model = translate(saved, input_shape, outputs)
    else:
        from nnexport.formats.keras.custom_objects import load_with_keras

        wrappers: set[str] = set()
        with reading(source), suppress(NotSupportedError), _opened(source) as saved:  # damage gets the usual message
            wrappers = {layer.kind for layer, _ in saved.model.leaves() if is_tfmot(layer)}
        model = _load_live(load_with_keras(source, custom_objects, wrappers), source, input_shape, outputs)
        model.source_files += [] if isinstance(custom_objects, dict) else [Path(custom_objects)]
    model.source_files += [source, *source.glob("*")] if source.is_dir() else [source]
    return model


def _load_live(live: Any, where: object, input_shape: Any, outputs: Sequence[str]) -> Model:
    from nnexport.formats.keras.live import read_live

    with place(where):
        model = read_live(live, input_shape, outputs)
    model.format_data["keras"] = live  # to compare the export with
    return model


@contextmanager
def _opened(path: Path) -> Iterator[Saved]:
    """Goes by the content, since Keras before 2.12 wrote HDF5 under either suffix."""
    if path.is_dir():
        from nnexport.formats.keras.archive import open_folder

        with open_folder(path) as saved:
            yield saved
        return
    with path.open("rb") as stream:
        if stream.read(2) == b"PK":
            from nnexport.formats.keras.archive import open_archive

            opened = open_archive(stream)
        else:
            from nnexport.formats.keras.legacy import open_legacy

            opened = open_legacy(path)
        with opened as saved:
            yield saved
