"""TFLite files with loops, state, several signatures, custom ops and sparse weights, against TensorFlow's results."""

import re

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import nnexport
from nnexport import flatbuffer, ops
from nnexport.errors import ExportWarning, NotSupportedError, UsageError
from nnexport.graph import Constant, DType, Emitter, Graph, Module, Signature, Tensor
from nnexport.runtime import Runner
from tests.flatbuffer.samples import packed, schema

pytestmark = pytest.mark.filterwarnings("ignore:output .*:nnexport.errors.ExportWarning")  # the weights are untrained


@pytest.fixture
def case(corpus):
    def paths(name):
        folder = corpus / "reach" / f"tflite_{name}"
        with np.load(folder / "io.npz") as stored:
            outputs = [stored[key] for key in sorted(stored) if key.startswith("output")]
            return folder / "model.tflite", stored["input_0"], outputs

    return paths


def by_signature(data, key, records):
    """On LiteRT directly, in order, with float in and out."""
    runner = Interpreter(model_content=data).get_signature_runner(key)
    ((name, details),) = runner.get_input_details().items()
    return np.array([next(iter(runner(**{name: x.reshape(details["shape"])}).values())) for x in records])


def outputs_of(data, records, kernels="xnnpack"):
    runner = Runner(data, kernels)
    return runner.run_many([records.reshape(-1, *runner.graph.inputs[0].shape)])


def decibels(expected, found):
    return 10 * np.log10(np.square(expected).sum() / np.square(found.reshape(expected.shape) - expected).sum())


def weighted_types(graph):
    return [node.dtype for node in graph.nodes if isinstance(node.op, ops.WeightedOp)]


def graphs_of(data):
    return {s.graph.named_signature.key: s.graph for s in flatbuffer.inlined(flatbuffer.read_contents(data))}


@pytest.mark.parametrize("name", ["while_gru", "stateful_variables", "two_signatures", "sparse"])
def test_float_is_right(case, name):
    path, records, (expected,) = case(name)
    data = nnexport.export(path, golden=path.with_name("io.npz")).data
    found = by_signature(data, "serving_default", records)
    np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=1e-3)


@pytest.mark.parametrize("name", ["while_gru", "stateful_variables", "sparse"])
def test_int8_is_close_on_litert_and_micro(case, name):
    path, records, (expected,) = case(name)
    data = nnexport.export(path, quantize="int8", data=path.with_name("data.npz"), per_layer=True).data
    assert set(weighted_types(flatbuffer.read(data))) == {DType.INT8}
    for kernels in ("xnnpack", "micro"):
        assert decibels(expected, outputs_of(data, records, kernels)[0]) > 15


def test_a_variable_is_not_blamed_for_the_error(case):
    path = case("stateful_variables")[0]
    report = nnexport.export(path, quantize="int8", data=path.with_name("data.npz"), per_layer=True).report
    assert min(error["own_sqnr_db"] for error in report.to_dict()["layer_errors"]) > 30
    assert re.search(r"ops +11: ", str(report))  # with those that make and name the variable


def test_the_header_of_a_model_with_state_names_what_micro_needs(case, tmp_path):
    nnexport.export(case("stateful_variables")[0], tmp_path / "stream.cc")
    header = (tmp_path / "stream.h").read_text()
    for needed in ("AddCallOnce", "AddVarHandle", "AddReadVariable", "AddAssignVariable", "kVariableCount = 1"):
        assert needed in header


def test_signatures_are_quantized_together_and_share_their_weights(case):
    path, records, _ = case("two_signatures")
    data = nnexport.export(path, quantize="int8 | io=float32", data=records).data
    graphs = graphs_of(data)
    assert list(graphs) == ["embed", "serving_default"]
    for key, graph in graphs.items():
        assert set(weighted_types(graph)) == {DType.INT8}
        assert decibels(by_signature(path.read_bytes(), key, records), by_signature(data, key, records)) > 30
    shared = [tensor.data for graph in graphs.values() for tensor in graph.tensors if tensor.shape == (12, 8)]
    assert np.shares_memory(*shared)


