import warnings
from importlib.metadata import version

import numpy as np
import pytest

import nnexport
from nnexport import ops
from nnexport.errors import AccuracyError, DataError, UsageError
from nnexport.graph import Emitter, Graph, Target, Tensor
from nnexport.pipeline.targeting import default_kernels
from nnexport.runtime import Runner
from tests.command import INT8, run, snapshot

pytestmark = pytest.mark.usefixtures("scratch")
CRUSHED = "--set 'conv2: range=0,100000'"  # every value of the layer rounds to zero


def near_ties(margin):
    """A classifier whose scores are all about 10 and differ by `margin`: a high SQNR, but a doubtful top class."""
    model = nnexport.Model()
    model.add("input", input_shape="1:1:12")
    weight = np.random.default_rng(0).normal(0, margin, (12, 8))
    model.add("fully_connected", name="logits", unit=8).set_weights(weight, np.full(8, 10))
    return model


def export(model, records=200, scheme="int8 | effort=fast", **options):
    data = np.random.default_rng(1).normal(size=(records, 12))
    return nnexport.export(model, quantize=scheme, data=data, **options).report.to_dict()


def test_a_collapse_writes_no_model_and_names_the_layer(scratch):
    before = snapshot(scratch)
    error = run(f"export {INT8} {CRUSHED}", 1).error
    assert "collapsed" in error and "arises in 'conv2'" in error and "--force" in error
    assert snapshot(scratch) == before


def test_force_writes_it_and_hides_nothing(scratch):
    outcome = run(f"export {INT8} {CRUSHED} --force --report page.html")
    assert "warning: the int8 model has collapsed" in outcome.err and "FORCED" in outcome.out
    assert (scratch / "digits.tflite").exists()
    assert "Failed the accuracy gate" in (scratch / "page.html").read_text()


def test_a_failed_gate_still_gives_the_page_and_the_json(scratch):
    report = run(f"export {INT8} {CRUSHED} --report page.html --json", 1).json
    assert (report["ok"], report["written"], report["checks"][-1]["status"]) == (False, ["page.html"], "failed")
    assert report["layer_errors"][0]["layer"] == "conv2" and "collapsed" in report["error"]["message"]
    page = (scratch / "page.html").read_text()
    assert "no model was written" in page and "conv2" in page and not (scratch / "digits.tflite").exists()


def test_a_budget_out_of_reach_replaces_the_page_of_an_earlier_run(scratch):
    (scratch / "page.html").write_text("Passed")
    with pytest.raises(nnexport.Error, match="out of reach") as raised:
        export(near_ties(1), scheme="mixed | effort=fast | max_mae=1e-12", report="page.html")
    assert "out of reach" in (scratch / "page.html").read_text() and not raised.value.report.to_dict()["ok"]


def test_agreement_alone_is_a_collapse_unless_the_kind_is_a_guess():
    with pytest.warns(nnexport.ExportWarning, match="picks float's class on only.*--task"):
        export(near_ties(1e-4), check=False)
    with pytest.raises(AccuracyError, match="collapsed: output 'logits' has a top-1 agreement"):
        export(near_ties(1e-4), check=False, task="logits: classes")


@pytest.mark.parametrize(("margin", "records"), [(1e-4, 95), (0.012, 500)])
def test_low_agreement_only_warns_on_few_records_or_above_half(margin, records):
    with pytest.warns(nnexport.ExportWarning, match="picks float's class on only"):
        report = export(near_ties(margin), records, check=False)
    assert report["accuracy"]["records"] == records // 5 and len(report["warnings"]) == 1


def test_stricter_gates_hold_exactly():
    model = near_ties(0.05)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        output = export(model, 500)["accuracy"]["outputs"][0]
        mae, agreement = output["mae"], output["top1"]["value"]
        assert export(model, 500, f"int8 | effort=fast | max_mae={mae} | min_agreement={agreement}")["ok"]
    for gate in (f"max_mae={mae * 0.99}", f"min_agreement={agreement + 0.001}"):
        with pytest.raises(AccuracyError, match=f"misses its gate.*{gate.partition('=')[0]}"):
            export(model, 500, f"int8 | effort=fast | {gate}")


