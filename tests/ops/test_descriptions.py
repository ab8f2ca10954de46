"""The parts of an op's description that running it does not prove."""

from dataclasses import replace

import numpy as np
import pytest

from nnexport import flatbuffer, ops
from nnexport.errors import ShapeError
from nnexport.graph import Channels, Constant, DType, Node, Quantization, Target
from nnexport.ops import Padding
from nnexport.passes.rewriting import activation_of
from nnexport.verification import verify
from tests.ops.cases import CASES, IMAGE, Input, case, conv, depthwise, pool, positive, transposed, weights
from tests.ops.kernels import Trial, exact_results, run_all, side_by_side, steps_off, stored, typed

X = Input()
SMALL_WEIGHTED = [one for one in CASES if isinstance(one.op, ops.WeightedOp) and one.graph().inputs[0].size < 1000]


def node_of(one):
    return one.graph().nodes[0]


def in_type(one, dtype):
    trial = Trial(node_of(one), one.feed())
    return typed(*trial, exact_results([trial])[0], dtype)


@pytest.mark.parametrize(
    ("one", "message"),
    [
        (case(ops.Add(), X), "cannot take 1 inputs"),
        (case(ops.Add(), X, Input((4,))), "do not broadcast"),
        (case(ops.PRelu(), X, weights(2, 1, 1, 3)), "slopes do not fit"),
        (conv((5, 6, 3), (4, 1, 1, 3)), "expected rank 4"),
        (conv(IMAGE, (4, 1, 1, 2)), "do not fit 3 channels"),
        (conv(IMAGE, (4, 6, 1, 3), Padding.VALID), "does not fit an input of 5"),
        (conv(IMAGE, (4, 1, 1, 3), stride_w=0), "stride 0"),
        (depthwise(IMAGE, (1, 1, 1, 4)), "do not fit 3 channels"),
        (transposed(IMAGE, (4, 2, 2, 3), (9, 9), (2, 2)), "expected an input of"),
        (case(ops.FullyConnected(), X, weights(4, 7)), "do not fit an input"),
        (case(ops.FullyConnected(), X, weights(4, 3), weights(3)), "bias does not have one value"),
        (case(ops.BatchMatMul(), X, X), "cannot multiply"),
        (pool(ops.MaxPool2D, IMAGE, (2, 7), (1, 1)), "does not fit an input of 6"),
        (case(ops.Reshape(), X, [7, -1]), "cannot reshape"),
        (case(ops.Reshape(), X, Input((2,), dtype=DType.INT32)), "not a constant integer"),
        (case(ops.Transpose(), X, [0, 1, 1, 2]), "not a permutation"),
        (case(ops.Squeeze(squeeze_dims=(1,)), X), "cannot squeeze"),
        (case(ops.Mean(), X, [4]), "axis 4 does not exist"),
        (case(ops.Concatenation(axis=1), X, Input((1, 5, 6, 4))), "cannot join"),
        (case(ops.Split(num_splits=2), 1, X), "equal parts"),
        (case(ops.SplitV(num_splits=2), X, [2, 2], 1), "does not split into"),
        (case(ops.Slice(), X, [0, 3, 0, 0], [1, 3, 1, 1]), "lies outside"),
        (case(ops.StridedSlice(), X, [0], [1], [0]), "cannot slice"),
        (case(ops.Pad(), X, [[0, -1]] * 4), "cannot pad"),
        (case(ops.MirrorPad(), X, [[0, 1]] * 4), "cannot mirror"),
        (case(ops.DepthToSpace(block_size=2), X), "do not fill blocks"),
    ],
    ids=lambda value: value if isinstance(value, str) else value.op.code,
)
def test_inputs_that_do_not_fit_are_refused(one, message):
    with pytest.raises(ShapeError, match=message):
        one.graph()