def test_a_signature_can_be_picked(case):
    path, records, _ = case("two_signatures")
    data = nnexport.export(path, signature="embed", target="micro").data
    assert list(graphs_of(data)) == ["embed"]
    np.testing.assert_allclose(*(by_signature(one, "embed", records) for one in (data, path.read_bytes())), atol=1e-5)
    with pytest.raises(UsageError, match="did you mean 'embed'"):
        nnexport.export(path, signature="embd")
    with pytest.raises(NotSupportedError, match="Micro can call only one"):
        nnexport.export(path, target="micro")


@pytest.mark.parametrize(("width", "kept", "quantized"), [(6, "decode", "encode"), (3, "encode", "decode")])
def test_a_signature_that_the_data_does_not_fit_stays_in_float_and_says_so(width, kept, quantized):
    random, graphs = np.random.default_rng(0), []
    for key, shape in (("encode", (3, 6)), ("decode", (6, 3))):
        graphs.append(graph := Graph([Tensor("x", (1, shape[1]))]))
        graph.outputs = [
            Emitter(graph, key, (key,)).add(ops.FullyConnected(), *graph.inputs, random.normal(size=shape))
        ]
        graph.signature = Signature(key, ("x",), ("y",))
    with pytest.warns(ExportWarning, match=f"does not fit the inputs of signature '{kept}', so that stays in float32"):
        data = nnexport.export(Module(graphs), quantize="int8", data=random.normal(size=(40, width))).data
    types = {key: weighted_types(graph) for key, graph in graphs_of(data).items()}
    assert types == {kept: [DType.FLOAT32], quantized: [DType.INT8]}


def custom_ops(data):
    return [(node.op.code, node.op.custom_options) for node in flatbuffer.read(data).nodes if "custom" in vars(node.op)]


@pytest.mark.filterwarnings("ignore:the verifier cannot judge", "ignore:.* output .count. is constant")
def test_detection_passes_through_and_the_rest_is_quantized_around_it(case):
    path, records, expected = case("detection")
    data = nnexport.export(path, golden=path.with_name("io.npz")).data
    for wanted, found in zip(expected, outputs_of(data, records), strict=True):
        np.testing.assert_allclose(found.reshape(wanted.shape), wanted, atol=1e-3)
    with pytest.warns(ExportWarning, match="accuracy is judged on what TFLite_Detection_PostProcess reads"):
        small = nnexport.export(path, quantize="int8", data=records).data
    assert custom_ops(small) == custom_ops(data) == custom_ops(path.read_bytes())
    assert set(weighted_types(flatbuffer.read(small))) == {DType.INT8}
    assert decibels(expected[2], outputs_of(small, records)[2]) > 25  # the scores


@pytest.mark.filterwarnings("ignore:the verifier cannot judge", "ignore:.*ExampleSin.* stays in float32")
@pytest.mark.parametrize(
    ("scheme", "weights"), [(None, ["float32"] * 2), ("int8", ["int8", "float32"]), ("dynamic", ["int8"] * 2)]
)
def test_an_op_that_no_runtime_has_survives(case, scheme, weights):
    path, records, (expected,) = case("unknown_op")
    result = nnexport.export(path, quantize=scheme, data=records if scheme == "int8" else None)
    assert "not checked: the custom op ExampleSin" in str(result.report)
    assert custom_ops(result.data) == custom_ops(path.read_bytes())
    graph = flatbuffer.read(result.data)
    assert [str(node.inputs[1].dtype) for node in graph.nodes if isinstance(node.op, ops.WeightedOp)] == weights
    stored = schema.ModelT.InitFromPackedBuf(result.data, 0)
    (code,) = (code for code in stored.operatorCodes if code.customCode)
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.SIN
    assert decibels(expected, outputs_of(packed(stored), records)[0]) > (25 if scheme else 100)


def test_what_lies_beyond_the_outputs_does_not_matter(case):
    path, records, _ = case("unknown_op")
    first = flatbuffer.read(path.read_bytes()).nodes[0]
    data = nnexport.export(path, outputs=first.name, target="micro").data
    assert isinstance(first.inputs[1], Constant)
    assert flatbuffer.read(data).output_names == (first.name,)
    np.testing.assert_allclose(outputs_of(data, records)[0][:, 0], records @ first.inputs[1].data.T, atol=1e-5)
    with pytest.raises(UsageError, match="no layer or computed tensor is called 'nowhere'"):
        nnexport.export(path, outputs="nowhere")
