"""The corpus through `nnexport.export`, on Micro's interpreter and through Vela."""

import sys

import numpy as np
import pytest
import tflite

import nnexport
from nnexport import flatbuffer
from nnexport.errors import NotSupportedError, VerificationError
from tests.command import run
from tests.corpus import calibration_records
from tests.flatbuffer.samples import bare_run
from tests.ops.kernels import left_on_cpu

pytestmark = pytest.mark.filterwarnings("ignore::nnexport.ExportWarning")

RESNET = "resnet8_cifar10"
MODELS = ["ad_autoencoder", "mnist_cnn", "mobilenetv3_small_imagenet", RESNET, "streaming_wakeword", "vww_mobilenetv1"]
# In stored steps. The two round a rescaled sum differently, and a softmax turns one int16 step into about ten.
TOLERANCES = {"float32": 1e-3, "int8": 4, "int16": 32}


@pytest.fixture
def micro():
    return pytest.importorskip("tflite_micro").runtime


@pytest.fixture
def export(corpus, monkeypatch):
    """Exports as it would with neither Micro nor Vela installed, from too few records to be accurate."""

    def exported(name, scheme, count=8, **options):
        folder = corpus / "models" / name
        source = next(folder.glob("*.h5"), folder / "model_float.tflite")
        if scheme:
            data = {
                "data": calibration_records(folder, count),
                "eval_data": calibration_records(folder, count + 4)[count:],
            }
            options |= {"quantize": scheme, "force": True, **data}
        with monkeypatch.context() as patch:
            for package in ("tflite_micro", "ethosu"):
                patch.setitem(sys.modules, package, None)
            return nnexport.export(source, **options)

    return exported


def reference_run(data, stored):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], stored)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def check_on_micro(micro, result, folder):
    """Within the estimated arena, Micro computes what the reference kernels do."""
    data, arena = result.data, result.report.to_dict()["file"]["arena"]
    assert not arena["measured"]
    with pytest.raises(RuntimeError):
        micro.Interpreter.from_bytes(data, arena_size=int(arena["bytes"] / 1.25))
    interpreter = micro.Interpreter.from_bytes(data, arena_size=arena["bytes"])
    (port,) = flatbuffer.read(data).inputs
    for record in calibration_records(folder, 2)[:, None]:
        stored = port.quantization.quantize(record, port.dtype) if port.quantization else record
        interpreter.set_input(stored, 0)
        interpreter.invoke()
        expected = reference_run(data, stored).astype(float)
        assert np.ptp(expected) > 0
        np.testing.assert_allclose(interpreter.get_output(0), expected, atol=TOLERANCES[str(port.dtype)])


@pytest.mark.parametrize("scheme", [None, "int8", "int16"])
@pytest.mark.parametrize("name", MODELS)
def test_micro_agrees_with_the_reference_kernels(name, scheme, corpus, export, micro):
    result = export(name, scheme and f"{scheme} | effort=fast", target="micro")
    assert {op["dtype"] for op in result.report.to_dict()["file"]["ops"]} == {scheme or "float32"}
    check_on_micro(micro, result, corpus / "models" / name)


def test_a_mixed_model_runs_on_micro(corpus, export, micro):
    result = export(RESNET, "mixed | qerror_ratio=0.25", count=24, target="micro")
    report = result.report.to_dict()
    assert {op["dtype"] for op in report["file"]["ops"]} == {"int8", "int16"}
    assert report["accuracy"]["kernels"] == "reference"
    check_on_micro(micro, result, corpus / "models" / RESNET)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("scheme", ["int8", "int16"])
def test_vela_leaves_no_op_on_the_cpu(name, scheme, export, tmp_path):
    result = export(name, f"{scheme} | effort=fast", target="ethos-u")
    assert left_on_cpu(result.data, tmp_path) == []


def test_the_default_efforts_rewrites_suit_both_devices(corpus, export, micro, tmp_path):
    """MobileNetV3 is the model that balancing changes most."""
    name = "mobilenetv3_small_imagenet"
    check_on_micro(micro, export(name, "int8", target="micro"), corpus / "models" / name)
    assert left_on_cpu(export(name, "int8", target="ethos-u").data, tmp_path) == []


@pytest.mark.parametrize("name", MODELS)
def test_the_measured_arena_is_enough(name, export, micro, tmp_path):
    (path := tmp_path / "int8.tflite").write_bytes(data := export(name, "int8 | effort=fast", target="micro").data)
    arena = nnexport.export(path, target="micro", check=False).report.to_dict()["file"]["arena"]
    assert arena["measured"]
    micro.Interpreter.from_bytes(data, arena_size=arena["bytes"]).invoke()
    with pytest.raises(RuntimeError):
        micro.Interpreter.from_bytes(data, arena_size=int(arena["bytes"] * 0.9))


def versions(data):
    model = tflite.Model.GetRootAs(data)
    codes = map(model.OperatorCodes, range(model.OperatorCodesLength()))
    return {(tflite.opcode2name(code.BuiltinCode()), code.Version()) for code in codes}


def test_a_version_cap_is_met_by_a_rewrite_or_refused():
    model = nnexport.Model()
    model.add("input", input_shape="2:5:120")
    rng = np.random.default_rng(0)
    model.add("fully_connected", name="rows", unit=16).set_weights(rng.normal(0, 0.1, (120, 16)), rng.normal(size=16))
    options = {"quantize": "int8 | io=float32", "data": rng.normal(size=(60, 2, 5, 120))}
    free = nnexport.export(model, **options).data
    capped = nnexport.export(model, max_op_versions="FULLY_CONNECTED=4", **options).data
    assert ("FULLY_CONNECTED", 5) in versions(free)
    assert [version for code, version in versions(capped) if code == "FULLY_CONNECTED"] == [4]
    assert not nnexport.verify(free, max_op_versions={"FULLY_CONNECTED": 4}).passed
    record = np.float32(options["data"][:1])
    np.testing.assert_allclose(bare_run(capped, record), bare_run(free, record), atol=0.2)
    with pytest.raises(NotSupportedError, match=r"'rows'.*the highest allowed is 3; allow --max-op-version"):
        nnexport.export(model, max_op_versions="FULLY_CONNECTED=3", **options)
    with pytest.raises(VerificationError, match="allow --max-op-version 'FULLY_CONNECTED=12'"):
        nnexport.export(model, quantize="dynamic | granularity=channel", max_op_versions="FULLY_CONNECTED=5")


@pytest.mark.parametrize("target", ["micro", "ethos-u"])
def test_a_scheme_that_a_device_lacks_is_refused_with_one_that_it_has(scratch, target):
    with pytest.raises(NotSupportedError, match=r"'conv1'.*no correct uint8 kernel.*use -q int8, with io=uint8"):
        nnexport.export("digits.ini", quantize="uint8", data="digits.npz", target=target)
    result = nnexport.export("digits.ini", quantize="int8 | io=uint8", data="digits.npz", target=target)
    assert result.report.to_dict()["file"]["inputs"][0]["dtype"] == "uint8"


@pytest.mark.parametrize("name", MODELS)
def test_inspect_gives_the_versions_that_a_file_states(corpus, name):
    path = corpus / "models" / name / "model_float.tflite"
    shown = {(kind["code"], kind["version"]) for kind in run(f"inspect {path} --json").json["file"]["operators"]}
    assert shown and shown <= versions(path.read_bytes())
