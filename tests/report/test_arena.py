import json

import numpy as np
import pytest

import nnexport
from nnexport import flatbuffer
from nnexport.pipeline import targeting
from nnexport.report.arena import estimate_arena

MODELS = "ad_autoencoder mnist_cnn mobilenetv3_small_imagenet resnet8_cifar10 streaming_wakeword vww_mobilenetv1"


@pytest.fixture
def allocates():
    runtime = pytest.importorskip("tflite_micro").runtime

    def attempt(data, arena):
        try:
            runtime.Interpreter.from_bytes(data, arena_size=arena)
        except RuntimeError:
            return False
        return True

    return attempt


@pytest.fixture
def without_micro(monkeypatch):
    monkeypatch.setattr(targeting, "micro_arena_bytes", lambda data: None)


@pytest.mark.filterwarnings("ignore::nnexport.ExportWarning")
@pytest.mark.parametrize("scheme", [None, "int8 | effort=fast"])
@pytest.mark.parametrize("name", MODELS.split())
def test_the_estimate_is_enough_and_at_most_a_quarter_too_much(name, scheme, corpus, allocates, without_micro):
    folder = corpus / "models" / name
    meta = json.loads((folder / "meta.json").read_text())
    data = np.load(folder / "calib.npz")["x"][:5] * np.float32(meta["scale"]) + np.float32(meta["offset"])
    options = {"quantize": scheme, "data": data, "force": True, "runtime": "xnnpack"} if scheme else {}
    result = nnexport.export(folder / "model_float.tflite", target="micro", check=False, **options)
    arena = result.report.to_dict()["file"]["arena"]
    assert not arena["measured"]
    assert allocates(result.data, arena["bytes"])
    assert not allocates(result.data, int(arena["bytes"] / 1.25))


def test_with_micro_installed_the_size_is_measured(scratch, allocates):
    result = nnexport.export("digits.ini", target="micro")
    arena = result.report.to_dict()["file"]["arena"]
    assert arena["measured"] and allocates(result.data, arena["bytes"])
    assert arena["bytes"] < estimate_arena(flatbuffer.read(result.data)).bytes
