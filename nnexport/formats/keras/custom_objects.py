"""Loads a model file with Keras itself, after the user's own module. This is the only way that a file's code runs."""

import importlib.util
import os
import sys
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from nnexport.errors import FormatError, NotSupportedError, UsageError, place
from nnexport.files import reading
from nnexport.formats.keras.hdf5 import Hdf5
from nnexport.formats.keras.refusals import gist
from nnexport.formats.keras.settings import parse_json
from nnexport.formats.keras.tfmot_weights import CLUSTERING, QUANTIZING


def load_with_keras(path: Path, custom_objects: Any, wrappers: Collection[str] = ()) -> Any:
    """`custom_objects` is the path of a Python file, or a dictionary as Keras takes it.

    `wrappers` are the classes of tensorflow-model-optimization that the file holds.
    """
    names = custom_objects if isinstance(custom_objects, dict) else vars(_imported(Path(custom_objects)))
    keras = _keras(path)
    own = {name: value for name, value in names.items() if not name.startswith("__")}
    with place(path), ExitStack() as stack, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        stack.enter_context(_names_for_lambdas(keras, own))
        if wrappers:
            stack.enter_context(_tfmot_classes())
        stack.enter_context(keras.utils.custom_object_scope(own))
        try:
            return keras.models.load_model(str(path), custom_objects=own, compile=False, safe_mode=False)
        except Exception as error:
            fix = "define each of its classes and functions, and import what its Lambdas use, in that module"
            if set(wrappers) & set(QUANTIZING) and zipfile.is_zipfile(path):
                fix = "Keras cannot load quantizing wrappers from .keras, so save as .h5, or export the live model"
            raise FormatError(f"Keras cannot load it ({gist(error)})", fix=fix) from error


@contextmanager
def _tfmot_classes() -> Iterator[None]:
    if not importlib.util.find_spec("tensorflow_model_optimization"):
        raise NotSupportedError("has wrappers that Keras cannot load", fix="install tensorflow-model-optimization")
    with patch.dict(os.environ):  # importing it would switch later imports of Keras to the legacy one
        tfmot = import_module("tensorflow_model_optimization")
    wrappers = import_module(f"{tfmot.__name__}.python.core.clustering.keras.cluster_wrapper")
    classes = {name: getattr(wrappers, name) for name in CLUSTERING}  # its own scope lacks two of them
    with tfmot.quantization.keras.quantize_scope(classes), tfmot.sparsity.keras.prune_scope():
        yield


def _names_for_lambdas(keras: ModuleType, names: dict[str, Any]) -> Any:
    """Keras would look the global names within a Lambda up in one of its own modules."""
    home = "python_utils" if hasattr(keras, "ops") else "generic_utils"
    loader = import_module(f"{keras.__name__}.src.utils.{home}")
    load = loader.func_load
    return patch.object(
        loader, "func_load", lambda *args, globs=None, **rest: load(*args, globs={**(globs or {}), **names}, **rest)
    )


def _imported(path: Path) -> ModuleType:
    """As when Python runs it, its neighbours can be imported; but its name is not `__main__`."""
    with reading(path):
        path.stat()
    spec = importlib.util.spec_from_file_location(f"custom_objects_{path.stem}", path)
    if not spec or not spec.loader:
        raise UsageError(f"{path}: --custom-objects needs a Python file", fix="give one that ends in .py")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    with place(path), patch.object(sys, "path", [str(path.resolve().parent), *sys.path]):
        try:
            spec.loader.exec_module(module)
        except (Exception, SystemExit) as error:
            fix = 'keep all but definitions under `if __name__ == "__main__":`'
            raise UsageError(f"cannot be imported ({gist(error)})", fix=fix) from error
    return module


def _release(path: Path) -> str:
    if path.is_dir() or zipfile.is_zipfile(path):
        folder = path if path.is_dir() else zipfile.Path(path)
        return str(parse_json((folder / "metadata.json").read_bytes())["keras_version"])
    with closing(Hdf5(path)) as file:
        return "".join(file.texts("", "keras_version") or file.texts("model_weights", "keras_version") or "")


def _keras(path: Path) -> ModuleType:
    """The one that saved the file. Keras 3 also opens most files of Keras 2."""
    for name in ("tf_keras", "keras") if _release(path).startswith("2") else ("keras",):
        if importlib.util.find_spec(name):
            return import_module(name)
    raise NotSupportedError("--custom-objects needs Keras", fix="install the one that saved the model")
