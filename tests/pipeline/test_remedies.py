"""The printed arguments are pasted after the command, and the file that they give is judged on other records."""

import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import nnexport
from nnexport import flatbuffer, ops
from nnexport.graph import DType
from nnexport.pipeline.checks.remedies import trials
from nnexport.pipeline.checks.remedies.proposals import Proposal, widening
from nnexport.schemes import parse_scheme
from tests.command import INT8, run
from tests.layers.helpers import noise
from tests.passes.helpers import Sketch
from tests.quantization.models import RELU, dense, outputs

pytestmark = pytest.mark.usefixtures("scratch")


def remedy(message):
    """The arguments, and the figures that they are said to give."""
    return re.search(r"use (-.*) \(measured: (.*)\)", message).groups()


def pasted(line, arguments):
    given = shlex.split(line)
    if arguments.startswith("-q"):
        del given[given.index("-q") : given.index("-q") + 2]
    return f"{shlex.join(given)} {arguments}"


def interpreted(path, records):
    """By LiteRT alone, with none of our code."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    results = []
    for record in records:
        scale, zero = given["quantization"]
        if scale:
            record = np.clip(np.rint(record / scale) + zero, np.iinfo(given["dtype"]).min, np.iinfo(given["dtype"]).max)
        interpreter.set_tensor(given["index"], record[None].astype(given["dtype"]))
        interpreter.invoke()
        scale, zero = result["quantization"]
        results.append((interpreter.get_tensor(result["index"])[0].astype(np.float64) - zero) * (scale or 1))
    return np.array(results)


def worst_column(expected, found):
    return (np.sqrt(np.square(found - expected).mean(axis=0)) / expected.std(axis=0)).max()


def saved(graph, records):
    Path("model.tflite").write_bytes(flatbuffer.write(graph).to_bytes())
    np.save("records.npy", records)
    return "export model.tflite --data records.npy -o out.tflite --no-check"


def error_after(line, graph, records):
    assert run(line).err == ""
    return worst_column(outputs(graph, records)[:, 0], interpreted("out.tflite", records))


@pytest.mark.parametrize(
    ("case", "status", "cause"),
    [
        ("tabular_int8", 1, "input 'x', whose columns have very different sizes"),
        ("constant_classifier", 0, "input 'x', whose columns have very different sizes"),
        ("regression_columns", 0, "output 'head', whose columns have very different sizes"),
        ("long_tails", 0, "whose records have very different sizes"),
    ],
)
def test_the_cause_is_named_and_the_pasted_arguments_give_a_right_file(corpus, case, status, cause):
    folder = corpus / "faults" / case
    line = f"export {folder}/model.keras -q int8 --data {folder}/data.npz -o out.tflite"
    message = run(line, status).err.splitlines()[-1]
    assert "the cause is one int8 scale" in message and cause in message
    arguments, figures = remedy(message)
    again = run(pasted(line, arguments))
    assert again.err == "" and figures.split(", ")[0] in " ".join(again.out.split())
    assert nnexport.verify("out.tflite", shlex.split(arguments)[1]).passed and "'int8 |" in arguments

    io = np.load(folder / "io.npz")
    expected, found = io["output_0"], interpreted("out.tflite", io["input_0"])
    if case in ("regression_columns", "long_tails"):
        assert worst_column(expected, found) <= 0.2 and np.median(np.abs(found / expected - 1)) <= 0.15
    else:
        wanted, picked = (y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0] > 0.5 for y in (expected, found))
        assert (wanted == picked).mean() >= 0.93
        assert all((picked[wanted == each] == each).mean() >= 0.8 for each in set(wanted))


@pytest.mark.parametrize("target", ["litert", "micro"])
def test_a_float_input_keeps_a_spectrogram_in_float_and_the_rest_in_integers(target):
    turns = np.exp(2j * np.pi * np.outer(range(1, 9), range(32)) / 32)
    sketch = Sketch((1, 32))
    real, imaginary = dense(sketch, sketch.x, "real", turns.real), dense(sketch, sketch.x, "imaginary", turns.imag)
    power = sketch(ops.Add(), sketch(ops.Mul(), real, real), sketch(ops.Mul(), imaginary, imaginary))
    bands = dense(sketch, power, "bands", np.repeat(np.eye(4), 2, 1), np.full(4, 1e-6))
    graph = sketch.giving(dense(sketch, sketch(ops.Log(), bands), "head", noise(3, 4)))
    seen, unseen = (noise(200, 32, seed=at) * np.exp(noise(200, 1, seed=at + 2).clip(-2, 2)) for at in range(2))
    line = f"{saved(graph, seen)} -q int8 --target {target} --task '{graph.output_names[0]}: values' --force"
    message = run(line).err
    assert "the cause is a spectrogram in integers" in message
    assert error_after(pasted(line, remedy(message)[0]), graph, unseen) < 0.1
    assert nnexport.verify("out.tflite", "int8 | input=float32", target).passed
    assert flatbuffer.read(Path("out.tflite").read_bytes()).nodes[-1].dtype is DType.INT8


def with_an_outlier():
    """One value of `wide` is huge and unused, so one range for all leaves nothing of the others."""
    sketch = Sketch((1, 8))
    x = dense(sketch, sketch.x, "first", noise(8, 8) / 3)
    x = dense(sketch, x, "wide", noise(8, 8, seed=1) / 3 * np.float32([600] + [1] * 7)[:, None])
    x = sketch(ops.Mul(), x, sketch(ops.Tanh(), sketch.x), name="gated")
    x = dense(sketch, x, "reader", noise(8, 8, seed=2) / 3 * np.float32([0] + [1] * 7))
    for index in range(3):
        x = dense(sketch, x, f"later{index}", np.eye(8) + noise(8, 8, seed=index) / 9)
    return sketch.giving(x)


def test_settings_that_do_the_harm_are_undone():
    line = saved(graph := with_an_outlier(), noise(300, 8)) + " -q 'int8 | balance=false | ranges=minmax'"
    arguments, _ = remedy(run(f"{line} --force").err)
    assert arguments == "-q 'int8 | balance=true | ranges=auto'"
    assert error_after(pasted(line, arguments), graph, noise(200, 8, seed=5)) < 0.2


def test_a_few_layers_are_widened_where_that_is_enough():
    sketch = Sketch((1, 8))
    x = dense(sketch, sketch.x, "first", noise(8, 8) / 3)
    x = sketch(ops.Add(), x, np.float32(300), name="up")
    x = sketch(ops.Sub(), sketch(ops.Abs(), x, name="size"), np.float32(300), name="down")
    for index in range(3):
        x = dense(sketch, x, f"later{index}", np.eye(8) + noise(8, 8, seed=index) / 9)
    line = saved(graph := sketch.giving(x), noise(300, 8)) + " -q int8"
    arguments, _ = remedy(run(f"{line} --force").err)
    assert arguments.startswith("--set") and "later2" not in arguments
    assert error_after(pasted(line, arguments), graph, noise(200, 8, seed=5)) < 0.2


def test_making_every_layer_float_is_no_remedy():
    sketch = Sketch((1, 8))
    x = sketch.x
    for name in "abc":
        x = dense(sketch, x, name, noise(8, 8))
    graph = sketch.giving(x)
    first, middle = (widening(graph, [SimpleNamespace(layers=[name])], DType.FLOAT32) for name in "ab")
    assert first.added == ("a: dtype=float32", "b: dtype=float32") and middle is None


def test_uneven_output_columns_are_named_where_the_target_has_no_float_ops():
    sketch = Sketch((1, 8))
    graph = sketch.giving(dense(sketch, sketch.x, "head", noise(2, 8) * np.float32([[1000], [0.01]])))
    warning = run(saved(graph, noise(100, 8)) + " -q 'int8 | effort=fast' --target ethos-u").err
    assert "cause is one int8 scale for output 'head', whose columns have very different sizes" in warning


def test_a_range_that_crushes_a_layer_is_to_be_left_out():
    error = run(f"export {INT8} --set 'conv2: range=0,100000'", 1).error
    assert error.count("output '") == 1 and ", and has a top-1 agreement" in error
    assert "arises in 'conv2'" in error and "leave out --set 'conv2: range=0,100000' (measured: top-1" in error


@pytest.mark.parametrize(("means", "batch"), [([1000], 1), ([1000, 900, 800], 7)])
def test_an_output_lost_beside_its_mean_draws_a_warning_and_keeps_the_scheme(means, batch):
    random = np.random.default_rng(0)
    model = nnexport.Model()
    model.add("input", input_shape="1:1:8")
    model.add("fully_connected", name="hpa", unit=len(means)).set_weights(random.normal(0, 0.1, (8, len(means))), means)
    model.add("reshape", name="pressure", target_shape=f"1:{len(means)}:1")
    nnexport.export(model, "offset.ini")
    np.save("offset.npy", random.normal(size=(200, 8)))
    line = f"export offset.ini --data offset.npy --batch {batch} --no-check -q int8"
    (warning,) = run(line).err.splitlines()
    assert warning.startswith("warning: output 'pressure' has an error") and "a column varies by only" in warning
    assert nnexport.verify("offset.tflite", "int8 | io=int8").passed
    assert run(pasted(line, remedy(warning)[0])).err == ""


@pytest.mark.parametrize("scheme", ["int8", "uint8", "int16 | effort=fast", "dynamic", "float16"])
def test_a_remedy_that_did_not_work_is_not_printed(scheme):
    sketch = Sketch((1, 8))
    line = saved(sketch.giving(dense(sketch, sketch.x, "only", noise(200, 8))), noise(60, 8))
    error = run(f"{line} -q '{scheme} | max_mae=1e-12'", 1).error
    assert "no remedy that was tried worked" in error and "-q" not in error and "--set" not in error


@pytest.mark.parametrize("scheme", ["int8", "dynamic"])
def test_a_remedy_keeps_the_users_bound_and_gives_the_figure_that_it_states(scheme):
    sketch = Sketch((1, 64))
    line = saved(sketch.giving(dense(sketch, sketch.x, "only", noise(32, 64))), noise(60, 64))
    line += f" -q '{scheme} | max_mae=0.005'"
    arguments, figures = remedy(run(line, 1).error)
    assert arguments == "-q 'float16 | max_mae=0.005'"
    (output,) = run(f"{pasted(line, arguments)} --json").json["accuracy"]["outputs"]
    assert figures == f"MAE {output['mae']:.3g}"


def test_each_warning_has_the_figures_of_its_own_output():
    sketch, records = Sketch((1, 8)), noise(60, 8)
    sizes = {"a": np.float32([[1], [1e-3]]), "b": np.float32([[1e-3], [1], [1]])}
    heads = [dense(sketch, sketch.x, name, noise(len(size), 8) * size) for name, size in sizes.items()]
    line = saved(sketch.giving(*heads), records) + " --task 'a: values' --task 'b: values' -q int8"
    remedies = [remedy(warning) for warning in run(line).err.splitlines()]
    summary = " ".join(run(pasted(line, remedies[0][0])).out.split())
    assert len({figures for _, figures in remedies}) == 2
    for name, (_, figures) in zip("ab", remedies):
        assert f"{name}: values; {figures}" in summary


def test_a_fault_on_the_calibration_records_is_answered_on_those():
    """The held-out records are all clear cases, so every file agrees on them."""
    sketch = Sketch((1, 2))
    graph = sketch.giving(dense(sketch, sketch.x, "scores", np.eye(2, dtype=np.float32)))
    level, lead = np.random.default_rng(0).normal(size=(2, 200, 1))
    line = saved(graph, (level + 0.01 * lead * [1, -1]).astype(np.float32))
    np.save("clear.npy", np.array([[1, -1], [-1, 1]] * 5, np.float32))
    (warning,) = run(f"{line} --eval-data clear.npy --task 'scores: classes' -q 'int8 | effort=fast'").err.splitlines()
    assert "on 200 calibration records" in warning
    arguments, figures = remedy(warning)
    run(f"{line} --eval-data clear.npy {arguments}")
    records = np.load("records.npy")
    agreement = np.mean(interpreted("out.tflite", records).argmax(1) == records.argmax(1))
    assert agreement < 1 and figures.startswith(f"top-1 agreement {agreement:.1%}")


def test_an_option_that_the_proposed_scheme_would_refuse_is_to_be_left_out():
    sketch = Sketch((1, 64))
    line = saved(sketch.giving(dense(sketch, sketch.x, "only", noise(32, 64))), noise(60, 64))
    np.save("other.npy", noise(30, 64, seed=4))
    line += " --eval-data other.npy -q 'int8 | max_mae=0.005'"
    error = run(line, 1).error
    assert "leave out --data and use -q 'float16" in error
    assert run(pasted(line.replace("--data records.npy", ""), remedy(error)[0])).err == ""


def test_nothing_is_proposed_that_there_was_no_time_to_try(monkeypatch):
    monkeypatch.setattr(trials, "_SECONDS", 0)
    error = run(f"export {INT8} --set 'conv2: range=0,100000'", 1).error
    assert "no remedy that could be tried in a few seconds worked" in error and "--set" not in error


def test_a_hazard_gets_a_remedy_that_removes_it():
    sketch = Sketch((1, 4))
    branches = [dense(sketch, sketch.x, name, noise(3, 4) * gain) for name, gain in (("boxes", 300), ("scores", 1))]
    joined = sketch(ops.Concatenation(axis=1), *branches, name="joined")
    line = saved(graph := sketch.giving(dense(sketch, joined, "last", noise(2, 6), activation=RELU)), noise(200, 4))
    line += " -q 'int8 | balance=false'"
    (warning,) = run(line).err.splitlines()
    assert "branch 'scores' is wiped out" in warning
    assert error_after(pasted(line, remedy(warning)[0]), graph, noise(100, 4, seed=3)) < 0.2


@pytest.mark.parametrize(
    ("given", "proposal", "wanted"),
    [
        ("mixed | qerror_ratio=0.2 | io=uint8", Proposal("int16"), "int16 | io=uint8"),
        ("int8 | input=uint8", Proposal(keys={"io": "float32"}), "int8 | io=float32"),
        ("int8 | io=uint8 | input=int8", Proposal(keys={"output": "float32"}), "int8 | input=int8 | output=float32"),
        ("int8 | ranges=percentile | max_percentile=60", Proposal(keys={"ranges": "auto"}), "int8 | ranges=auto"),
    ],
)
def test_a_proposed_scheme_keeps_the_keys_that_still_act(given, proposal, wanted):
    assert str(parse_scheme(proposal.scheme_text(parse_scheme(given)))) == wanted
