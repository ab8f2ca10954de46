"""The transformer rewrites are exact, and each earns its place."""

import numpy as np
import pytest

from nnexport import ops
from nnexport.datasets import open_dataset
from nnexport.graph import DType, Target
from nnexport.quantization import Quantizer, Recipe
from nnexport.quantization.transformers import rewrites
from tests.passes.helpers import Sketch, codes
from tests.quantization.models import decibels, dense, outputs, quantized, records, weighted
from tests.quantization.transformers.models import Transformer, moments_norm, power_norm, rms_norm, squares_norm

FAST = "int8 | effort=fast"
KINDS = {
    "before": {},
    "after": {"after": True, "norm": power_norm},
    "rms, fused": {"norm": rms_norm, "fused": True},
    "large epsilon": {"norm": squares_norm, "epsilon": 0.3},
}


def prepared(graph, scheme=FAST, *overrides, data=None):
    return Quantizer(graph, Recipe.of(scheme, overrides), open_dataset(data or records(graph), graph)).graph


def respelt_norms(graph):
    return sum(node.role == "variance" and isinstance(node.op, ops.Rsqrt) for node in graph.nodes)


@pytest.mark.parametrize("kind", KINDS)
def test_the_rewritten_float_graph_is_the_same_function(kind):
    graph = Transformer(**KINDS[kind]).graph
    rewritten = prepared(graph)
    assert {"norm", "variance", "outliers"} <= {node.role for node in rewritten.nodes}
    assert decibels(graph, rewritten) > 75


@pytest.mark.parametrize("kind", KINDS)
def test_outliers_no_longer_ruin_int8(kind):
    graph = Transformer(**KINDS[kind]).graph
    built = quantized(graph, FAST)
    assert {tensor.dtype for tensor in built.tensors} == {DType.INT8, DType.INT32}
    assert min(decibels(graph, built, kernels=kernels) for kernels in ("xnnpack", "reference")) > 21


def test_the_usual_spelling_is_ruined():
    graph = Transformer().graph
    assert decibels(graph, quantized(graph, FAST + " | balance=false")) < 10


@pytest.mark.parametrize(
    ("name", "idle"), [("equalize_streams", None), ("equalize_heads", []), ("split_outliers", None)]
)
def test_each_rewrite_earns_its_place(monkeypatch, name, idle):
    graph = Transformer().graph
    with_it = decibels(graph, quantized(graph, FAST))
    monkeypatch.setattr(rewrites, name, lambda *_: idle)
    assert decibels(graph, quantized(graph, FAST)) < with_it - 1


def test_clustered_weights_keep_their_shared_values():
    graph, centroids = Transformer().graph, np.float32([-0.23, -0.07, 0.05, 0.19])
    data = weighted(graph, "mix").inputs[1].data
    data[:] = centroids[np.abs(data[..., None] - centroids).argmin(-1)]
    rewritten = prepared(graph)
    assert respelt_norms(rewritten)
    assert len(np.unique(weighted(rewritten, "mix").inputs[1].data)) == len(centroids)


def test_int16_norms_are_accurate():
    graph = Transformer(after=True).graph
    assert decibels(graph, quantized(graph, "int16 | effort=fast")) > 32


def test_it_runs_on_micro():
    pytest.importorskip("tflite_micro")
    graph = Transformer(after=True).graph
    assert decibels(graph, quantized(graph, FAST, target=Target.MICRO), kernels="micro") > 20


def test_held_out_records_decide(monkeypatch):
    graph = Transformer().graph
    assert respelt_norms(prepared(graph, "int8 | ranges=minmax"))
    respell = rewrites.respell_norm

    def spoilt(graph, norm, *others):
        return respell(graph, norm._replace(gain=-norm.gain), *others)

    monkeypatch.setattr(rewrites, "respell_norm", spoilt)
    assert not respelt_norms(prepared(graph, "int8 | ranges=minmax"))


