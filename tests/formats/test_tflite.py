import zipfile

import numpy as np
import pytest

from nnexport import flatbuffer, ops
from nnexport.errors import ExportWarning, FormatError, LimitError, ShapeError
from nnexport.formats.tflite import is_quantized, load_tflite
from nnexport.graph import Constant, DType, Emitter, Graph, Node, Tensor
from nnexport.runtime import Runner
from nnexport.verification import verify
from tests.flatbuffer.samples import (
    bare_run,
    network,
    noise,
    packed,
    quantized_conv,
    single,
    to_bytes,
    unpacked,
)

I32 = DType.INT32
X, Y = Tensor("x", (1, 3)), Tensor("y", (1, 3))


@pytest.fixture
def saved(tmp_path):
    def save(model):
        path = tmp_path / "model.tflite"
        path.write_bytes(to_bytes(model) if isinstance(model, Graph) else packed(model))
        return path

    return save


def opened(graph, **axes):
    """The graph as a converter writes it when these tensors have open axes."""
    model = unpacked(graph)
    for tensor in model.subgraphs[0].tensors:
        for axis in axes.get((tensor.name or b"").decode(), ()):
            tensor.shapeSignature = list(tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature)
            tensor.shapeSignature[axis] = -1
    return model


def put(graph, op, inputs, name, shape, dtype=DType.FLOAT32):
    inputs = [value if isinstance(value, Tensor) else Constant.of(value) for value in inputs]
    return graph.insert(Node(op, inputs, [Tensor(name, shape, dtype)])).output


def codes(graph):
    return [node.op.code for node in graph.nodes]


def flattener():
    """Reshapes to (batch times height, the rest), by way of integer, unmodelled and float arithmetic on its shape."""
    graph = Graph([x := Tensor("x", (1, 1, 1, 2))])
    shape = put(graph, ops.ShapeOf(), [x], "shape", (4,), I32)
    sizes = put(graph, ops.Opaque(name="UNSORTED_SEGMENT_PROD"), [shape, [0, 0, 1, 1], 2], "sizes", (2,), I32)
    real = put(graph, ops.Cast(in_data_type=I32, out_data_type=DType.FLOAT32), [sizes], "real", (2,))
    whole = put(graph, ops.Cast(in_data_type=DType.FLOAT32, out_data_type=I32), [real], "whole", (2,), I32)
    flat = put(graph, ops.Reshape(), [x, whole], "flat", (1, 1))
    graph.outputs = [put(graph, ops.Softmax(), [flat], "y", (1, 1))]
    return opened(graph, x=[0, 1, 2], flat=[0, 1], y=[0, 1])


def test_corpus_files_keep_their_results_and_names(corpus):
    paths = sorted(corpus.glob("models/*/model_float.tflite"))
    assert len(paths) == 6
    for path in paths:
        data, graph = path.read_bytes(), load_tflite(path)
        stored, record = flatbuffer.read(data), noise(*graph.inputs[0].shape)
        assert not {"SHAPE", "PACK"} & set(codes(graph))
        assert not is_quantized(graph)
        assert (graph.input_names, graph.output_names) == (stored.input_names, stored.output_names)
        assert graph.metadata == stored.metadata
        np.testing.assert_array_equal(bare_run(to_bytes(graph), record), bare_run(data, record))


def test_an_open_batch_takes_any_size(corpus):
    path, records = corpus / "models/resnet8_cifar10/model_float.tflite", noise(3, 32, 32, 3)
    graph = load_tflite(path, batch=3)
    assert graph.outputs[0].shape == (3, 10)
    np.testing.assert_array_equal(Runner(graph, "builtin").run([records]), bare_run(path.read_bytes(), records))


def test_shape_arithmetic_is_folded(saved):
    path, records = saved(flattener()), noise(2, 3, 5, 2)
    graph = load_tflite(path, "3:5:2", batch=2)
    assert (codes(graph), graph.outputs[0].shape) == (["RESHAPE", "SOFTMAX"], (6, 10))
    np.testing.assert_array_equal(Runner(graph, "builtin").run([records]), bare_run(path.read_bytes(), records))
    assert verify(path)[1:] == ((), ())


@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("RANGE", [1, 7, 2], [1, 3, 5]),
        ("RANGE", [0, 2**30, 1], None),
        ("RANGE", [0, 5, 0], None),
        ("FLOOR_DIV", [[7, -7], 2], [3, -4]),
        ("FLOOR_DIV", [[7, 8, 9], 0], None),
        ("FLOOR_MOD", [[7, -7], 3], [1, 2]),
        ("SELECT_V2", [[True, False], [1, 2], 9], [1, 9]),
        ("SEGMENT_SUM", [[1, 2, 3], [0, 1, 2]], None),
    ],
)
def test_unmodelled_ops_on_sizes(saved, name, inputs, expected):
    graph = load_tflite(saved(single(ops.Opaque(name=name), inputs, Tensor("y", (3,), I32))))
    assert (None if len(graph) else graph.outputs[0].data.tolist()) == expected


