"""A SavedModel folder, by way of TensorFlow's converter."""

import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nnexport.errors import Error, NotSupportedError, place
from nnexport.formats.tflite import load_tflite
from nnexport.graph import Graph

# It runs in a process of its own, which keeps TensorFlow's log, its memory and its aborts out of this one.
_CONVERSION = """
import pathlib, sys
import tensorflow as tf
try:
    converter = tf.lite.TFLiteConverter.from_saved_model(sys.argv[1], signature_keys=["serving_default"])
    pathlib.Path("model.tflite").write_bytes(converter.convert())
except Exception as error:
    pathlib.Path("error.txt").write_text(str(error), encoding="utf-8")
"""


def load_saved_model(folder: Path, input_shape: Any = None) -> Graph:
    """The ops of its `serving_default` signature."""
    with place(folder), tempfile.TemporaryDirectory() as scratch:
        converted = _convert(folder, Path(scratch))
        try:
            return load_tflite(converted, input_shape)
        except Error as error:
            error.places.remove(str(converted))  # the user never sees that file
            raise


def _convert(folder: Path, scratch: Path) -> Path:
    if find_spec("tensorflow") is None:
        raise NotSupportedError("a SavedModel needs TensorFlow", fix="install nnexport[tensorflow]")
    command = [sys.executable, "-c", _CONVERSION, str(folder.resolve())]
    status = subprocess.run(command, cwd=scratch, capture_output=True, check=False).returncode
    converted = scratch / "model.tflite"
    if status or not converted.exists():
        cause = f"exit status {status}" if status else _gist((scratch / "error.txt").read_text(encoding="utf-8"))
        raise NotSupportedError(
            f"TensorFlow's converter failed ({cause})", fix="give the .keras file, or use only ops that TFLite has"
        )
    return converted


def _gist(message: str) -> str:
    """The converter puts the cause behind the whole call stack of the op at fault."""
    causes = re.findall(r"error: (?!loc\()(.+)|\)\): ('.+)", message)
    return ("".join(causes[0]) if causes else message.strip())[:200]
