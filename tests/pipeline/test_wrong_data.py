import re

import numpy as np
import pytest
from PIL import Image

import nnexport
from nnexport import ops
from nnexport.datasets import open_dataset
from nnexport.errors import collect_warnings
from nnexport.graph import Constant
from nnexport.pipeline.checks.wrong_data import warn_of_wrong_data
from nnexport.pipeline.sources import Source
from tests.corpus import calibration_records
from tests.layers.helpers import noise
from tests.passes.helpers import Sketch

pytestmark = pytest.mark.filterwarnings("ignore::nnexport.errors.ExportWarning")

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 1, 9, 8), np.uint8)
UNIT = PIXELS / np.float32(255)
MEAN, STD = np.float32([5, 300, 0.02, 40]), np.float32([1, 80, 0.01, 3])
TABLE = noise(100, 4) * STD + MEAN


def warning(model, data, preprocess=None):
    graph = Source(model).graph()
    with collect_warnings() as found:
        warn_of_wrong_data(graph, open_dataset(data, graph, preprocess))
    return "".join(found)


def advice(*arguments):
    """The --preprocess that the warning names first; `scale=1` stands for none."""
    found = re.search(r"it fits (?:without --preprocess|.*?--preprocess '(.*?)')", warning(*arguments))
    return found and (found[1] or "scale=1")


