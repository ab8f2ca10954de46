import re
from dataclasses import replace

import numpy as np
import pytest

from tests.formats.keras.cases import CONVOLUTIONS, LAYERS, POOLS, SHAPES
from tests.formats.keras.helpers import SUFFIXES, VERSIONS, assert_matches, build, predict, records
from tests.formats.keras.operation_cases import OPERATIONS

# What Keras itself fails to write.
UNSAVED = {
    (3, ".h5"): ("RandomBrightness", "RandomColorDeg", "RandomSaturation", "RandomSharpness", "RandomPosterization"),
    (2, ".keras"): ("preprocess_input-resnet50",),
}


def each_version(cases):
    pairs = [pytest.param(case, major, id=f"{case.name}-keras{major}") for case in cases for major in case.majors]
    return pytest.mark.parametrize(("case", "major"), pairs)


@each_version(LAYERS + OPERATIONS)
def test_a_layer_matches_keras(case, major, tmp_path):
    suffixes = [suffix for suffix in SUFFIXES if not case.name.startswith(UNSAVED.get((major, suffix), ()))]
    assert_matches(case.model(major), tmp_path, suffixes)


@each_version(
    CONVOLUTIONS
    + POOLS
    + [case for case in SHAPES if re.match(r"\w+[23]D", case.name)]
    + [replace(case, majors=(3,)) for case in SHAPES if case.name.startswith(("Resizing", "CenterCrop"))]
)
def test_channels_first(case, major, tmp_path):
    """TensorFlow lacks many of these kernels on a CPU, so the channels-last twin gives the expected values."""
    twin = case.model(major)
    [x], layer = records(twin), twin.layers[-1]
    [y] = predict(twin, [x])
    x, y = np.moveaxis(x, -1, 1), np.moveaxis(y, -1, 1)
    config = layer.get_config() | {"data_format": "channels_first"}
    model = build(VERSIONS[major], type(layer).from_config(config), x.shape[1:])
    assert_matches(model, tmp_path, [".h5"], inputs=[x], expected=[y])
