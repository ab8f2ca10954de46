import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nnexport.errors import DataError, ExportWarning, FormatError
from nnexport.files import write_files
from nnexport.formats import load
from nnexport.formats.nntrainer import ini_files
from nnexport.formats.nntrainer.syntax import parse_sections
from nnexport.layers import Connection, layer_type
from nnexport.model import Model
from tests.layers.helpers import assert_close, fill, noise, run, single


def round_trip(model, path):
    write_files(ini_files(model, path))
    return load(path)


def test_training_sections_are_kept_and_paths_follow_the_file(write, tmp_path):
    source = write(
        "[Model]\nsave_path = old.bin\nepochs = 7\ncontinue_train = True\n[Optimizer]\ntype = adam\ntorch_ref = FALSE\n"
        "[DataSet]\nTrainData = set.dat\n[fc]\ntype = fully_connected\ninput_shape = 3\nunit = 2"
    )
    round_trip(load(source, random_weights=True), tmp_path / "new.ini")
    saved = parse_sections((tmp_path / "new.ini").read_text())
    assert saved["model"].items() >= {"save_path": "new.bin", "epochs": "7", "continue_train": "true"}.items()
    assert saved["optimizer"] == {"type": "adam", "torch_ref": "false"}
    assert tmp_path / saved["dataset"]["traindata"] == source.with_name("set.dat")


def test_harmless_spellings_are_saved_as_nntrainers(tmp_path):
    model = single("conv2d", "filters=2.0 | kernel_size=3 | padding=SAME | disable_bias=True", noise(1, 2, 4, 5))
    round_trip(model, tmp_path / "model.ini")
    saved = parse_sections((tmp_path / "model.ini").read_text())["it"]
    assert saved.items() >= {"filters": "2", "kernel_size": "3,3", "padding": "same", "disable_bias": "true"}.items()
    assert not saved.keys() & {"groups", "data_format", "time_distributed"}


def test_extensions_are_named_and_read_back(tmp_path):
    x = noise(1, 6, 4)
    model = single("conv1d", "filters=4 | kernel_size=2 | groups=2 | data_format=channels_last | activation=relu6", x)
    model.add("pooling1d", "pooling=max | pool_size=2")
    model.add("concat", "axis=-1")
    model.set_outputs({"Scores, all": Connection("concat0"), "it": Connection("it")})
    named = "shape, activation=relu6, groups, data_format, type=pooling1d, axis=-1, output_layers, output_names$"
    with pytest.warns(ExportWarning, match=f"NNTrainer lacks: {named}"):
        copy = round_trip(model, tmp_path / "model.ini")
    assert copy.lower().output_names == ("Scores, all", "it")
    assert_close(run(copy, x), run(model, x), tolerance=0)


def test_stated_outputs_that_nntrainer_would_choose_anyway_need_no_extension(tmp_path):
    model = single("negative", "", noise(1, 1, 1, 3))
    model.set_outputs(["it"])
    assert round_trip(model, tmp_path / "model.ini").stated_outputs is None


def test_sharing_that_nntrainer_cannot_initialize_draws_a_warning(tmp_path):
    model, x = single("fully_connected", "unit=2", noise(1, 1, 1, 3)), noise(1, 1, 1, 3)
    model.add("fully_connected", "unit=2 | input_layers=x0 | shared_from=it")
    with pytest.warns(ExportWarning, match="shared_from before its owner"):
        assert_close(run(round_trip(model, tmp_path / "model.ini"), x), run(model, x))


def test_weights_that_cannot_be_saved_leave_no_file(tmp_path):
    model = Model()
    model.add("fully_connected", "name=fc | input_shape=1 | unit=1 | weight_dtype=FP16")
    with pytest.raises(DataError, match="has no values"):
        round_trip(model, tmp_path / "model.ini")
    model["fc"].set_weights(1e6, 0)
    with pytest.raises(FormatError, match="too large for FP16"):
        round_trip(model, tmp_path / "model.ini")
    assert not list(tmp_path.iterdir())


NAMES = st.sampled_from(["model", "Model", "a", "A", "a_1", "_", "dataset"]) | st.text(min_size=1, max_size=6)
LAYERS = st.one_of(
    st.floats(1e-30, 10).map(lambda epsilon: ("batch_normalization", f"epsilon={epsilon}")),
    st.floats(-9, 9).map(lambda exponent: ("pow", f"exponent={exponent}")),
    st.sampled_from(["unit=3 | lora_rank=2", "unit=3 | disable_bias=true"]).map(lambda p: ("fully_connected", p)),
    st.sampled_from([("addition", "activation=gelu"), ("gru", "unit=3 | return_sequences=true"), ("multiout", [])]),
)


@settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(NAMES, min_size=3, max_size=8, unique=True), st.data())
def test_any_model_with_any_names_reads_back_exactly(tmp_path, names, data):
    model = Model()
    for index, name in enumerate(names):
        type_name, props = data.draw(LAYERS) if index > 1 else ("input", "input_shape=2:3")
        layer = layer_type(type_name).from_strings(props)
        count = 0 if index < 2 else 2 if type_name == "addition" else 1
        sources = tuple(Connection(data.draw(st.sampled_from(names[:index]))) for _ in range(count))
        layer.node = layer.node._replace(name=name, input_layers=sources)
        model.append(layer)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ExportWarning)
        copy = round_trip(fill(model), tmp_path / "model.ini")
    assert [layer.tuples for layer in copy] == [layer.tuples for layer in model]
    assert [layer.name for layer in copy.inputs] == names[:2]
    for ours, theirs in zip(model, copy):
        assert all(map(np.array_equal, ours.get_weights(), theirs.get_weights()))
