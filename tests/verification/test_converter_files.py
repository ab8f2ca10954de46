"""Files that TensorFlow's converter writes must pass as what they are."""

import numpy as np
import pytest

import nnexport
from nnexport import flatbuffer
from nnexport.runtime import Runner
from nnexport.verification import verify
from tests.flatbuffer.samples import bare_run, to_bytes
from tests.ops.kernels import left_on_cpu
from tests.passes.helpers import codes


@pytest.fixture(scope="module")
def resnet(corpus):
    import tensorflow as tf
    import tf_keras

    model = tf_keras.models.load_model(corpus / "models/resnet8_cifar10/model.h5", compile=False)
    return tf.function(model).get_concrete_function(tf.TensorSpec([None, 32, 32, 3])), model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scheme", ["int8", "int16", "dynamic", "float16"])
def test_the_converters_resnet_passes(corpus, resnet, scheme):
    import tensorflow as tf

    records = np.load(corpus / "models/resnet8_cifar10/calib.npz")["x"][:8, None].astype(np.float32)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([resnet[0]])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if scheme.startswith("int"):
        converter.representative_dataset = lambda: ([record] for record in records)
    if scheme == "int16":
        converter.target_spec.supported_ops = [
            tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        ]
    if scheme == "float16":
        converter.target_spec.supported_types = [tf.float16]
    data = converter.convert()

    verdict = verify(data, expect=scheme)
    assert (verdict.faults, verdict.unchecked) == ((), ())
    assert not verify(data, expect="int16" if scheme == "int8" else "int8").passed
    rewritten = to_bytes(flatbuffer.read(data))
    assert len(rewritten) < len(data)
    np.testing.assert_array_equal(bare_run(rewritten, records[0]), bare_run(data, records[0]))


@pytest.mark.parametrize("target", ["litert", "micro"])
def test_the_published_files_pass(corpus, target):
    verdicts = [verify(path, target=target) for path in corpus.glob("models/*/*.tflite")]
    assert [(verdict.faults, verdict.unchecked) for verdict in verdicts] == [((), ())] * 6


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("width", "is_dropped"), [(6, True), (-1, False)])
def test_shape_arithmetic_is_a_fault_for_ethos_u_unless_vela_drops_it(tmp_path, width, is_dropped):
    import tensorflow as tf

    flatten = tf.function(lambda x: tf.tanh(tf.reshape(x, [tf.shape(x)[0], width])))
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [flatten.get_concrete_function(tf.TensorSpec([None, 2, 3]))]
    )
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [[np.float32([[[-2, 0, 1], [1, 2, 3]]])]]
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    data = converter.convert()
    assert "SHAPE" in codes(flatbuffer.read_contents(data).subgraphs[0].graph)
    assert (left_on_cpu(data, tmp_path) == []) is is_dropped
    assert verify(data, target="ethos-u").passed is is_dropped


@pytest.mark.filterwarnings("ignore")
def test_a_list_that_a_loop_grows_is_a_fault_for_micro_until_it_is_exported(tmp_path):
    """Micro loads such a file, and then copies too few or too many bytes."""
    import tensorflow as tf

    pytest.importorskip("tflite_micro")
    sums = tf.function(lambda x: tf.scan(tf.add, x, tf.zeros([3])), autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([sums.get_concrete_function(tf.TensorSpec([4, 3]))])
    (path := tmp_path / "m.tflite").write_bytes(converter.convert())
    assert verify(path) and "plans its memory once" in str(verify(path, target="micro").faults)
    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    np.testing.assert_array_equal(Runner(nnexport.export(path, target="micro").data, "micro").run([x])[0], x.cumsum(0))
