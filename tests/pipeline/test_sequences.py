"""Recurrent layers in each form, scheme and target; states that are fed back; and the corpus's sequence models."""

import json
import warnings

import numpy as np
import pytest

import nnexport
from nnexport import flatbuffer
from nnexport.errors import ExportWarning
from nnexport.runtime import Runner, micro_arena_bytes
from tests.layers.helpers import fill, noise, single
from tests.layers.test_recurrent import recurrent, reference

FUSED, LOOP = "UNIDIRECTIONAL_SEQUENCE_LSTM", "WHILE"
RECORDS = noise(32, 12, 4)


@pytest.fixture(autouse=True)
def estimated_arena(monkeypatch):
    """Measuring it would take most of each export's time."""
    monkeypatch.setattr("nnexport.pipeline.targeting.micro_arena_bytes", lambda data: None)


def codes(data):
    return {node.op.code for node in Runner(data).graph.nodes}


def decibels(expected, found):
    return 10 * np.log10(np.square(expected).sum() / max(np.square(found - expected).sum(), 1e-30))


def export(model, scheme, data=RECORDS[8:], **options):
    needs_data = scheme and scheme not in ("dynamic", "float16")
    return nnexport.export(model, quantize=scheme, **({"data": data} if needs_data else {}), **options)


@pytest.mark.parametrize(
    ("cell", "scheme", "options", "form"),
    [
        ("lstm", "int8 | io=uint8", {"target": "micro"}, FUSED),
        ("lstm", "int16", {"overrides": ["it: dtype=int8"]}, FUSED),
        ("lstm", "int8", {"overrides": ["it: dtype=float32"]}, FUSED),
        ("lstm", "int8", {"overrides": ["it: range=-1,1"]}, FUSED),
        ("lstm", "int8", {"overrides": ["I*: dtype=int16"]}, LOOP),
        ("lstm", "int8", {"overrides": ["it: weights=int4"]}, LOOP),
        ("lstm", "int8 | granularity=channel", {}, LOOP),
        ("lstm", "int16", {"target": "micro"}, LOOP),
        ("lstm", "mixed", {"target": "micro"}, LOOP),
        ("lstm", "uint8", {}, LOOP),
        ("lstm", "dynamic", {}, LOOP),
        ("lstm", "float16", {}, LOOP),
        ("lstm", "int8", {"target": "ethos-u"}, None),
        ("lstm | unroll=true", None, {}, None),
        ("gru", "int8", {"target": "micro"}, LOOP),
        ("rnn", "int16", {}, LOOP),
    ],
    ids=str,
)
def test_each_scheme_and_target_gets_a_form_that_it_runs(cell, scheme, options, form):
    model = recurrent(cell, "return_sequences=true | go_backwards=true", RECORDS)
    data = export(model, scheme, RECORDS[8:] if form else noise(100, 12, 4), **options).data  # steps have own ranges
    assert codes(data) & {FUSED, LOOP} == {form} - {None}
    kernels = "micro" if options.get("target") == "micro" else "xnnpack"
    found = Runner(data, kernels).run_many([RECORDS[:8, None]])[0][:, 0]
    assert decibels(reference(model["it"], RECORDS[:8, ::-1])[0], found) > (12 if "int4" in str(options) else 15)


@pytest.mark.parametrize("cell", ["gru | return_sequences=true", "lstm", "lstm | hidden_state_activation=softsign"])
def test_the_file_does_not_grow_with_the_steps(cell):
    short, long = (len(nnexport.export(recurrent(cell, "", noise(1, steps, 4))).data) for steps in (20, 200))
    assert long <= short + 16


@pytest.mark.parametrize("steps", [6, 12])
def test_a_faint_state_is_not_rounded_away(steps):
    x = RECORDS[:, :steps] / 100
    model = recurrent("lstm", "return_state=true | disable_bias=true", x)
    found = Runner(export(model, "int8", x[8:]).data).run_many([x[:8, None]])[0][:, 0]
    assert decibels(reference(model["it"], x[:8])[0][:, -1], found) > 25


