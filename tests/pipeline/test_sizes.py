"""Open and listed sizes, on the real interpreter, against ONNX Runtime or an export at that one size."""

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

import nnexport
from nnexport.errors import NotSupportedError, UsageError
from nnexport.passes.resizing import opening
from tests.command import run

pytestmark = [pytest.mark.usefixtures("scratch"), pytest.mark.filterwarnings("ignore::nnexport.ExportWarning")]
FAST = "int8 | effort=fast"


def values(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def saved(signature, body, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> net {signature} {{ {body} }}')
    for name, given in weights.items():
        array = values(*given) / 3 if isinstance(given, tuple) else np.asarray(given)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, "net.onnx")
    return lambda x: onnxruntime.InferenceSession("net.onnx").run(None, {"x": x})[0]


def resized_run(file, x):
    interpreter = Interpreter(model_content=bytes(file))
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.resize_tensor_input(source["index"], x.shape, strict=True)
    interpreter.allocate_tensors()
    interpreter.set_tensor(source["index"], stored(source, x))
    interpreter.invoke()
    return real(result, interpreter.get_tensor(result["index"]))


def stored(port, x):
    scale, zero = port["quantization"]
    bounds = np.iinfo(port["dtype"]) if scale else None
    return np.clip(np.rint(x / scale) + zero, bounds.min, bounds.max).astype(port["dtype"]) if scale else x


def real(port, y):
    scale, zero = port["quantization"]
    return (y.astype(np.float32) - zero) * scale if scale else y


def assert_near(got, expected, quantize):
    assert got.shape == expected.shape
    assert np.linalg.norm(got - expected) <= (0.1 if quantize else 1e-4) * np.linalg.norm(expected)


def options(quantize, *record):
    return {"quantize": quantize, "data": values(40, *record)} if quantize else {}


@pytest.mark.parametrize("quantize", [None, FAST])
@pytest.mark.parametrize("source", ["digits.ini", "digits.keras", "digits.onnx", "fixed.tflite"])
def test_an_open_batch_gives_each_record_what_a_fixed_file_does(source, quantize):
    nnexport.export("digits.keras", "fixed.tflite")
    data = "digits.npz" if source in ("digits.ini", "digits.onnx") else "digits_nhwc.npz"
    given = {"quantize": quantize, "data": data} if quantize else {}
    fixed, opened = nnexport.export(source, **given), nnexport.export(source, batch="any", **given)
    x = np.load(data)["x"][:7].astype(np.float32)
    expected = np.concatenate([resized_run(fixed, record[None]) for record in x])
    np.testing.assert_allclose(resized_run(opened, x), expected, atol=1e-5)
    assert "resizable as any:" in str(opened.report) and "resized" in str(opened.report)


def u_net():
    return saved(
        "(float[batch, 3, h, w] x) => (float[batch, 2, oh, ow] y)",
        """down = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, a)
        pooled = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(down)
        same = Conv<strides=[2, 2], auto_pad="SAME_UPPER">(pooled, c)
        mean = GlobalAveragePool(same) gated = Add(pooled, mean)
        up = Resize<mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor">(gated, , two)
        y = ConvTranspose<strides=[2, 2]>(up, b)""",
        a=(4, 3, 3, 3),
        c=(4, 4, 3, 3),
        b=(4, 2, 2, 2),
        two=np.float32([1, 1, 2, 2]),
    )


@pytest.mark.parametrize("quantize", [None, FAST])
@pytest.mark.parametrize("record", [(3, 16, 24), (3, 17, 13)])
def test_a_convolutional_model_takes_any_image(quantize, record):
    expected = u_net()
    shape = "any:3:any:any" if quantize else f"any:3:any@{record[1]}:any@{record[2]}"
    file = nnexport.export("net.onnx", input_shape=shape, **options(quantize, *record))
    for x in values(1, 3, 21, 38), values(5, 3, 10, 7):
        assert_near(resized_run(file, x), expected(x), quantize)


@pytest.mark.parametrize("quantize", [None, FAST])
def test_a_class_token_and_heads_follow_the_batch(quantize):
    expected = saved(
        "(float[batch, 5, 6] x) => (float[batch, 12] y)",
        """size = Shape<end=1>(x) sizes = Concat<axis=0>(size, rest) tokens = Expand(token, sizes)
        all = Concat<axis=1>(tokens, x) normal = LayerNormalization(all, gain) split = Reshape(normal, heads)
        turned = Transpose<perm=[2, 0, 1, 3]>(split) mixed = MatMul(turned, w)
        back = Transpose<perm=[1, 0, 2, 3]>(mixed) first = Slice(back, zero, two, two) y = Flatten(first)""",
        rest=[1, 6], token=(1, 1, 6), gain=(6,), heads=[0, 6, 2, 3], w=(3, 3), zero=[0], two=[2],
    )  # fmt: skip
    file = nnexport.export("net.onnx", batch="any", **options(quantize, 5, 6))
    assert_near(resized_run(file, x := values(7, 5, 6)), expected(x), quantize)


def test_a_transpose_that_is_idle_for_one_record_is_kept():
    expected = saved("(float[batch, 4, 3] x) => (float[4, batch, 3] y)", "t = Transpose<perm=[1, 0, 2]>(x) y = Tanh(t)")
    assert_near(resized_run(nnexport.export("net.onnx", batch="any"), x := values(5, 4, 3)), expected(x), None)


def recurrent():
    return saved(
        "(float[batch, time, 3] x) => (float[batch, 4] y)",
        """t = Transpose<perm=[1, 0, 2]>(x) steps, last = LSTM<hidden_size=4>(t, w, r) y = Squeeze(last, zero)""",
        w=(1, 16, 3), r=(1, 16, 4), zero=[0],
    )  # fmt: skip


@pytest.mark.parametrize("quantize", [None, FAST])
def test_a_recurrent_layer_takes_any_batch(quantize):
    expected = recurrent()
    file = nnexport.export("net.onnx", batch="any", input_shape="5:3", **options(quantize, 5, 3))
    assert_near(resized_run(file, x := values(6, 5, 3)), expected(x), quantize)


def test_only_an_open_size_unrolls_and_the_user_is_told():
    recurrent()
    line = "export net.onnx --input-shape 5:3 --no-check --batch"
    (warning,) = run(f"{line} any").err.splitlines()
    assert "is unrolled" in warning and "its 5 steps" in warning and "--batch 1,4,8" in warning
    listed = run(f"{line} 1,4,8")
    assert listed.err == "" and "SEQUENCE_LSTM" in listed.out


def test_a_layer_that_ties_the_size_is_named():
    recurrent()
    with pytest.raises(NotSupportedError, match=r"layer '.*list the sizes"):
        nnexport.export("net.onnx", input_shape="any@4:3")
    with pytest.raises(NotSupportedError, match=r"hidden.*list the sizes"):
        nnexport.export("digits.keras", input_shape="any:any:1")


def test_a_factor_that_depends_on_the_size_is_refused():
    saved(
        "(float[batch, 4] x) => (float[batch, 4] y)",
        "size = Shape<end=1>(x) count = Cast<to=1>(size) more = Add(count, one) t = Tanh(x) y = Div(t, more)",
        one=np.float32([1]),
    )
    with pytest.raises(NotSupportedError, match=r"layer 'y'.*depends on the size"):
        nnexport.export("net.onnx", batch="any")


def test_a_wrongly_opened_file_is_caught(monkeypatch):
    u_net()
    computed = opening._Opener._computed
    monkeypatch.setattr(opening._Opener, "_computed", lambda self, sizes: computed(self, sizes + (sizes[0] > 5)))
    with pytest.raises(nnexport.Error):
        nnexport.export("net.onnx", input_shape="3:any@16:any@24")


@pytest.mark.parametrize("quantize", [None, FAST])
@pytest.mark.parametrize(
    ("sizes", "keys"),
    [
        ({"batch": "1,4", "input_shape": "5:3"}, {"batch_1": (1, 5, 3), "batch_4": (4, 5, 3)}),
        ({"input_shape": "5:3; 9:3"}, {"shape_5x3": (1, 5, 3), "shape_9x3": (1, 9, 3)}),
    ],
)
def test_listed_sizes_are_signatures(sizes, keys, quantize):
    expected = recurrent()
    interpreter = Interpreter(model_content=nnexport.export("net.onnx", **sizes, **options(quantize, 5, 3)).data)
    assert set(interpreter.get_signature_list()) == set(keys)
    for key, shape in keys.items():
        runner, x = interpreter.get_signature_runner(key), values(*shape)
        y = runner(x=stored(runner.get_input_details()["x"], x))["y"]
        assert_near(real(runner.get_output_details()["y"], y), expected(x), quantize)


@pytest.mark.parametrize("scheme", ["", f"-q '{FAST}' --data x.npy"])
def test_signatures_share_their_weights(scheme):
    saved("(float[batch, 200] x) => (float[batch, 300] y)", "y = MatMul(x, w)", w=(200, 300))
    np.save("x.npy", values(40, 200))
    one, three = (run(f"export net.onnx --batch {batch} {scheme} --json").json for batch in ("1", "1,4,8"))
    assert three["file"]["bytes"] < 1.2 * one["file"]["bytes"]


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"batch": "any", "target": "micro"}, NotSupportedError, "one size"),
        ({"batch": [1, 2], "target": "micro"}, NotSupportedError, "one size"),
        ({"batch": "many"}, UsageError, "1,4,8, or any"),
        ({"batch": "1,0"}, UsageError, "not possible"),
        ({"batch": "1,2", "input_shape": "any:any:1"}, UsageError, "not both"),
        ({"input_shape": "anything:8:1"}, UsageError, "not a size"),
    ],
)
def test_what_cannot_be_is_refused(given, error, message):
    with pytest.raises(error, match=message):
        nnexport.export("digits.keras", **given)


@pytest.mark.parametrize("batch", ["any", "1,2"])
def test_labels_stay_in_the_file(batch):
    file = nnexport.export("digits.keras", batch=batch, labels=[f"digit {number}" for number in range(10)])
    assert b"digit 9" in file.data


def test_a_file_that_takes_pixels_can_be_resized():
    expected = u_net()
    pixels = np.random.default_rng(0).integers(0, 256, (40, 3, 16, 24), np.uint8)
    given = {"quantize": f"{FAST} | input=pixels", "data": pixels, "preprocess": "scale=1/128 | offset=-1"}
    file = nnexport.export("net.onnx", input_shape="any:3:any:any", **given)
    x = pixels[:3, :, :13, :18].copy()
    assert_near(resized_run(file, x), expected(x / np.float32(128) - 1), FAST)
