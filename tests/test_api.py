import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import nnexport
from nnexport import errors
from nnexport.plain import as_plain
from tests.command import ROOT

pytestmark = pytest.mark.usefixtures("scratch")
FAST = "int8 | effort=fast"


def classify(data, images):
    """On LiteRT directly, through the signature."""
    runner = Interpreter(model_content=data).get_signature_runner()
    scale, zero_point = runner.get_input_details()["image"]["quantization"]
    if scale:
        images = (np.round(images / scale) + zero_point).astype(np.int8)
    return np.array([runner(image=image[None])["scores"].argmax() for image in images])


def modules_after(code):
    script = f"import sys\n{code}\nimport json; print(json.dumps(list(sys.modules)), file=sys.stderr)"
    return set(json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr))


def test_every_public_name_resolves_and_is_documented():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    for name in nnexport.__all__:
        assert getattr(nnexport, name).__name__ == name
        assert name in page and name in dir(nnexport)
    assert not hasattr(nnexport, "exprot")
    assert f'version = "{nnexport.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_import_and_help_load_no_numpy():
    assert "numpy" not in modules_after("from nnexport.cli import main; main(['export', '--help'])")


def test_a_plain_export_loads_only_what_it_uses():
    loaded = modules_after("from nnexport.cli import main; assert main(['export', 'digits.ini']) == 0")
    idle = {"jinja2", "graphviz", "tqdm", "PIL", "h5py", "tensorflow"}
    assert loaded & (idle | {f"nnexport.{part}" for part in ("quantization", "solvers", "evaluation")}) == set()


@pytest.mark.parametrize(("model", "data"), [("digits.ini", "digits.npz"), ("digits.keras", "digits_nhwc.npz")])
def test_the_example_classifies_its_data_in_float_and_int8(model, data, capfd):
    records = np.load(data)
    exact = classify(nnexport.export(model).data, records["x"])
    rounded = classify(nnexport.export(model, quantize="int8", data=records["x"]).data, records["x"])
    assert np.mean(exact == records["y"]) > 0.95
    assert np.mean(exact == rounded) > 0.99
    assert capfd.readouterr() == ("", "")


def test_both_forms_of_the_example_are_one_network():
    nhwc = nnexport.export("digits.ini", layout="nhwc")
    images = np.load("digits_nhwc.npz")["x"]
    assert np.array_equal(classify(nhwc.data, images), classify(nnexport.export("digits.keras").data, images))


def test_the_result_holds_the_written_bytes_and_none_writes_nothing(scratch):
    before = set(scratch.iterdir())
    result = nnexport.export(nnexport.load("digits.ini"), None)
    assert set(scratch.iterdir()) == before
    nnexport.export("digits.ini", scratch / "out.tflite")
    assert result.data == bytes(result) == (scratch / "out.tflite").read_bytes()


def test_a_loaded_graph_is_left_as_it_was():
    nnexport.export("digits.ini", "float.tflite")
    graph = nnexport.load("float.tflite")
    before = [(node.op, list(node.inputs)) for node in graph.nodes]
    nnexport.export(graph, quantize=FAST, data="digits.npz")
    assert [(node.op, node.inputs) for node in graph.nodes] == before
    with pytest.raises(nnexport.Error, match="shapes were fixed"):
        nnexport.export(graph, batch=2)


def test_a_one_shot_iterable_and_any_executor_give_the_same_file():
    images = np.load("digits.npz")["x"]
    expected = nnexport.export("digits.ini", quantize=FAST, data=images).data
    with ThreadPoolExecutor(3) as pool:
        assert nnexport.export("digits.ini", quantize=FAST, data=iter(images[::-1]), executor=pool).data == expected


def test_verify_and_the_evaluator_take_every_form_of_a_model():
    result = nnexport.export("digits.ini", "int8.tflite", quantize=FAST, data="digits.npz")
    forms = [result, result.data, bytearray(result.data), "int8.tflite", nnexport.load("int8.tflite")]
    assert all(nnexport.verify(form, expect="int8").passed for form in forms)
    assert nnexport.verify("digits.ini").passed
    assert not nnexport.verify(nnexport.load("digits.ini"), expect="int8").passed

    errors = set()
    for reference in ("digits.ini", nnexport.load("digits.ini"), nnexport.export("digits.ini")):
        evaluator = nnexport.Evaluator(reference, "digits.npz")
        errors |= {evaluator.evaluate(form) for form in forms}
    assert len(errors) == 1 and 0 < errors.pop() < 0.01
    assert evaluator.evaluate("digits.ini") == 0


