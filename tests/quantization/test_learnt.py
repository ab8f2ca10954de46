"""Work that training has already done: learnt ranges, rounded weights, pruning and clustering."""

import gzip

import numpy as np
import pytest

import nnexport
from nnexport import flatbuffer, ops
from nnexport.analysis.weight_structure import grid_scales, is_clustered, is_pruned
from nnexport.errors import UsageError
from nnexport.graph import Emitter, Graph, Tensor
from nnexport.runtime import Runner

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANDOM = np.random.default_rng(0)
RECORDS = RANDOM.normal(size=(64, 1, 12)).astype(np.float32)
STEPS = RANDOM.integers(-100, 101, (5, 12))


def weighted(graph):
    return [node for node in graph.nodes if isinstance(node.op, ops.WeightedOp)]


def error(runner, case):
    io = np.load(case / "io.npz")
    found = runner.run_many([io["input_0"].reshape(-1, *runner.graph.inputs[0].shape)])[0]
    return np.abs(found.ravel() - io["output_0"].ravel()).mean()


def test_the_qat_case_has_tensorflows_scales_and_weights(corpus):
    case = corpus / "reach/qat_cnn"
    ours, theirs = Runner(bytes(nnexport.export(case / "model.h5", quantize="int8"))), Runner(case / "tf_int8.tflite")
    assert ours.graph.inputs[0].quantization == theirs.graph.inputs[0].quantization
    for own, other in zip(weighted(ours.graph), weighted(theirs.graph), strict=True):
        assert own.output.quantization == other.output.quantization
        np.testing.assert_array_equal(own.inputs[1].data, other.inputs[1].data)
    assert error(ours, case) <= 1.05 * error(theirs, case)
    for target in ("litert", "micro"):
        assert error(Runner(bytes(nnexport.export(case / "model.h5", target=target))), case) < 1e-4


@pytest.mark.parametrize("name", ["pruned_cnn", "clustered_cnn"])
def test_compressed_weights_stay_compressible(corpus, name):
    case = corpus / "reach" / name
    ours = bytes(nnexport.export(case / "model.h5", quantize="int8", data=case / "data.npz"))
    theirs = (case / "tf_int8.tflite").read_bytes()
    assert len(gzip.compress(ours)) <= 1.1 * len(gzip.compress(theirs))
    assert error(Runner(ours), case) <= 1.25 * error(Runner(theirs), case)
    for own, exact in zip(weighted(Runner(ours).graph), weighted(Runner(case / "tf_float.tflite").graph), strict=True):
        stored, real = own.inputs[1].data, exact.inputs[1].data
        assert not stored[real == 0].any()
        for row, real_row in zip(stored, real) if name == "clustered_cnn" else ():
            assert len(set(zip(row.flat, real_row.flat))) == len(set(real_row.flat))


@pytest.fixture
def source(tmp_path):
    """A dense layer whose only ReLU is its learnt range, in a file with FAKE_QUANT ops on activations and weights."""

    def make(*tails, steps=STEPS, lowest=-127):
        graph = Graph([Tensor("x", (1, 12))])
        x = Emitter(graph, "rounded", ()).add(ops.FakeQuant(min=-3.0, max=3.0), graph.inputs[0])
        rounding = ops.FakeQuant(min=lowest / 100, max=1.27, narrow_range=lowest == -127)
        weights = Emitter(graph, "weights", ()).add(rounding, (steps + 0.3) / 100)
        y = Emitter(graph, "dense", ()).add(ops.FullyConnected(), x, weights, np.ones(5))
        y = Emitter(graph, "y", ()).add(ops.FakeQuant(min=0.0, max=2.55), y)
        for number, (op, *constants) in enumerate(tails):
            y = Emitter(graph, "tail" + "s" * number, ()).add(op, y, *constants)
        graph.outputs = [y]
        (tmp_path / "model.tflite").write_bytes(flatbuffer.write(graph).to_bytes())
        return tmp_path / "model.tflite"

    return make


