"""Small graphs, and a second reader and writer of files: LiteRT's generated object API."""

from dataclasses import replace

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nnexport import flatbuffer, ops
from nnexport.graph import Constant, DType, Emitter, Graph, Node, Quantization, Tensor

SAME = ops.Padding.SAME


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def scaled(name, shape, scale=0.05, zero_point=0, dtype=DType.INT8):
    return Tensor(name, shape, dtype, Quantization.of(scale, zero_point))


def stored(values, dtype, scale, zero_point=0, axis=0):
    data = np.asarray(values, dtype.numpy)
    return Constant("", data.shape, dtype, Quantization.of(np.asarray(scale), zero_point, axis), data=data)


def single(op, inputs, *outputs):
    """A graph of one node, taken as it is given."""
    inputs = [value if isinstance(value, Tensor) else Constant.of(value) for value in inputs]
    graph = Graph(dict.fromkeys(x for x in inputs if not isinstance(x, Constant) and not x.is_variable))
    graph.insert(Node(op, inputs, list(outputs)))
    graph.outputs = list(outputs)
    return graph


def network():
    image = Tensor("image", (1, 5, 6, 3))
    graph = Graph([image])
    conv = ops.Conv2D(padding=SAME, stride_h=2, dilation_w_factor=2, fused_activation_function=ops.Activation.RELU6)
    x = Emitter(graph, "conv", ()).add(conv, image, noise(4, 3, 2, 3), noise(4))
    x = Emitter(graph, "shift", ()).add(ops.Add(fused_activation_function=ops.Activation.RELU), x, noise(4, seed=1))
    x = Emitter(graph, "flat", ()).add(ops.Reshape(), x, [1, 72])
    x = Emitter(graph, "dense", ()).add(ops.FullyConnected(), x, noise(7, 72) / 9)
    graph.outputs = [Emitter(graph, "scores", ()).add(ops.Softmax(beta=0.5), x)]
    return graph


WEIGHT_SCALES = np.array([0.01, 0.02, 0.005, 0.04], np.float32)


def quantized_conv(dtype=DType.INT8, op=None, **changes):
    """A sound convolution. `changes` maps x, weights, bias or y to another tensor, or to new values of its fields."""
    values = np.random.default_rng(0).integers(-127, 128, (4, 3, 2, 3))
    bias_type = DType.INT64 if dtype is DType.INT16 else DType.INT32
    parts = {
        "x": scaled("x", (1, 5, 6, 3), 0.05, dtype=dtype),
        "weights": stored(values, DType.INT8, WEIGHT_SCALES),
        "bias": stored([100, -200, 300, 0], bias_type, WEIGHT_SCALES * np.float32(0.05)),
        "y": scaled("y", (1, 5, 6, 4), 0.5, dtype=dtype),
    }
    for name, change in changes.items():
        parts[name] = change if isinstance(change, Tensor) else replace(parts[name], **change)
    return single(op or ops.Conv2D(padding=SAME), [parts["x"], parts["weights"], parts["bias"]], parts["y"])


def to_bytes(graph):
    return flatbuffer.write(graph).to_bytes()


def unpacked(data):
    return schema.ModelT.InitFromPackedBuf(to_bytes(data) if isinstance(data, Graph) else data, 0)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def bare_run(data, *inputs, resolver=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
    """The interpreter with nothing of ours around it. It takes whatever shapes the inputs have."""
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    for detail, values in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(detail["index"], values.shape)
    interpreter.allocate_tensors()
    for detail, values in zip(interpreter.get_input_details(), inputs):
        interpreter.set_tensor(detail["index"], values)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