def test_weights_times_patches_give_the_kernels_results():
    trials = [Trial(node_of(one), one.feed()) for one in SMALL_WEIGHTED]
    for (node, (x,)), (expected,) in zip(trials, run_all(trials, "builtin")):
        op, (kernel, bias) = node.op, node.op.constants(node)
        matrices = op.as_matrices(node, kernel)
        patches = op.patches(node, x[None], np.arange(expected.size // len(bias)))
        found = np.einsum("gpv,gov->pgo", patches, matrices).reshape(expected.shape) + bias
        np.testing.assert_allclose(np.clip(found, *op.fused_activation_function.bounds), expected, atol=1e-4)
        np.testing.assert_array_equal(op.from_matrices(node, matrices), kernel)


def test_ops_that_keep_channel_factors_do():
    cases = [
        one
        for one, node in zip(CASES, map(node_of, CASES))
        if one.op.channel_rule(node) is Channels.KEEPS and activation_of(one.op) <= ops.Activation.RELU
        if all(tensor.shape[-1:] == (3,) and not isinstance(tensor, Constant) for tensor in node.operands)
    ]
    factors = np.float32([0.5, 1, 4])
    plain = exact_results([Trial(node_of(one), one.feed()) for one in cases])
    scaled = exact_results([Trial(node_of(one), [x * factors for x in one.feed()]) for one in cases])
    assert len(cases) > 50
    for one, (expected,), (found,) in zip(cases, plain, scaled):
        np.testing.assert_allclose(found, expected * factors, atol=1e-4, rtol=1e-4, err_msg=str(one))


@pytest.mark.parametrize(
    "op", sorted({one.op for one in CASES if np.isfinite(one.op.saturates).any()}, key=repr), ids=repr
)
def test_results_are_flat_where_an_op_saturates(op):
    x = np.linspace(-50, 50, 201, dtype=np.float32)
    np.testing.assert_allclose(op.compute(np.clip(x, *op.saturates))[0], op.compute(x)[0], atol=2**-16)


@pytest.mark.parametrize(("op", "expected"), [(ops.Maximum(), (-1, np.inf)), (ops.Minimum(), (-np.inf, 2))])
def test_a_constant_bound_flattens_the_result(op, expected):
    assert op.flat_beyond(node_of(case(op, X, [-1.0, 0.0, 2.0]))) == expected


@pytest.mark.parametrize(
    ("one", "macs"),
    [
        (conv(IMAGE, (4, 3, 2, 3)), 30 * 4 * 18),
        (depthwise(IMAGE, (1, 3, 2, 6)), 30 * 6 * 6),
        (transposed(IMAGE, (4, 2, 2, 3), (10, 12), (2, 2)), 30 * 48),
        (case(ops.BatchMatMul(adj_x=True), Input((2, 4, 5)), Input((4, 6))), 2 * 4 * 5 * 6),
        (case(ops.Add(), X, X), 0),
    ],
)
def test_multiply_accumulates(one, macs):
    assert one.op.macs(node_of(one)) == macs


def rescaled(trial, position, scale):
    tensors = [*trial.node.inputs, trial.node.output]
    old = tensors[position]
    tensors[position] = replace(old, quantization=Quantization.of(scale, old.quantization.zero_point))
    return Trial(Node(trial.node.op, tensors[:-1], tensors[-1:]), trial.feed)


def with_int8_constant(one, dtype):
    trial = in_type(one, dtype)
    x, constant = trial.node.inputs
    real = Constant.of(constant.real)
    narrow = stored(real, DType.INT8, Quantization.of(np.abs(real.data).max() / 127))
    return Trial(Node(one.op, [x, narrow], trial.node.outputs), trial.feed)


def negated():
    x = in_type(case(ops.Abs(), X), DType.INT16)
    return Trial(Node(ops.Neg(), x.node.inputs, [replace(x.node.inputs[0], name="y")]), x.feed)


@pytest.mark.parametrize(
    "make",
    [
        lambda: rescaled(in_type(case(ops.Relu6(), X), DType.INT8), -1, 0.04),
        lambda: rescaled(in_type(case(ops.Concatenation(axis=1), X, X), DType.UINT8), -1, 0.04),
        lambda: with_int8_constant(case(ops.PRelu(), X, weights(3)), DType.INT16),
        negated,
    ],
    ids=["RELU6", "CONCATENATION", "PRELU", "NEG"],
)
def test_what_is_tolerated_in_other_producers_files_is_correct(make):
    trial = make()
    assert trial.node.op.tolerates(trial.node, Target.LITERT)
    ((found,),), ((expected,),) = run_all([trial], "builtin"), exact_results([trial])
    assert steps_off(trial.node.output, found, expected) <= 2


@pytest.mark.parametrize(
    ("one", "position", "scale", "target", "message"),
    [
        (case(ops.Logistic(), X), 0, 8.0, Target.MICRO, "an input scale of 8 or more"),
        (case(ops.Rsqrt(), positive()), -1, 1e5, Target.LITERT, "far above any value"),
        (case(ops.Add(), X, X), -1, 1e-9, Target.LITERT, "the kernels need below"),
        (case(ops.HardSwish(), X), -1, 1e-4, Target.LITERT, "the kernels need below"),
    ],
    ids=str,
)
def test_scales_that_break_a_kernel_are_faults(one, position, scale, target, message):
    graph, _ = side_by_side([rescaled(in_type(one, DType.INT8), position, scale)])
    faults = verify(flatbuffer.write(graph).to_bytes(), target=target).faults
    assert [message in fault.message for fault in faults] == [True] * len(graph.inputs)  # one for each operand