EXPECTED = np.clip(RECORDS.clip(-3, 3) @ STEPS.T / 100 + 1, 0, 2.55)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target": "micro"},
        {"quantize": "int8"},
        {"quantize": "uint8"},
        {"quantize": "int16"},
        {"quantize": "int8 | io=float32", "overrides": "dense: dtype=float32"},
        {"quantize": "mixed", "data": RECORDS[:, 0]},
        {"quantize": "dynamic"},
    ],
    ids=lambda options: " ".join(value for value in options.values() if isinstance(value, str)),
)
def test_a_learnt_range_clips_in_every_type(source, options):
    found = Runner(bytes(nnexport.export(source(), **options))).run_many([RECORDS])[0]
    np.testing.assert_allclose(found, EXPECTED, atol=0.1)


def test_int8_has_the_learnt_grid_and_no_further_op(source):
    (node,) = Runner(bytes(nnexport.export(source(), quantize="int8"))).graph.nodes
    np.testing.assert_array_equal(node.inputs[1].data, STEPS)  # though the largest is not 127
    assert (node.output.quantization.scale, node.output.quantization.zero_point) == (pytest.approx(0.01), -128)


def test_only_weights_at_the_lowest_integer_are_moved_and_with_a_warning(source):
    steps = np.where(np.eye(5, 12, 9), -128, STEPS)
    with pytest.warns(nnexport.ExportWarning, match="dense: 3 weights moved up one step"):
        result = nnexport.export(source(steps=steps, lowest=-128), quantize="int8")
    np.testing.assert_array_equal(Runner(bytes(result)).graph.nodes[0].inputs[1].data, steps.clip(-127))
    assert not any("exactly" in note for note in result.report.notes)


def test_a_batch_norm_in_a_tflite_file_needs_no_data(source):
    gain, offset = np.float32([1, -0.5, 0.7, 0.2, 0.9]), np.float32([0, 1, -1, 0.5, 0.2])
    path = source([ops.Mul(), gain], [ops.Add(), offset], [ops.FakeQuant(min=-1.0, max=3.0)])
    found = Runner(bytes(nnexport.export(path, quantize="int8"))).run_many([RECORDS])[0]
    np.testing.assert_allclose(found, EXPECTED * gain + offset, atol=0.1)


def test_the_users_range_wins(source):
    exported = nnexport.export(source(), quantize="int8", overrides="dense: range=-5.1,0")
    grid = Runner(bytes(exported)).graph.outputs[0].quantization
    assert (grid.scale, grid.zero_point) == (pytest.approx(0.02), 127)


@pytest.mark.parametrize("remedy", [{"data": RECORDS[:, 0]}, {"overrides": "tail: range=0,13"}], ids=["data", "set"])
def test_a_missing_range_is_named_and_can_be_given(source, remedy):
    with pytest.raises(UsageError, match="learnt no range for 'tail';"):
        nnexport.export(source([ops.Exp()]), quantize="int8")
    runner = Runner(bytes(nnexport.export(source([ops.Exp()]), quantize="int8", **remedy)))
    np.testing.assert_allclose(runner.run_many([RECORDS])[0], np.exp(EXPECTED), rtol=0.1, atol=0.05)
    np.testing.assert_array_equal(runner.graph.nodes[0].inputs[1].data, STEPS)


def test_structure_is_told_from_ordinary_weights():
    plain = RANDOM.normal(size=(16, 600)).astype(np.float32)
    factors = RANDOM.uniform(0.1, 3, (16, 1)).astype(np.float32)  # of a batch norm
    in_8_bits = np.rint(plain * 25) / np.float32(25)
    assert is_clustered(np.rint(plain * 2) * factors)
    assert not any(map(is_clustered, [plain, plain * (plain > 1), in_8_bits, np.ones_like(plain), np.eye(64)]))
    assert is_pruned(plain * (np.abs(plain) > 0.5))
    assert not is_pruned(in_8_bits)
    assert grid_scales(plain, 127) is None
    np.testing.assert_allclose(grid_scales(in_8_bits, 127), [1 / 25], rtol=1e-6)