def with_batch_norm(trained_on, progress=1.0):
    """`progress` is how far training has moved the averages from their initial values."""
    kernel = noise(6, 1, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(np.float32(trained_on[:, 0]), (3, 3), (1, 2))
    seen = np.einsum("nhwij,cij->cnhw", windows, kernel[:, 0]).reshape(6, -1)
    model = nnexport.Model()
    model.add("input", "name=image | input_shape=1:9:8")
    model.add("conv2d", "filters=6 | kernel_size=3,3").set_weights(kernel, np.zeros(6))
    mean, variance = progress * seen.mean(1), progress * seen.var(1) + 1 - progress
    model.add("batch_normalization", "name=norm").set_weights(mean, variance, np.ones(6), np.zeros(6))
    return model


def tabular(*, normalization=False, bias=1.0):
    model = nnexport.Model()
    model.add("input", "name=row | input_shape=1:1:4")
    if normalization:
        model.add("normalization", "name=norm | axis=3").set_weights(MEAN, STD**2)
    model.add("fully_connected", "unit=3 | activation=softmax").set_weights(3 * noise(4, 3), bias * noise(3))
    return model


CLASSES = ((TABLE - MEAN) / STD @ (3 * noise(4, 3)) + noise(3)).argmax(axis=1)


@pytest.mark.parametrize(
    ("trained_on", "data", "preprocess", "expected"),
    [
        (UNIT, PIXELS, None, "scale=1/255"),
        (UNIT, np.float32(PIXELS), None, "scale=1/255"),
        (UNIT, UNIT, "scale=1/255", "scale=1"),
        (UNIT, UNIT / 255, None, "scale=255"),
        (UNIT, PIXELS * np.uint16(257), "scale=1/255", "scale=1/65535"),
        (UNIT * 2 - 1, PIXELS, "scale=1/255", "scale=1/127.5 | offset=-1"),
        (PIXELS, PIXELS, "scale=1/255", "scale=1"),
        (PIXELS, UNIT, None, "scale=255"),
    ],
)
def test_batch_norm_shows_the_wrong_scale_and_the_advice_ends_the_warning(trained_on, data, preprocess, expected):
    model = with_batch_norm(trained_on)
    assert advice(model, data, preprocess) == expected
    assert not warning(model, data, expected)


def test_a_model_that_takes_raw_pixels_gets_no_warning():
    assert not warning(with_batch_norm(PIXELS), PIXELS)


@pytest.mark.parametrize("progress", [0, 0.1, 0.6])
@pytest.mark.parametrize("data", [UNIT / 4, np.float32(PIXELS)], ids=["faint", "raw"])
def test_the_statistics_of_a_short_training_or_of_none_draw_no_warning(data, progress):
    assert not warning(with_batch_norm(data, progress), data)


def test_a_scale_that_no_candidate_mends_is_still_reported():
    found = warning(with_batch_norm(noise(*PIXELS.shape) * 1e3 * np.arange(8) + 5e3), UNIT)
    assert "layer 'norm'" in found and "--preprocess" not in found


def test_columns_that_the_model_standardizes_again():
    model, standardized = tabular(normalization=True), (TABLE - MEAN) / STD
    assert not warning(model, TABLE)
    assert advice(model, standardized) == "scale=1,80,0.01,3 | offset=5,300,0.02,40"
    assert advice(model, TABLE, "mean=5,300,0.02,40 | std=1,80,0.01,3") == "scale=1"


def test_saturated_scores_show_columns_that_were_not_standardized():
    assert not warning(tabular(), (TABLE - MEAN) / STD)
    assert "is saturated" in warning(tabular(), TABLE)
    assert not warning(tabular(), TABLE, advice(tabular(), TABLE))


def test_the_scores_of_an_untrained_model_say_nothing():
    assert not warning(tabular(bias=0), (TABLE, np.arange(100) % 3))


@pytest.mark.parametrize(
    ("labels", "message"),
    [((CLASSES + 1) % 3, "100% with its classes in another order"), (np.arange(100) // 2 % 3, "that of guessing")],
)
def test_labels_that_the_float_model_does_not_predict(labels, message):
    assert not warning(tabular(normalization=True), (TABLE, CLASSES))
    assert not warning(tabular(normalization=True), (TABLE, np.eye(3)[CLASSES]))
    assert message in warning(tabular(normalization=True), (TABLE, labels))


def regression(rescales):
    sketch = Sketch((1, 9, 8, 1))
    scaled = sketch(ops.Mul(), sketch.x, np.float32(1 / 255), name="rescaling") if rescales else sketch.x
    return sketch.giving(sketch(ops.Mean(), scaled, [1, 2]))


def test_a_model_that_rescales_takes_raw_pixels():
    assert not warning(regression(rescales=True), PIXELS)
    assert advice(regression(rescales=True), PIXELS, "scale=1/255") == "scale=1"
    assert advice(regression(rescales=True), UNIT) == "scale=255"


@pytest.mark.parametrize(
    ("data", "preprocess", "message"),
    [
        (PIXELS, None, "integer pixels from 0 to 255"),
        (UNIT, "scale=1/255", "only once"),
        (PIXELS, "scale=1/65535", "use scale=1/255"),
        (PIXELS, "scale=1", None),
        (PIXELS, "scale=1/255", None),
        (PIXELS // 128, None, None),
        (UNIT, None, None),
    ],
)
def test_the_stored_range_speaks_where_the_model_tells_nothing(data, preprocess, message):
    found = warning(regression(rescales=False), data, preprocess)
    assert message in found if message else not found


def test_16_bit_images_scaled_as_8(tmp_path):
    for number, image in enumerate(PIXELS[:3, 0] * np.uint16(257)):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    assert "use scale=1/65535" in warning(regression(rescales=False), tmp_path, "scale=1/255")


def test_an_export_reads_a_label_column_and_reports_the_warning(tmp_path):
    rows = "".join(f"{','.join(map(str, row))},{label}\n" for row, label in zip((TABLE - MEAN) / STD, CLASSES))
    (tmp_path / "data.csv").write_text("a,b,c,d,kind\n" + rows)
    options = {"quantize": "int8 | effort=fast", "label_column": "kind", "force": True}
    result = nnexport.export(tabular(normalization=True), data=tmp_path / "data.csv", **options)
    assert any("statistics in layer 'norm'" in text for text in result.report.to_dict()["warnings"])
    with pytest.raises(nnexport.Error, match="--label-column has no effect"):
        nnexport.export(tabular(), data=TABLE, **options)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ad_autoencoder", None),
        ("streaming_wakeword", None),
        ("resnet8_cifar10", None),
        ("mnist_cnn", "scale=1/255"),
        ("vww_mobilenetv1", "scale=1/255"),
        ("mobilenetv3_small_imagenet", "scale=1/255 | mean=0.485,0.456,0.406 | std=0.229,0.224,0.225"),
    ],
)
def test_real_models_with_their_preprocessing_right_left_out_and_applied_twice(name, expected, corpus):
    folder = corpus / "models" / name
    model = nnexport.load(folder / ("model_float.tflite" if name == "mnist_cnn" else "model.h5"))
    assert not warning(model, calibration_records(folder))
    assert not warning(model, folder / "calib.npz", expected)
    assert advice(model, folder / "calib.npz") == expected
    assert advice(model, calibration_records(folder), expected or "scale=1/255") == "scale=1"


def scaling_first(shift, by, op=ops.Div):
    sketch = Sketch((1, 4))
    centred = sketch(ops.Sub(), sketch.x, Constant.of(np.float32(shift)))
    return sketch.giving(sketch(op(), centred, Constant.of(np.float32(by if op is ops.Div else 1 / by))))


@pytest.mark.parametrize("op", [ops.Div, ops.Mul])
def test_a_table_that_plain_arithmetic_standardizes_is_not_standardized_twice(op):
    model, standardized = scaling_first(MEAN, STD, op), (TABLE - MEAN) / STD
    assert warning(model, TABLE) == ""
    assert advice(model, standardized) == "scale=1,80,0.01,3 | offset=5,300,0.02,40"
    assert advice(model, TABLE, "mean=5,300,0.02,40 | std=1,80,0.01,3") == "scale=1"


@pytest.mark.parametrize("table", [TABLE, noise(100, 4), np.exp(2 * noise(100, 4))], ids=["raw", "normal", "skewed"])
def test_other_scalings_by_plain_arithmetic_are_not_taken_for_statistics(table):
    low, high, middle = table.min(axis=0), table.max(axis=0), np.median(table, axis=0)
    quartiles = np.subtract(*np.quantile(table, [0.75, 0.25], axis=0))
    for shift, by in ((low, high - low), ((low + high) / 2, (high - low) / 2), (middle, quartiles), (low, np.ones(4))):
        assert warning(scaling_first(shift, by), table) == ""


@pytest.mark.parametrize(("shape", "widths"), [((1, 1), (4,)), ((1, 4), (1, 1, 4)), ((1, 4, 4), (4, 1))], ids=str)
def test_distances_to_centres_are_not_taken_for_statistics(shape, widths):
    """Their constants do not have one number for each column of the input."""
    sketch = Sketch(shape)
    gaps = sketch(ops.Sub(), sketch.x, np.float32([-2, -1, 1, 2]))
    graph = sketch.giving(sketch(ops.Div(), gaps, np.float32([0.1, 0.2, 0.3, 0.4]).reshape(widths)))
    assert warning(graph, noise(100, *shape[1:])) == ""