def test_open_sizes_must_be_given_and_must_fit(saved):
    with pytest.raises(ShapeError, match=r"model\.tflite: input 'x' has the open shape \?:\?:\?:2"):
        load_tflite(saved(flattener()))
    with pytest.raises(LimitError):
        load_tflite(saved(flattener()), "100000:100000:2")
    with pytest.raises(ShapeError, match=r"op 'flat' \(RESHAPE\): cannot reshape"):
        load_tflite(saved(opened(network(), image=[0])), batch=2)


def test_placeholder_sizes_are_no_fault(saved):
    graph = Graph([x := Tensor("x", (1, 1, 1, 3))])
    graph.outputs = [
        put(graph, ops.Conv2D(padding=ops.Padding.VALID), [x, noise(2, 3, 3, 3), noise(2)], "y", (1, 1, 1, 2))
    ]
    path = saved(opened(graph, x=[0, 1, 2], y=[0, 1, 2]))
    assert (verify(path).passed, len(verify(path).unchecked)) == (True, 1)
    assert load_tflite(path, (5, 6, 3)).outputs[0].shape == (1, 3, 4, 2)


def test_the_batch_passes_through_an_op_that_we_do_not_model(saved):
    graph = Graph([X])
    summed = put(graph, ops.Opaque(name="BITCAST"), [X], "summed", (1, 3))
    graph.outputs = [put(graph, ops.Neg(), [summed], "y", (1, 3))]
    loaded = load_tflite(saved(opened(graph, x=[0], summed=[0], y=[0])), batch=4)
    assert (loaded.nodes[1].op, loaded.outputs[0].shape) == (ops.Neg(), (4, 3))


def test_a_size_that_depends_on_the_data_stays_open(saved):
    graph = Graph([X])
    found = put(graph, ops.Opaque(name="WHERE"), [X], "found", (1, 2), DType.INT64)
    count = put(graph, ops.ShapeOf(), [found], "count", (2,), I32)
    graph.outputs = [count, put(graph, ops.Sum(keep_dims=True), [found, [1]], "y", (1, 1), DType.INT64)]
    data = to_bytes(load_tflite(saved(opened(graph, x=[0], found=[0], y=[0]))))
    assert [values.tolist() for values in bare_run(data, np.float32([[0, 1, 1]]))] == [[2, 2], [[1], [2]]]
    assert [finding.code for finding in verify(data).unchecked] == ["WHERE", "SHAPE", "SUM"]


def test_half_precision_constants_become_float(saved):
    graph, weights = Graph([X]), noise(3, 3).astype(np.float16)
    widened = Emitter(graph, "weights", ()).add(ops.Dequantize(), weights)
    graph.outputs = [Emitter(graph, "y", ()).add(ops.FullyConnected(), X, widened)]
    (node,) = load_tflite(saved(graph)).nodes
    assert node.inputs[1].dtype is DType.FLOAT32
    np.testing.assert_array_equal(node.inputs[1].data, weights)


def test_a_float_sum_is_made_ready_for_int16(saved):
    assert load_tflite(saved(single(ops.Add(pot_scale_int16=True), [X, X], Y))).nodes[0].op == ops.Add()


def test_a_quantized_file_is_told_apart(saved):
    assert is_quantized(load_tflite(saved(quantized_conv())))


def test_a_file_without_a_signature_gets_one(saved):
    model = unpacked(network())
    model.signatureDefs = None
    (signature,) = unpacked(load_tflite(saved(model))).signatureDefs
    assert (signature.signatureKey, signature.inputs[0].name) == (b"serving_default", b"image")


def test_what_is_left_out_draws_a_warning(saved):
    graph = network()
    graph.metadata = {"OfflineMemoryAllocation": bytes(16), "other": b"PK\x05\x06"}
    with pytest.warns(ExportWarning, match="offline memory plan"):
        assert "OfflineMemoryAllocation" not in (kept := load_tflite(saved(graph)).metadata) and "other" in kept


def test_packed_files_are_kept_without_metadata_too(saved):
    path = saved(network())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    assert load_tflite(saved(load_tflite(path))).description.files == {"labels.txt": b"cat\ndog\n"}


def test_unusable_files(saved, tmp_path):
    with pytest.raises(FormatError, match="cannot be read"):
        load_tflite(tmp_path)
    with pytest.raises(ShapeError, match="other shapes"):
        load_tflite(saved(single(ops.Neg(), [X], Tensor("y", (4,)))))
    with pytest.raises(ShapeError, match="no outputs"):
        load_tflite(saved(Graph([X])))
