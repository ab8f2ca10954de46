"""Whole networks: those of keras.applications with random weights, and the trained ones of the corpus."""

import keras
import numpy as np
import pytest
import tf_keras
from ai_edge_litert.interpreter import Interpreter

import nnexport
from tests.corpus import CONVERTER_OPS, calibration_records, model_meta
from tests.formats.keras.helpers import assert_close, predict, run, save, scrambled

NAMES = ["MobileNet", "MobileNetV2", "MobileNetV3Small", "EfficientNetB0", "EfficientNetV2B0", "ResNet50"]
NAMES += ["DenseNet121", "InceptionV3", "Xception", "ConvNeXtTiny"]


@pytest.mark.parametrize(
    ("k", "name", "suffix"),
    [pytest.param(keras, name, (".keras", ".h5")[index % 2], id=name) for index, name in enumerate(NAMES)]
    + [pytest.param(tf_keras, "MobileNetV3Small", ".h5", id="with-TFOpLambda")],
)
def test_an_application_matches_keras(k, name, suffix, tmp_path):
    shape = (75, 83, 3) if "ception" in name else (40, 56, 3)
    model = getattr(k.applications, name)(weights=None, input_shape=shape, classes=10, classifier_activation=None)
    random = np.random.default_rng(0)
    x = (random.uniform(0, 128, (6, *shape)) + random.uniform(0, 128, (6, 1, 1, 3))).astype(np.float32)
    # With the statistics of these very records, their differences neither fade nor explode on the way.
    for layer in scrambled(model).layers:
        if isinstance(layer, k.layers.BatchNormalization):
            layer.momentum = 0.0
    model(x, training=True)
    path = save(model, tmp_path, suffix)
    assert_close(run(nnexport.export(path, batch=2, check=False).data, [x[:2]]), predict(model, [x[:2]]), 1e-3)
    path.unlink()


@pytest.mark.parametrize("name", CONVERTER_OPS)
def test_a_trained_model_matches_keras_in_no_more_ops_than_the_converter(corpus, name):
    folder = corpus / "models" / name
    meta, x = model_meta(folder), calibration_records(folder)[::11][:4]
    model = (keras if meta["keras_major"] == 3 else tf_keras).models.load_model(folder / "model.h5", compile=False)
    data = nnexport.export(folder / "model.h5").data
    found = np.concatenate([run(data, [record[None]])[0] for record in x])
    assert_close([found], predict(model, [x]))
    interpreter = Interpreter(model_content=data)
    codes = [op["op_name"] for op in interpreter._get_ops_details()]
    assert len(codes) <= CONVERTER_OPS[name]
    assert not {"TRANSPOSE", "SHAPE", "PACK"} & set(codes)
