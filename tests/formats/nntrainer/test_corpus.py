"""Against what NNTrainer itself computed, saved and shipped."""

import re
import warnings

import numpy as np
import pytest

from nnexport.errors import Error, ExportWarning
from nnexport.files import write_files
from nnexport.formats import load
from nnexport.formats.nntrainer import ini_files
from nnexport.formats.nntrainer.syntax import parse_sections
from tests.conftest import CORPUS
from tests.layers.helpers import assert_close, run

GOLDEN = CORPUS / "nntrainer" / "golden"
CASES = sorted(path.parent.name for path in GOLDEN.glob("*/io.npz")) or ["no corpus"]
DIFFERENT = {"quirk_conv2dtranspose_asym_batch2": "adds up", "quirk_conv2dtranspose_large_input": "reads only"}
SAVED_WITH_LOSS = {"attention_qvk_scaled_causal", "unary_ops", "bn_tiny_epsilon", "upsample_nearest"}
SAVED = sorted({path.parent.name for path in GOLDEN.glob("*/saved.ini")} - SAVED_WITH_LOSS) or ["no corpus"]
READ_BUT_NOT_SAVED = {"start_dimension", "end_dimension", "print", "dropout_rate"}
MATCHING = [case for case in CASES if case not in DIFFERENT]

pytestmark = [pytest.mark.usefixtures("corpus"), pytest.mark.filterwarnings("ignore::nnexport.errors.ExportWarning")]


def golden(case, ini="model.ini"):
    return load(GOLDEN / case / ini, weights=GOLDEN / case / "model.bin")


def recorded(case):
    with np.load(GOLDEN / case / "io.npz") as arrays:
        return [
            [arrays[f"{role}_{i}"] for i in range(len(arrays)) if f"{role}_{i}" in arrays]
            for role in ("input", "output")
        ]


def assert_matches(model, case):
    inputs, outputs = recorded(case)
    assert_close(run(model, *inputs), outputs, 2e-3 if case == "fp16_conv_fc" else 1e-4)


def test_no_case_is_missing():
    assert len(CASES) == 109


@pytest.mark.parametrize("case", MATCHING)
def test_outputs_match(case):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if case.startswith("quirk") else "error", ExportWarning)
        assert_matches(golden(case), case)


@pytest.mark.parametrize("case", MATCHING)
def test_outputs_match_channels_last(case):
    model = golden(case)
    graph = model.lower()
    inputs, outputs = (
        [array.transpose(0, 2, 3, 1) if name in images else array for name, array in zip(names, arrays)]
        for names, arrays, images in zip((graph.input_names, graph.output_names), recorded(case), model.images())
    )
    assert_close(run(model, *inputs, layout="nhwc"), outputs, 2e-3 if case == "fp16_conv_fc" else 1e-4)


@pytest.mark.parametrize(("case", "words"), [*DIFFERENT.items(), ("quirk_input_normalization_batch3", "whole batch")])
def test_a_difference_from_nntrainer_is_named(case, words):
    with pytest.warns(ExportWarning, match=words):
        golden(case).lower()


@pytest.mark.parametrize("case", SAVED)
def test_files_saved_by_nntrainer_match(case):
    assert_matches(golden(case, "saved.ini"), case)


@pytest.mark.parametrize("case", CASES)
def test_saving_loses_nothing_and_needs_no_extension(case, tmp_path):
    model = golden(case)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        write_files(ini_files(model, tmp_path / "copy.ini"))
        copy = load(tmp_path / "copy.ini")
    assert (tmp_path / "copy.bin").read_bytes() == (GOLDEN / case / "model.bin").read_bytes()
    assert [layer.tuples for layer in copy] == [layer.tuples for layer in model]
    assert [layer.name for layer in copy.inputs] == [layer.name for layer in model.inputs]


@pytest.mark.parametrize("case", SAVED)
def test_saving_spells_keys_and_values_as_nntrainer_does(case, tmp_path):
    def canonical(value):
        return float(value) if re.fullmatch(r"[-+.e\d]*\d", value) else value.lower()

    path = tmp_path / "copy.ini"
    ours = parse_sections(ini_files(golden(case, "saved.ini"), path)[path][0].decode())
    theirs = parse_sections((GOLDEN / case / "saved.ini").read_text())
    assert list(ours) == list(theirs)
    for name, keys in theirs.items():
        expected = {key: canonical(value) for key, value in keys.items() if key not in ("name", "save_path")}
        found = {key: canonical(value) for key, value in ours[name].items() if key != "save_path"}
        assert found.items() >= expected.items()
        assert found.keys() - expected.keys() <= READ_BUT_NOT_SAVED


PARAMETERS = {
    "alex": 23_640_996,
    "Classification": 627_210,
    "Conv": 84,
    "customshortcut_model": 125_442,
    "DeepQ": 2_902,
    "fc_model": 4_905,
    "Linear": 45_158_700,
    "LogisticRegression": 3,
    "LSTM": 6_021_600,
    "mnist": 3_898,
    "mnist_inf": 3_898,
    "mnist_mnist": 3_898,
    "mnist_valid": 3_898,
    "Model_A_Conv": 252,
    "Model_A_Linear": 11_810_916,
    "Model_C_Conv": 84,
    "Model_C_Linear": 1_505_290,
    "product_ratings_model": 5_629,
    "resnet18": 12_558_986,
    "vgg": 14_872_740,
    "vgg_small": 968_244,
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_shipped_models_run_with_random_weights(corpus, name):
    model = load(corpus / "nntrainer" / "ini" / f"{name}.ini", random_weights=True)
    assert sum(row.parameters for row in model.summary()) == PARAMETERS[name]
    (shape,) = model.inputs[0].node.input_shape
    (output,) = run(model, np.random.default_rng(0).random(shape, np.float32))
    assert np.isfinite(output).all() and output.any()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Classification_func", "mobilenetv2.tflite: cannot be read"),
        ("Training", "ssd_mobilenet_v2_coco_feature.tflite: cannot be read"),
        ("Classification_new", "type 'inputlayer' is unknown"),
        ("custom_layer_client", "type 'custom_pow' is unknown"),
        ("simple_fc", r"no \[Model\] section"),
        ("simple_fc_backbone", r"no \[Model\] section"),
    ],
)
def test_shipped_files_that_are_not_models_say_why(corpus, name, words):
    with pytest.raises(Error, match=f"{name}.ini: .*{words}"):
        load(corpus / "nntrainer" / "ini" / f"{name}.ini", random_weights=True)
