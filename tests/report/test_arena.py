import pytest

import nnexport
from nnexport import flatbuffer
from nnexport.report.arena import estimate_arena


def test_with_micro_installed_the_size_is_measured(scratch):
    runtime = pytest.importorskip("tflite_micro").runtime
    result = nnexport.export("digits.ini", target="micro")
    arena = result.report.to_dict()["file"]["arena"]
    runtime.Interpreter.from_bytes(result.data, arena_size=arena["bytes"]).invoke()
    assert arena["measured"] and arena["bytes"] < estimate_arena(flatbuffer.read(result.data)).bytes