def test_the_evaluator_takes_a_metric_and_preprocessing():
    pixels = np.load("digits.npz")["x"][:30] * 16
    result = nnexport.export("digits.ini", quantize=FAST, data="digits.npz")
    evaluator = nnexport.Evaluator("digits.ini", pixels, lambda a, b: float(a.sum()), preprocess="scale=1/16")
    assert evaluator.evaluate(result) == pytest.approx(1)  # softmax
    assert evaluator.compare(result).records == 30
    assert {"conv1", "scores"} <= {row.layer for row in evaluator.per_layer(result)}


def test_solve_meets_its_target_and_tells_the_observer(scratch):
    result = nnexport.solve("digits.ini", "mixed | effort=fast", "digits.npz", observer=nnexport.Dumper("trail"))
    report = result.report.to_dict()
    assert report["accuracy"]["outputs"][0]["mae"] <= report["search"]["target_error"] * 1.5
    assert (scratch / "trail/errors.mpq.txt").read_text().splitlines()[-1].startswith("FINAL ")
    assert "trial" in str(result.report)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": True, "data": "digits.npz"}, "not a quantization scheme"),
        ({"quantize": "int8", "data": "digits.npz", "metric": max}, "metric= has no effect on int8"),
        ({"batch": 1.5}, "batch of 1.5"),
        ({"weights": "digits.bin"}, "already loaded"),
        ({"max_op_versions": {"CONV_2D": 0}}, "is not OP=N"),
    ],
)
def test_bad_keywords_raise_our_own_error(options, message):
    with pytest.raises(nnexport.Error, match=message):
        nnexport.export(nnexport.load("digits.ini"), **options)


def test_saving_as_ini_has_a_report_but_no_bytes():
    result = nnexport.export("digits.ini", "saved.ini")
    assert "saved.bin" in str(result.report) and "saved.bin" in result.report.to_html()
    with pytest.raises(nnexport.Error, match="no TFLite file"):
        bytes(result)


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda: nnexport.load("digits.ini")[0], "use one of image, conv1"),
        (lambda: nnexport.export(nnexport.export("digits.ini"), "digits.cc"), "write it to a .tflite file"),
        (lambda: nnexport.export("digits.ini", batch="two"), "a batch of 'two'"),
        (lambda: nnexport.export("digits.ini", data="digits.npz", preprocess=abs), "apply a function to the data"),
        (lambda: nnexport.solve("digits.ini", "mixed", "digits.npz", observer="trail"), "give Dumper"),
    ],
)
def test_a_plausible_mistake_gets_its_remedy(mistake, remedy, scratch):
    with pytest.raises(nnexport.Error, match=remedy):
        mistake()


def test_a_report_has_the_methods_and_the_speed_of_its_json(scratch):
    report = nnexport.export("digits.ini", quantize="int8 | effort=fast", data="digits.npz").report
    document = report.to_dict()
    assert report.methods
    assert (as_plain(report.methods), as_plain(report.speed)) == (document["methods"], document["speed"])


def test_golden_may_be_a_mapping(scratch):
    images = np.load("digits.npz")["x"][:3]
    signature = Interpreter(model_content=nnexport.export("digits.ini").data).get_signature_runner()
    (name,) = signature.get_input_details()
    scores = np.concatenate([next(iter(signature(**{name: image[None]}).values())) for image in images])
    report = nnexport.export("digits.ini", golden={name: images, "output_0": scores.tolist()}).report
    assert (report.checks[-1].name, report.checks[-1].status) == ("golden", "passed")
    with pytest.raises(nnexport.AccuracyError, match=r"^golden: output"):
        nnexport.export("digits.ini", golden={name: images, "output_0": 1 - scores})
    with pytest.raises(nnexport.DataError, match=r"^golden: has the arrays"):
        nnexport.export("digits.ini", golden={name: images})


def test_every_class_of_error_is_public():
    kinds = {name for name, kind in vars(errors).items() if isinstance(kind, type) and issubclass(kind, Exception)}
    assert kinds <= set(nnexport.__all__)
