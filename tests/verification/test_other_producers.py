"""What other producers write and a runtime computes correctly has no fault, unless a scale is damaged."""

from dataclasses import replace

import numpy as np
import pytest

from nnexport import flatbuffer, ops
from nnexport.graph import Constant, DType, Node, Quantization, Tensor
from nnexport.runtime import Runner
from nnexport.verification import verify
from tests.flatbuffer.samples import bare_run, packed, quantized_conv, scaled, schema, single, to_bytes, unpacked


@pytest.mark.parametrize("target", ["litert", "micro"])
@pytest.mark.parametrize("case", ["verify_lstm_int8", "verify_stateful_int8"])
def test_a_healthy_file_passes_until_any_scale_is_nan(corpus, case, target):
    data = bytearray((corpus / "reach" / case / "model.tflite").read_bytes())
    assert verify(bytes(data), target=target).passed
    subgraphs = schema.ModelT.InitFromPackedBuf(data).subgraphs
    parameters = [tensor.quantization for subgraph in subgraphs for tensor in subgraph.tensors]
    all_scales = [found.scale for found in parameters if found and found.scale is not None]
    assert all_scales
    for scales in all_scales:  # they are views of the bytes
        healthy, scales[-1] = scales[-1], np.nan
        assert not verify(bytes(data), target=target).passed
        scales[-1] = healthy


def test_a_nan_scale_is_a_fault_on_a_tensor_that_nothing_uses():
    model = unpacked(quantized_conv())
    damaged = schema.QuantizationParametersT(scale=[np.nan], zeroPoint=[0])
    model.subgraphs[0].tensors.append(schema.TensorT(name="spare", shape=[1], type=DType.INT8, quantization=damaged))
    assert "'spare' has a scale that is NaN" in str(verify(packed(model)))


@pytest.mark.parametrize("target", ["litert", "micro"])
@pytest.mark.parametrize("op", [ops.Opaque(name="SVDF"), ops.Opaque(name="SignalWindow", custom=True)], ids=repr)
def test_an_op_without_rules_is_unchecked(op, target):
    x, y = scaled("x", (1, 4), 0.1), scaled("y", (1, 4), 0.1)
    verdict = verify(to_bytes(single(op, [x], y)), target=target)
    assert (verdict.passed, len(verdict.unchecked)) == (True, 1)
    assert not verify(to_bytes(single(op, [x], replace(y, quantization=Quantization.of(np.nan)))), target=target)


def test_only_micro_takes_a_bias_with_the_weights_axis():
    pytest.importorskip("tflite_micro")
    healthy = quantized_conv()
    model = unpacked(healthy)
    model.subgraphs[0].tensors[model.subgraphs[0].operators[0].inputs[2]].quantization.quantizedDimension = 3
    x = np.random.default_rng(0).normal(size=healthy.inputs[0].shape)
    np.testing.assert_array_equal(Runner(packed(model), "micro").run([x]), Runner(healthy, "micro").run([x]))
    assert "along axis 3" in str(verify(packed(model), target="litert"))


@pytest.mark.parametrize("kernels", ["builtin", "micro"])
def test_an_int8_softmax_may_fill_int16(kernels):
    pytest.importorskip("tflite_micro")
    graph = single(ops.Softmax(), [scaled("x", (1, 2), 0.1)], scaled("p", (1, 2), 1 / 65535, -32768, DType.INT16))
    wide = scaled("y", (1, 2), 1 / 65535, 0, DType.INT32)
    graph.outputs = graph.insert(Node(ops.Quantize(), graph.outputs, [wide])).outputs
    np.testing.assert_allclose(Runner(graph, kernels).run([np.array([[0, 1.0]])])[0], [[0.269, 0.731]], atol=1e-3)


def test_micro_divides_int32():
    pytest.importorskip("tflite_micro")
    graph = single(ops.Div(), [Tensor("x", (2,), DType.INT32), Constant.of([3, 4])], Tensor("y", (2,), DType.INT32))
    assert Runner(graph, "micro").run([np.int32([7, 100])])[0].tolist() == [2, 25]


def test_tensorflows_bidirectional_lstm_is_as_wrong_as_its_faults_say(corpus):
    """The converter gives both directions the scale of their join, though neither last op can rescale to it."""
    folder = corpus / "reach" / "lstm_stacked_bidirectional"
    records = np.load(folder / "data.npz")["input_0"].reshape(-1, 1, 24, 3)[:20]
    theirs, in_float = ((folder / f"tf_{name}.tflite").read_bytes() for name in ("int8", "float"))
    faulty, graph = {fault.name for fault in verify(theirs).faults}, flatbuffer.read(theirs)
    for node in [node for node in graph.nodes if node.name in faulty]:
        copied, result = node.inputs[0 if isinstance(node.op, ops.ReverseV2) else -2], node.output
        graph.rewire(node, outputs=[replace(result, name=f"{result.name}:copy", quantization=copied.quantization)])
        graph.insert(Node(ops.Quantize(), [node.output], [result]))

    def squared_error(data):
        before, after = graph.inputs[0].quantization, graph.outputs[0].quantization
        found = [after.dequantize(bare_run(data, before.quantize(x, DType.INT8))[0]) for x in records]
        return np.square(np.subtract(found, [bare_run(in_float, x)[0] for x in records])).mean()

    assert len(faulty) == 2 and verify(to_bytes(graph))
    assert squared_error(theirs) > 2 * squared_error(to_bytes(graph))


def test_micro_casts_to_uint32_for_its_signal_ops():
    pytest.importorskip("tflite_micro")
    op = ops.Cast(in_data_type=DType.INT32, out_data_type=DType.UINT32)
    graph = single(op, [Tensor("x", (2,), DType.INT32)], Tensor("y", (2,), DType.UINT32))
    assert Runner(graph, "micro").run([np.int32([7, 2**31 - 1])])[0].tolist() == [7, 2**31 - 1]