def test_min_agreement_needs_something_to_agree_on():
    model = nnexport.Model()
    model.add("input", input_shape="1:1:12")
    model.add("fully_connected", unit=1)
    model.randomize_weights()
    with pytest.raises(UsageError, match="use max_mae"):
        export(model, scheme="int8 | effort=fast | min_agreement=0.5")


def test_schemes_without_calibration_say_when_nothing_was_measured():
    assert "not measured" in run("export digits.ini -q float16").out
    for option in ("--data", "--eval-data"):
        assert run(f"export digits.ini -q dynamic {option} digits.npz --json").json["accuracy"]["records"] == 500


@pytest.mark.filterwarnings("ignore::nnexport.ExportWarning")
def test_records_on_which_float_itself_fails_are_bad_data():
    model = nnexport.Model()
    model.add("input", input_shape="1:1:12")
    model.add("fully_connected", unit=3).set_weights(np.full((12, 3), 1e4), np.zeros(3))
    with pytest.raises(DataError, match="NaN or infinite in float"):
        nnexport.export(model, quantize="float16", data=np.full((30, 12), 1e36))


def test_eval_data_is_what_is_measured_on():
    images = np.load("digits.npz")["x"]
    np.save("fit.npy", images[:200])
    np.save("judge.npy", images[190:240])
    outcome = run("export digits.ini -q 'int8 | effort=fast' --data fit.npy --eval-data judge.npy --json")
    assert outcome.json["accuracy"]["records"] == 50
    assert "10 of the 50 --eval-data records are in --data too" in outcome.err


def test_a_single_record_cannot_be_held_out():
    np.save("one.npy", np.load("digits.npz")["x"][:1])
    warnings = run("export digits.ini -q 'int8 | effort=fast' --data one.npy").err
    assert "only 1 record" in warnings and "no record could be held out" in warnings


@pytest.mark.parametrize(
    ("options", "kernels"),
    [("--target micro", "reference"), ("--target ethos-u", "reference"), ("--runtime builtin", "builtin")],
)
def test_the_report_names_the_kernels(options, kernels):
    assert run(f"export {INT8} {options} --json").json["accuracy"]["kernels"] == kernels


def test_an_op_that_the_reference_kernels_lack_runs_on_the_builtin_ones():
    graph = Graph([Tensor("x", (1, 4))])
    graph.outputs = [Emitter(graph, "y", ()).add(ops.Elu(), graph.inputs[0])]
    release = tuple(map(int, version("ai-edge-litert").split(".")[:2]))
    kernels = default_kernels(graph, Target.MICRO)
    assert kernels == ("builtin" if release < (2, 4) else "reference")  # which added the missing ELU
    np.testing.assert_allclose(Runner(graph, kernels).run([np.full((1, 4), -1)])[0], np.expm1(-1), rtol=1e-5)


@pytest.mark.parametrize("gain", [1, 100_000])
def test_without_data_a_collapse_shows_on_made_up_inputs(gain):
    """One loud channel, which the next layer ignores, leaves `dynamic` no steps for the others."""
    model, random = nnexport.Model(), np.random.default_rng(0)
    first, second = random.normal(size=(12, 64)), random.normal(size=(64, 32))
    first[:, 0], second[0] = first[:, 0] * gain, 0
    model.add("input", input_shape="1:1:12")
    model.add("fully_connected", unit=64).set_weights(first, np.zeros(64))
    model.add("fully_connected", name="y", unit=32).set_weights(second, np.zeros(32))
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        nnexport.export(model, quantize="dynamic")
    assert ["made-up inputs" in str(one.message) and "'y'" in str(one.message) for one in found] == [True] * (gain > 1)


def test_without_data_a_file_that_takes_pixels_is_tried_on_pixels():
    assert not run("export digits.keras -q 'dynamic | input=pixels' --preprocess scale=0.004 -o pixels.tflite").err
