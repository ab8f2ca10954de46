import pytest

from nnexport import formats, passes
from tests.passes.helpers import codes

# The ops in TensorFlow's conversion of each Keras model.
CONVERTERS_OPS = {
    "ad_autoencoder": 10,
    "mobilenetv3_small_imagenet": 116,
    "resnet8_cifar10": 16,
    "streaming_wakeword": 11,
    "vww_mobilenetv1": 31,
}


@pytest.mark.parametrize("name", CONVERTERS_OPS)
def test_keras_models_need_no_more_ops_than_the_converter(corpus, name):
    graph = formats.load(corpus / "models" / name / "model.h5").lower()
    passes.optimize(graph)
    assert len(graph) <= CONVERTERS_OPS[name]
    assert not {"TRANSPOSE", "SHAPE", "PACK"} & set(codes(graph))
