"""Graphs as TensorFlow's converter writes them: int64 indices, computed slices, and ops without a description."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import nnexport
from nnexport import flatbuffer, ops
from nnexport.errors import ExportWarning, NotSupportedError
from nnexport.graph import Constant, DType, Emitter, Node, Tensor
from nnexport.lowering.control import repeat
from nnexport.runtime import Runner
from nnexport.runtime.interpreters import program_for, start
from nnexport.verification import verify
from tests.flatbuffer.samples import noise, packed, quantized_conv, schema, to_bytes, unpacked
from tests.passes.helpers import Sketch, codes
from tests.pipeline.test_reach_tflite import decibels, weighted_types

pytest.importorskip("tflite_micro")
pytestmark = pytest.mark.filterwarnings("ignore:output .*", "ignore:the verifier cannot judge", "ignore:the data has")

RECORDS = noise(60, 3, 5)
LONG = ops.ArgMax(output_type=DType.INT64)


@pytest.fixture
def exported(tmp_path):
    def export(graph, **options):
        (tmp_path / "m.tflite").write_bytes(graph if isinstance(graph, bytes) else to_bytes(graph))
        return nnexport.export(tmp_path / "m.tflite", **options).data

    return export


def unknown(s, name, inputs, *results, **fields):
    outputs = [Tensor(s.graph.unique_name(name.lower()), *result) for result in results]
    inputs = [x if isinstance(x, Tensor) else Constant.of(x) for x in inputs]
    return s.graph.insert(Node(ops.Opaque(name=name, **fields), inputs, outputs)).output


def cast(s, x, dtype):
    return s(ops.Cast(in_data_type=x.dtype, out_data_type=dtype), x)


def long(values):
    return Constant("", np.shape(values), DType.INT64, data=np.array(values, np.int64))


@pytest.mark.parametrize("options", [{}, {"quantize": "int8", "data": RECORDS}], ids=["float", "int8"])
def test_an_int64_output_becomes_int32_for_micro(exported, options):
    s = Sketch((3, 5))
    graph = s.giving(s(ops.Reshape(), s(LONG, s.x, 1), [3, 1], name="best"))
    with pytest.warns(ExportWarning, match="int64 became int32 for 'best'"):
        (found,) = Runner(exported(graph, target="micro", **options), "micro").run_many([RECORDS])
    assert found.dtype == np.int32
    assert np.mean(found[..., 0] == RECORDS.argmax(axis=2)) >= (0.97 if options else 1)
    assert flatbuffer.read(exported(graph, **options)).outputs[0].dtype is DType.INT64


def test_int64_indices_inside_a_model_are_narrowed_if_they_fit(exported):
    def model(factor):
        s = Sketch((3, 5))
        place = s(ops.FloorMod(), s(ops.Mul(), s(ops.Sub(), s(LONG, s.x, 1), long(3)), long(factor)), long(4))
        return s.giving(s(ops.Add(), s(ops.Gather(), np.float32([5, 7, 11, 13]), place), cast(s, place, DType.FLOAT32)))

    places = (RECORDS.argmax(axis=2) - 3) * 3 % 4
    (found,) = Runner(exported(model(3), target="micro"), "micro").run_many([RECORDS])
    np.testing.assert_array_equal(found, np.array([5, 7, 11, 13])[places] + places)
    with pytest.raises(NotSupportedError, match="int64"):
        exported(model(2**30), target="micro")


def test_an_int64_input_is_narrowed_only_if_micro_cannot_read_it(exported):
    def model(op, *others):
        s = Sketch()
        s.graph.inputs = [Tensor("ids", (3,), DType.INT64)]
        return s.giving(s(op, *s.graph.inputs, *others))

    runner = Runner(exported(model(ops.Equal(), long([1])), target="micro"), "micro")
    assert runner.run_stored([np.int64([1, 0, 2**32 + 1])])[0].tolist() == [True, False, False]
    with pytest.warns(ExportWarning, match="int64 became int32 for 'ids'"):
        runner = Runner(exported(model(ops.OneHot(), 4, True, False), target="micro"), "micro")
    assert runner.run_stored([np.int32([2, 0, 7])])[0].tolist() == (np.arange(4) == [[2], [0], [7]]).tolist()


def test_an_int64_value_of_a_loop_is_narrowed_unless_it_keeps_growing(exported):
    def model(update):
        s = Sketch((3, 5))
        build = Emitter(s.graph, "loop", ("loop",))
        (last,) = repeat(build, 3, [s(LONG, s.x, 1)], lambda _, values: [build.add(update, values[0], long(2))])
        return s.giving(cast(s, last, DType.FLOAT32))

    (found,) = Runner(exported(model(ops.Maximum()), target="micro"), "micro").run_many([RECORDS])
    np.testing.assert_array_equal(found, RECORDS.argmax(axis=2).clip(2))
    with pytest.raises(NotSupportedError, match="int64"):
        exported(model(ops.Mul()), target="micro")


@pytest.mark.parametrize(
    "masks", [(("begin_mask", 1), ("end_mask", 1)), (("ellipsis_mask", 1),)], ids=["x[:, i]", "x[..., i]"]
)
def test_a_row_at_a_computed_index_is_gathered(exported, masks):
    s = Sketch((3, 5, 4))
    index = s(ops.Sub(), s(ops.ArgMax(), s(ops.Sum(), s.x, [0, 1]), 0), 2)
    begin, end = (s(ops.Pack(values_count=2), 0, at) for at in (index, s(ops.Add(), index, 1)))
    axis, options = 3 - len(masks), {"table": "StridedSliceOptions", "values": (*masks, ("shrink_axis_mask", 2))}
    graph = s.giving(unknown(s, "STRIDED_SLICE", [s.x, begin, end, [1, 1]], [(3, 3 + axis)], **options))
    assert "only constant bounds" in str(verify(to_bytes(graph), target="micro").faults)
    with pytest.raises(NotSupportedError, match="Non-constant"):
        start(program_for(graph, to_bytes(graph), "micro"))
    records = noise(20, 3, 5, 4)
    (found,) = Runner(exported(graph, target="micro"), "micro").run_many([records])
    np.testing.assert_array_equal(found, [x.take(x.sum(axis=(0, 1)).argmax() - 2, axis) for x in records])


def test_a_window_at_a_computed_index_is_gathered(exported):
    s = Sketch((3, 5))
    begin = s(ops.Pack(values_count=2), 0, s(ops.ArgMax(), s(ops.Sum(), s.x, [1]), 0))
    graph = s.giving(unknown(s, "SLICE", [s.x, begin, [-1, 2]], [(3, 2)], table="SliceOptions"))
    (found,) = Runner(exported(graph, target="micro"), "micro").run_many([RECORDS])
    np.testing.assert_array_equal(found, [x[:, x.sum(axis=1).argmax() :][:, :2] for x in RECORDS])


def test_transposes_are_removed_through_a_choice_and_a_reversal(exported):
    s = Sketch((1, 4, 5, 3))
    x = s(ops.Transpose(), s.x, [0, 3, 1, 2])
    chosen = s(ops.Select(), s(ops.Greater(), x, 0.5), x, s(ops.ReverseV2(), x, [-1]))
    data, image = exported(s.giving(s(ops.Transpose(), chosen, [0, 2, 3, 1]))), noise(1, 4, 5, 3)
    assert "TRANSPOSE" not in codes(flatbuffer.read(data))
    np.testing.assert_array_equal(Runner(data).run([image])[0], np.where(image > 0.5, image, image[:, :, ::-1]))


def test_a_final_custom_op_that_ranks_nothing_is_judged_with_the_rest():
    s = Sketch((1, 3, 5, 2))
    x = s(ops.Conv2D(padding=ops.Padding.SAME), s.x, noise(4, 1, 1, 2, seed=1), noise(4, seed=2))
    options = np.int32([1, 2, 2]).tobytes()  # SAME, and the strides
    inputs = [x, noise(1, 2, 2, 4, seed=3), noise(1, seed=4)]
    mask = unknown(s, "Convolution2DTransposeBias", inputs, [(1, 6, 10, 1)], custom=True, custom_options=options)
    report = nnexport.export(s.giving(mask), quantize="dynamic", data=noise(20, 1, 3, 5, 2)).report
    assert [output["name"] for output in report.to_dict()["accuracy"]["outputs"]] == [mask.name]


@pytest.mark.filterwarnings("ignore:.*will run in float32")
def test_weighted_ops_around_a_size_that_depends_on_the_data_are_quantized(exported):
    s = Sketch((3, 5))
    first, second = noise(4, 5, seed=1), noise(2, 4, seed=2)
    x = s(ops.FullyConnected(), s.x, first)
    sums = unknown(s, "SEGMENT_SUM", [x, [0, 0, 1]], [(1, 4)], open_axes=((0,),))
    total = unknown(s, "SUM", [sums, [0]], [(4,)], table="ReducerOptions")
    graph = s.giving(s(ops.FullyConnected(), s(ops.Reshape(), total, [1, 4]), second))
    data = exported(graph, quantize="int8", data=RECORDS)
    assert weighted_types(flatbuffer.read(data)) == [DType.INT8] * 2
    assert decibels((RECORDS @ first.T).sum(axis=1) @ second.T, Runner(data).run_many([RECORDS])[0]) > 30


def test_a_detector_is_judged_before_its_suppression(exported):
    s = Sketch((3, 5))
    boxes = s(ops.FullyConnected(), s.x, noise(4, 5, seed=2), np.float32([0, 0, 20, 20]))  # so that each has an area
    scores = s(ops.Reshape(), s(ops.FullyConnected(), s.x, noise(1, 5, seed=1)), [3])
    results = [(3,), DType.INT32], [(), DType.INT32]
    kept = unknown(s, "NON_MAX_SUPPRESSION_V4", [boxes, scores, 3, 1.0, -99.0], *results)
    with pytest.warns(ExportWarning, match="accuracy is judged on what NON_MAX_SUPPRESSION_V4 reads"):
        data = exported(s.giving(s(ops.Gather(), scores, kept)), quantize="int8", data=RECORDS)
    assert weighted_types(flatbuffer.read(data)) == [DType.INT8] * 2
    assert decibels(-np.sort(-RECORDS @ noise(1, 5, seed=1)[0]), Runner(data).run_many([RECORDS])[0]) > 30


def test_zeros_like_becomes_a_constant(exported):
    s = Sketch((3, 5))
    graph = s.giving(s(ops.Maximum(), s.x, unknown(s, "ZEROS_LIKE", [s.x], [(3, 5)])))
    data = exported(graph)
    assert "ZEROS_LIKE" not in codes(flatbuffer.read(data))
    np.testing.assert_array_equal(Runner(data).run_many([RECORDS])[0], RECORDS.clip(0))


def test_what_follows_one_of_micros_custom_ops_is_calibrated_on_micro(exported):
    s, window, weights = Sketch(), np.int16([1, 3, 5, 4, 2]), noise(3, 5)
    s.graph.inputs = [Tensor("audio", (1, 5), DType.INT16)]
    inputs = [*s.graph.inputs, Constant("", (5,), DType.INT16, data=window)]
    options = bytes(flexbuffers.Dumps({"shift": 1}))
    shaped = unknown(s, "SignalWindow", inputs, [(1, 5), DType.INT16], custom=True, custom_options=options)
    graph = s.giving(s(ops.FullyConnected(), cast(s, shaped, DType.FLOAT32), weights))
    audio = (RECORDS.reshape(-1, 1, 5) * 500).astype(np.int16)
    with pytest.warns(ExportWarning, match="SignalWindow stays as it is; what follows it is calibrated"):
        data = exported(graph, quantize="int8", data=audio, target="micro")
    assert codes(flatbuffer.read(data))[:3] == ["SignalWindow", "CAST", "QUANTIZE"]
    assert weighted_types(flatbuffer.read(data)) == [DType.INT8]
    assert decibels((audio * window >> 1) @ weights.T, Runner(data, "micro").run_many([audio])[0]) > 30


def test_a_bias_with_the_weights_axis_is_mended(exported):
    model = unpacked(healthy := quantized_conv())
    model.subgraphs[0].tensors[model.subgraphs[0].operators[0].inputs[2]].quantization.quantizedDimension = 3
    x = noise(*healthy.inputs[0].shape)
    np.testing.assert_array_equal(Runner(exported(packed(model))).run([x]), Runner(healthy).run([x]))


def test_a_composite_runs_on_micro_only_once_it_is_exported(exported):
    s = Sketch((3, 5))
    graph = s.giving(s(ops.Abs(), s.x))
    model = unpacked(graph)
    model.subgraphs += unpacked(graph).subgraphs
    model.operatorCodes.append(schema.OperatorCodeT(127, None, 1, schema.BuiltinOperator.STABLEHLO_COMPOSITE))
    call = model.subgraphs[0].operators[0]
    call.opcodeIndex, call.builtinOptions2Type = 1, schema.BuiltinOptions2.StableHLOCompositeOptions
    call.builtinOptions2 = schema.StableHLOCompositeOptionsT(name="size", decompositionSubgraphIndex=1)
    data = packed(model)
    assert verify(data) and not verify(data, target="micro")
    with pytest.raises(NotSupportedError):
        start(program_for(graph, data, "micro"))
    np.testing.assert_array_equal(Runner(exported(data, target="micro"), "micro").run([RECORDS[0]])[0], abs(RECORDS[0]))


def test_a_quantized_source_is_checked_on_one_kind_of_kernels(corpus):
    """XNNPACK and the reference kernels differ by whole steps on this model."""
    path = corpus / "reach" / "qat_cnn" / "tf_int8.tflite"
    assert "equal to the graph before the passes" in str(nnexport.export(path, target="micro").report)