@pytest.mark.parametrize(("outputs", "forms"), [((0, 1, 3), {FUSED}), ((0, 4), {FUSED, LOOP}), ((2, 4), {LOOP})])
def test_only_a_memory_that_is_read_keeps_a_direction_from_fusing(outputs, forms):
    x = RECORDS[:1]
    model = recurrent("lstm", "bidirectional=true | merge_mode=sum | return_state=true", x)
    model.set_outputs({f"y{at}": nnexport.layers.Connection("it", at) for at in outputs})
    first, second = reference(model["it"], x)[1], reference(model["it"], x[:, ::-1], "reverse_")[1]
    expected = [first[0] + second[0], *first, *second]
    data = nnexport.export(model).data
    assert codes(data) & {FUSED, LOOP} == forms
    np.testing.assert_allclose(Runner(data).run([x]), [expected[at] for at in outputs], atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*(is constant within|of its spread)")
@pytest.mark.parametrize(
    ("props", "steps", "scheme"),
    [
        ("masked=repeat", 240, "int8"),
        ("masked=zero", 240, "uint8"),
        ("stateful=true", 1, "int8"),
        ("stateful=true", 3, "int8"),
    ],
)
def test_an_8_bit_memory_adds_up_what_is_less_than_its_step(props, steps, scheme):
    """The first unit's memory climbs to 20 and more. The second's, which is compared, gets under 0.03 a step."""
    x = np.random.default_rng(0).uniform(0.2, 1, (20, 240, 1)).astype(np.float32)
    inputs = [x.reshape(-1, steps, 1)[:480], *([np.ones_like(x)] if "masked" in props else [])]
    model = single("lstm", f"unit=2 | integrate_bias=true | return_sequences=true | {props}", *inputs)
    weights = np.zeros((1, 8)), np.zeros((2, 8)), np.array([4, -3.5, 4, 4, 0, 0, 4, 4])
    weights[0][0, 4:6] = 1
    model["it"].set_weights(*weights)
    data = export(model, f"{scheme} | effort=fast", inputs, check=False).data
    expected = reference(model["it"], x[:1])[0][0, :, 1]
    for kernels in ("xnnpack", "micro" if scheme == "int8" else "reference"):
        found = Runner(data, kernels).run_many([part[: 240 // steps, None] for part in inputs])[0]
        assert decibels(expected, found.reshape(-1, 2)[:, 1]) > 22


def test_a_configuration_of_version_1_finds_its_unrolled_steps(tmp_path):
    layers = [{"name": f"it:{number}", "dtype": "int16", "granularity": "channel"} for number in (100, 101)]
    own = {"version": 1, "settings": ["effort=fast"], "overrides": [], "high": "int16"}
    (path := tmp_path / "old.json").write_text(json.dumps({"layers": layers, "nnexport": own}))
    with warnings.catch_warnings():
        warnings.simplefilter("error", ExportWarning)
        graph = Runner(export(recurrent("lstm", "", RECORDS), "int8", quant_config=path).data).graph
    assert sum(str(node.dtype) == "int16" and node.op.code != "QUANTIZE" for node in graph.nodes) == 2


def test_a_solvers_configuration_replays_a_loop(tmp_path):
    model = recurrent("lstm", "", RECORDS)
    solved = export(model, "mixed", dump=tmp_path).data
    assert export(model, "int8", quant_config=tmp_path / "FinalConfiguration.mpq.json").data == solved


@pytest.mark.parametrize("scheme", [None, "int8"])
@pytest.mark.parametrize(("cell", "steps"), [("lstm", 1), ("gru", 12)])
def test_a_stateful_layer_goes_on_from_the_run_before(cell, steps, scheme):
    stream = noise(48, steps, 4)
    model = recurrent(cell, "stateful=true | return_sequences=true", stream)
    data = export(model, scheme, stream[8:], target="micro").data
    expected = reference(model["it"], stream[:8].reshape(1, -1, 4))[0]
    for kernels in ("xnnpack", "micro"):
        found = Runner(data, kernels).run_many([stream[:8, None]])[0]
        assert decibels(expected, found.reshape(expected.shape)) > (22 if scheme else 100)


@pytest.mark.parametrize(("cell", "steps"), [("lstm", 1), ("gru", 12)])
def test_a_stateful_layers_own_error_is_measured_with_its_state(cell, steps):
    stream = noise(48, steps, 4)
    report = export(recurrent(cell, "stateful=true", stream), "int8", stream, per_layer=True).report
    assert min(error["own_sqnr_db"] for error in report.to_dict()["layer_errors"]) > 22


def streaming_lstm(names):
    """One step, and records whose states are those of a stream. The outputs list the memory first."""
    model = nnexport.Model()
    for name, shape in zip(["x", *names[:2]], [(1, 4), (3,), (3,)]):
        model.add("input", name=name, shape=shape)
    model.add("lstm", name="it", unit=3, return_state=True, input_layers=["x", *names[:2]])
    model.set_outputs(dict(zip(names[:1:-1], (nnexport.layers.Connection("it", at) for at in (2, 1)))))
    states, x = [[np.zeros((1, 3))] * 2], noise(60, 1, 4)
    for step in x[:-1]:
        states.append(reference(fill(model)["it"], step[None], state=states[-1])[1])
    return model, [x, *np.array(states, np.float32)[:, :, 0].swapaxes(0, 1)]


@pytest.mark.parametrize(("names", "scheme"), [(("h0", "c0", "hn", "cn"), "mixed"), (("a", "b", "p", "q"), "int8")])
def test_a_state_that_is_fed_back_has_one_scale(names, scheme):
    model, records = streaming_lstm(names)
    graph = flatbuffer.read(export(model, scheme, dict(zip(["x", *names], records))).data)
    before, after = ([(t.dtype, t.quantization) for t in ends] for ends in (graph.inputs[1:], graph.outputs[::-1]))
    assert before == after and before[0] != before[1]


@pytest.mark.filterwarnings("ignore:.*is constant within")
def test_states_that_are_all_zeros_in_the_data_draw_a_warning():
    model, (x, h, c) = streaming_lstm(("h_in", "c_in", "h_out", "c_out"))
    with pytest.warns(ExportWarning, match="'[hc]_in' is all zeros .* the '[hc]_out' that the record before"):
        export(model, "int8", {"x": x, "h_in": 0 * h, "c_in": 0 * c})


def test_the_bytes_of_a_streams_state_can_be_copied(corpus):
    folder = corpus / "faults/stream_state_scales"
    runner, io = Runner(export(folder / "model.keras", "int8", folder / "data.npz").data), np.load(folder / "io.npz")
    (x, state), (y, _) = runner.graph.inputs, runner.graph.outputs
    stored, found = state.quantization.quantize(io["input_1"][:1], state.dtype), []
    for step in io["input_0"]:
        result, stored = runner.run_stored([x.quantization.quantize(step[None], x.dtype), stored])
        found.append(y.quantization.dequantize(result)[0])
    assert np.all(np.sqrt(np.square(found - io["output_0"]).mean(axis=0)) < 0.2 * io["output_0"].std(axis=0))


def results(data, folder, kernels):
    io = np.load(folder / "io.npz")
    inputs = [io[name][:, None] for name in sorted(io) if name.startswith("input")]
    return io["output_0"], Runner(data, kernels).run_many(inputs)[0][:, 0]


@pytest.mark.parametrize(
    ("case", "form"),
    [
        *((case, {FUSED}) for case in ("lstm_fused", "lstm_stacked_bidirectional", "tflite_fused_lstm")),
        *((case, {LOOP}) for case in ("gru_long", "mask_embedding_lstm", "stateful_lstm")),
        *((case, set()) for case in ("mask_attention_pooling", "conv3d_convlstm")),
    ],
)
def test_the_corpus_in_float_and_int8(corpus, case, form):
    folder = corpus / "reach" / case
    source = next(folder.glob("model.*"))
    np.testing.assert_allclose(*results(nnexport.export(source).data, folder, "xnnpack"), atol=1e-3)
    data = export(source, "int8", folder / "data.npz").data
    assert codes(data) & {FUSED, LOOP} == form and nnexport.verify(data, expect="int8", target="micro").passed
    assert min(decibels(*results(data, folder, kernels)) for kernels in ("xnnpack", "micro")) > 15


def test_the_fused_lstm_beats_tensorflows_on_micro(corpus):
    runtime = pytest.importorskip("tflite_micro").runtime
    folder = corpus / "reach/lstm_fused"
    ours = export(folder / "model.h5", "int8", folder / "data.npz", target="micro").data
    theirs = (folder / "tf_int8.tflite").read_bytes()
    our_error, their_error = (np.abs(np.subtract(*results(data, folder, "micro"))).mean() for data in (ours, theirs))
    assert len(ours) <= 1.1 * len(theirs) and our_error <= their_error
    runtime.Interpreter.from_bytes(ours, arena_size=int(1.1 * micro_arena_bytes(theirs))).invoke()