def one_norm(epsilon=1e-12, activation=ops.Activation.NONE):
    s = Sketch((1, 6, 16))
    x = s(ops.FullyConnected(keep_num_dims=True), s.x, np.eye(16), name="first")
    y = moments_norm(s, x, np.linspace(1, 2, 16), np.linspace(-1, 1, 16), epsilon)
    s.graph.producer(y).op = ops.Add(fused_activation_function=activation)
    return s.giving(dense(s, y, "last", np.eye(16)))


def rows(sizes, seed=0):
    return {"x0": np.float32(np.random.default_rng(seed).normal(size=(40, 6, 16)) * np.reshape(sizes, (6, 1)))}


def test_an_even_norm_keeps_its_few_ops():
    graph, data = one_norm(), {"x0": np.sign(rows([1] * 6)["x0"])}
    assert "BATCH_MATMUL" not in codes(prepared(graph, data=data))


@pytest.mark.parametrize("activation", [ops.Activation.NONE, ops.Activation.RELU])
def test_rows_of_zeros_and_rows_of_many_sizes(activation):
    graph, sizes = one_norm(activation=activation), [0, 1, 3, 10, 30, 100]
    assert decibels(graph, prepared(graph, data=rows(sizes)), rows(sizes, 1)) > 80
    assert decibels(graph, quantized(graph, "int16 | effort=fast", data=rows(sizes)), rows(sizes, 1)) > 38


def test_a_norm_that_the_user_keeps_in_float_is_left_alone():
    graph = one_norm()
    assert not respelt_norms(prepared(graph, FAST, "rsqrt: dtype=float32", data=rows([1, 1, 1, 1, 1, 9])))


def test_keys_that_another_op_reads_are_not_shifted():
    graph = Transformer().graph
    graph.outputs.insert(0, next(node.output for node in graph.nodes if node.label == "k"))
    data = records(graph)
    np.testing.assert_allclose(outputs(prepared(graph), data), outputs(graph, data), atol=1e-3)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_massive_result_leaves_fine_steps_to_the_other_rows(monkeypatch, sign):
    """The first row alone gets a huge value in channel 3, and the model's output is that channel of the other rows."""
    s, op = Sketch((1, 6, 16)), ops.FullyConnected(keep_num_dims=True)
    trigger = np.zeros((6, 16), np.float32)
    trigger[0, 0] = 8
    hidden = s(op.replace(fused_activation_function=ops.Activation.RELU), s(ops.Add(), s.x, trigger), np.eye(16))
    bends = np.where(np.arange(16) == 0, -4.0, 0)
    hidden = s(op.replace(fused_activation_function=ops.Activation.RELU), hidden, np.eye(16), bends)
    weights = 0.5 * np.eye(16)
    weights[3, 0] = sign * 40
    total = s(ops.Add(), s(op, s.x, np.eye(16)), s(op, hidden, weights))
    y = moments_norm(s, total, np.ones(16), np.zeros(16), 1e-5)
    graph = s.giving(s(ops.Slice(), y, [0, 1, 3], [1, 5, 1]))
    fitting, fresh = rows([1] * 6), rows([1] * 6, 1)
    assert decibels(graph, prepared(graph, data=fitting), fresh) > 80
    with_it = decibels(graph, quantized(graph, FAST, data=fitting), fresh)
    monkeypatch.setattr(rewrites, "take_out_peaks", lambda *_: None)
    assert with_it > decibels(graph, quantized(graph, FAST, data=fitting), fresh) + 10


@pytest.mark.parametrize(
    ("outlier", "pruned", "outcome"), [(20, False, "kept"), (20, True, "dropped"), (60, True, "kept")]
)
def test_in_a_small_pruned_model_they_have_to_be_worth_their_size(outlier, pruned, outcome):
    graph = Transformer(outlier=outlier).graph
    for node in graph.nodes:
        if pruned and isinstance(node.op, ops.WeightedOp):
            node.inputs[1].data[:, ::2] = 0
    quantizer = Quantizer(graph, Recipe.of("int8"), open_dataset(records(graph), graph))
    quantizer.build(quantizer.plan)
    assert quantizer.methods(quantizer.plan)[0][:2] == ("transformer rewrites", outcome)
