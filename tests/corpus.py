"""Facts and records of the corpus's trained models."""

import json

import numpy as np

# The ops in TensorFlow's conversion of each Keras model.
CONVERTER_OPS = {
    "ad_autoencoder": 10,
    "mobilenetv3_small_imagenet": 116,
    "resnet8_cifar10": 16,
    "streaming_wakeword": 11,
    "vww_mobilenetv1": 31,
}


def model_meta(folder):
    return json.loads((folder / "meta.json").read_text())


def calibration_records(folder, count=None):
    """As the model takes them."""
    meta = model_meta(folder)
    return np.load(folder / "calib.npz")["x"][:count] * np.float32(meta["scale"]) + np.float32(meta["offset"])
