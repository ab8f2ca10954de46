"""Each rewrite applies where it is exact and declines elsewhere. `optimized` compares the results on LiteRT."""

import gc
import weakref

import numpy as np
import pytest

from nnexport import ops, passes
from nnexport.graph import Constant, DType, Node, Quantization, Tensor
from nnexport.ops import Activation, Padding
from tests.ops.cases import IMAGE, weights
from tests.passes.helpers import Sketch, codes, optimized

RELU6 = {"fused_activation_function": Activation.RELU6}
RELU = {"fused_activation_function": Activation.RELU}


def conv(add, x, padding=Padding.SAME, name="conv", kernel=(3, 2), **options):
    return add(ops.Conv2D(padding=padding, **options), x, weights(4, *kernel, x.shape[3]), weights(4), name=name)


def dense(add, x, name="dense", **options):
    return add(ops.FullyConnected(**options), x, weights(4, x.shape[-1]), name=name)


WEIGHTED = {
    "CONV_2D": lambda add, x: conv(add, x, Padding.VALID),
    "grouped": lambda add, x: add(ops.Conv2D(padding=Padding.VALID), x, weights(6, 2, 2, 1), weights(6)),
    "DEPTHWISE_CONV_2D": lambda add, x: add(
        ops.DepthwiseConv2D(padding=Padding.VALID, depth_multiplier=2), x, weights(1, 2, 2, 6), weights(6)
    ),
    "TRANSPOSE_CONV": lambda add, x: add(
        ops.TransposeConv(padding=Padding.VALID), [1, 6, 7, 4], weights(4, 2, 2, 3), x
    ),
    "FULLY_CONNECTED": lambda add, x: dense(add, x, keep_num_dims=True),
}


@pytest.mark.parametrize("kind", WEIGHTED)
def test_batch_norm_and_activation_fold_into_the_op_before(kind):
    add = Sketch(IMAGE)
    y = WEIGHTED[kind](add, add.x)
    own, channels = add.graph.producer(y).layers, y.shape[-1]
    y = add(ops.Div(), add(ops.Sub(), y, weights(channels), name="centre"), weights(1, channels), name="scale")
    y = add(ops.Relu6(), add(ops.Sub(), 0.5, y, name="flip"), name="act")
    (node,) = optimized(add.giving(y)).nodes
    assert node.output is y
    assert node.layers == (*own, "centre", "scale", "flip", "act")


@pytest.mark.parametrize("kind", WEIGHTED)
def test_mild_scaling_folds_into_the_op_after(kind):
    add = Sketch(IMAGE)
    x = add(ops.Add(), add(ops.Mul(), add.x, [0.5, -1.0, 1.5]), [0.1, 0.2, -0.3])
    graph = optimized(add.giving(WEIGHTED[kind](add, x)))
    assert len(graph) == (3 if kind == "TRANSPOSE_CONV" else 1)


@pytest.mark.parametrize(
    ("op", "value", "padding", "expected"),
    [
        (ops.Mul(), 3.0, Padding.SAME, ["CONV_2D"]),
        (ops.Add(), 3.0, Padding.SAME, ["ADD", "CONV_2D"]),
        (ops.Add(), 1e5, Padding.VALID, ["ADD", "CONV_2D"]),
        (ops.Mul(), [1.0, 100.0, 1.0], Padding.VALID, ["MUL", "CONV_2D"]),
        (ops.Mul(), weights(6, 1) + 9, Padding.VALID, ["MUL", "CONV_2D"]),
        (ops.Mul(**RELU), 3.0, Padding.VALID, ["MUL", "CONV_2D"]),
    ],
)
def test_folding_forwards_is_exact_and_harmless(op, value, padding, expected):
    add = Sketch(IMAGE)
    assert codes(optimized(add.giving(conv(add, add(op, add.x, value), padding)))) == expected


@pytest.mark.parametrize(
    ("shape", "values", "folds"),
    [((30, 4), (4,), True), ((5, 6, 4, 1), (4, 1), True), ((4, 30), (4, 1), False), ((15, 8), (8,), False)],
)
def test_folding_crosses_a_reshape_that_keeps_the_channels(shape, values, folds):
    add = Sketch(IMAGE)
    y = add(ops.Mul(**RELU), add(ops.Reshape(), conv(add, add.x), list(shape)), weights(*values))
    assert codes(optimized(add.giving(y))) == ["CONV_2D", "RESHAPE", *["MUL"] * (not folds)]


@pytest.mark.parametrize(
    ("options", "op", "value", "count"),
    [(RELU, ops.Mul(), 2.0, 1), (RELU, ops.Mul(), -2.0, 2), (RELU, ops.Add(), 2.0, 2), (RELU6, ops.Mul(), 2.0, 2)],
)
def test_only_a_positive_factor_crosses_a_relu(options, op, value, count):
    add = Sketch(IMAGE)
    assert len(optimized(add.giving(add(op, conv(add, add.x, **options), value)))) == count


def test_nothing_folds_into_a_result_that_others_see():
    add = Sketch(IMAGE)
    y = conv(add, add.x)
    assert len(optimized(add.giving(y, add(ops.Relu(), add(ops.Mul(), y, 2.0))))) == 2


@pytest.mark.parametrize(("factors", "count"), [((2.0, 2.0, 2.0), 6), ((2.0, 2.0, 3.0), 9)])
def test_shared_weights_stay_shared(factors, count):
    add, matrix = Sketch((1, 12)), weights(12, 12) / 4
    y = add.x
    for step, factor in enumerate(factors):
        y = add(ops.Add(), add(ops.FullyConnected(), y, matrix), float(step + 1))
        y = add(ops.Tanh(), add(ops.Mul(), y, factor))
    graph = optimized(add.giving(y))
    assert len({node.inputs[1] for node in graph.nodes if isinstance(node.op, ops.FullyConnected)}) == 1
    assert len(graph) == count


def test_replaced_weights_are_let_go():
    add = Sketch(IMAGE)
    graph = add.giving(add(ops.Mul(), conv(add, add.x), 2.0))
    old = weakref.ref(graph.nodes[0].inputs[1].data)
    gc.disable()
    try:
        passes.optimize(graph)
        assert old() is None
    finally:
        gc.enable()


def test_chains_of_constants_merge():
    add = Sketch(IMAGE)
    y = add.x
    for op, value in (
        (ops.Add(), 1.0),
        (ops.Mul(), weights(3)),
        (ops.Sub(), 2.0),
        (ops.Div(), 3.0),
        (ops.Add(**RELU), 1.0),
    ):
        y = add(op, y, value)
    assert codes(optimized(add.giving(y))) == ["MUL", "ADD"]


def test_constants_do_not_merge_into_a_larger_one_or_into_infinity():
    add = Sketch(IMAGE)
    grid = add(ops.Mul(), add(ops.Mul(), add.x, weights(6, 1)), weights(3))
    huge = add(ops.Mul(), add(ops.Mul(), add(ops.Tanh(), add(ops.Mul(), add.x, 1e-30)), 1e30), 1e20)
    assert codes(optimized(add.giving(grid, huge))).count("MUL") == 5


def test_identities_vanish_but_an_output_keeps_an_op():
    add = Sketch(IMAGE)
    y = add(ops.Pad(), add(ops.Add(), add(ops.Mul(), add.x, 1.0), 0.0), [[0, 0]] * 4)
    y = add(ops.ResizeBilinear(), add(ops.Concatenation(axis=1), y), [5, 6])
    y = add(ops.Cast(in_data_type=DType.FLOAT32, out_data_type=DType.FLOAT32), add(ops.Gather(axis=3), y, [0, 1, 2]))
    assert codes(optimized(add.giving(y))) == ["RESHAPE"]


def test_constants_fold_and_dead_or_repeated_ops_go():
    add = Sketch((2, 4))
    state = add(ops.Tanh(), add(ops.FullyConnected(), weights(1, 3), weights(4, 3)))
    add(ops.Exp(), add(ops.Abs(), add.x))
    first, second = (add(ops.Add(), add(ops.Tanh(), add.x), state, name=name) for name in ("one", "two"))
    y = add(ops.Reshape(), add(ops.Mul(), first, second), [2, 4])
    ones = add(ops.Cast(in_data_type=DType.INT32, out_data_type=DType.FLOAT32), add(ops.ShapeOf(), y))
    graph = optimized(add.giving(add(ops.Maximum(), y, add(ops.Reshape(), ones, [2, 1]))))
    assert codes(graph) == ["TANH", "ADD", "MUL", "MAXIMUM"]
    assert graph.nodes[1].layers == ("one", "two")


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(ops.Maximum(), 0.0), (ops.Minimum(), 6.0)], ["RELU6"]),
        ([(ops.Minimum(), 1.0), (ops.Maximum(), -1.0)], ["RELU_N1_TO_1"]),
        ([(ops.Relu(),), (ops.Relu(),), (ops.ReluN1To1(),)], ["RELU_0_TO_1"]),
        ([(ops.Relu(),), (ops.Minimum(), 2.0)], ["RELU", "MINIMUM"]),
        ([(ops.Mul(), 2.0), (ops.Maximum(), 0.0), (ops.Minimum(), 6.0)], ["MUL"]),
        ([(ops.Mul(), 2.0), (ops.Relu0To1(),)], ["MUL", "RELU_0_TO_1"]),
    ],
)
def test_clamps_merge_and_fuse(steps, expected):
    add = Sketch(IMAGE)
    y = add.x
    for op, *constants in steps:
        y = add(op, y, *constants)
    assert codes(optimized(add.giving(y))) == expected


def gate(add, shift=3.0):
    return add(ops.Relu6(), add(ops.Add(), add.x, shift))


def clipped_gate(add):
    ramp = add(ops.Add(), add(ops.Mul(), add.x, 1 / 6), 0.5)
    return add(ops.Maximum(), add(ops.Minimum(), ramp, 1.0), 0.0)


@pytest.mark.parametrize(
    "spelling",
    [
        lambda add: add(ops.Mul(), add.x, add(ops.Div(), gate(add), 6.0)),
        lambda add: add(ops.Mul(), add(ops.Mul(), gate(add), add.x), 0.16666667),
        lambda add: add(ops.Mul(), add(ops.Mul(), 1 / 6, add.x), gate(add)),
        lambda add: add(ops.Mul(), clipped_gate(add), add.x),
    ],
)
def test_hard_swish_is_recognized(spelling):
    add = Sketch(IMAGE)
    assert codes(optimized(add.giving(spelling(add)))) == ["HARD_SWISH"]


def test_other_gates_are_not_hard_swish():
    add = Sketch(IMAGE, IMAGE)
    shifted, foreign = add(ops.Mul(), add.x, gate(add, 2.0)), add(ops.Mul(), add.graph.inputs[1], gate(add))
    squared = add(ops.Mul(), add(ops.Relu(), add.x), clipped_gate(add))
    assert "HARD_SWISH" not in codes(optimized(add.giving(shifted, foreign, squared)))


def test_reshapes_and_transposes_merge_or_cancel():
    add = Sketch(IMAGE)
    y = add(ops.Transpose(), add(ops.Transpose(), add(ops.Tanh(), add.x), [0, 3, 1, 2]), [0, 2, 3, 1])
    y = add(ops.Squeeze(), add(ops.Transpose(), add(ops.ExpandDims(), y, 2), [1, 0, 3, 2, 4]))
    y = add(ops.Transpose(), add(ops.Transpose(), y, [1, 0, 2]), [0, 2, 1])
    assert codes(optimized(add.giving(y))) == ["TANH", "RESHAPE", "TRANSPOSE"]


def test_a_reversal_is_no_reshape():
    add = Sketch((2, 3))
    y = add(ops.StridedSlice(begin_mask=3, end_mask=3), add(ops.Gather(), add.x, [1, 0]), [0, 0], [0, 0], [1, -1])
    assert codes(optimized(add.giving(y))) == ["GATHER", "STRIDED_SLICE"]


@pytest.mark.parametrize(
    ("order", "rows", "expected"),
    [
        ([0, 3, 1, 2], 2, ["FULLY_CONNECTED"]),
        ([0, 1, 3, 2], 10, ["FULLY_CONNECTED"]),
        ([0, 3, 1, 2], 6, ["TRANSPOSE", "FULLY_CONNECTED"]),
        ([1, 0, 2, 3], 2, ["TRANSPOSE", "FULLY_CONNECTED"]),
    ],
)
def test_a_transpose_within_rows_folds_into_dense_weights(order, rows, expected):
    add = Sketch((2, 5, 6, 3))
    flat = add(ops.Reshape(), add(ops.Transpose(), add.x, order), [rows, -1])
    assert codes(optimized(add.giving(dense(add, flat, keep_num_dims=True)))) == expected


def test_a_transpose_after_a_dense_op_folds_too():
    add = Sketch((2, 5))
    y = add(ops.Reshape(), add(ops.FullyConnected(**RELU), add.x, weights(24, 5), weights(24)), [2, 2, 3, 4])
    assert codes(optimized(add.giving(add(ops.Transpose(), y, [0, 2, 3, 1])))) == ["FULLY_CONNECTED", "RESHAPE"]


def test_dense_keeps_its_axes_by_itself():
    add = Sketch((2, 5, 3))
    y = add(ops.Reshape(), dense(add, add(ops.Reshape(), add.x, [10, 3])), [2, 5, 4])
    assert codes(optimized(add.giving(y))) == ["FULLY_CONNECTED"]


@pytest.mark.parametrize(
    ("rows", "columns", "stride", "absorbed"),
    [
        ((1, 1), (0, 1), 1, True),
        ((1, 1), (0, 1), 2, True),
        ((0, 2), (0, 1), 1, False),
        ((1, 2), (0, 1), 1, False),
        ((1, 1), (1, 0), 2, False),
    ],
)
def test_pad_is_absorbed_where_same_padding_is_equal(rows, columns, stride, absorbed):
    add = Sketch(IMAGE)
    padded = add(ops.Pad(), add.x, [(0, 0), rows, columns, (0, 0)])
    assert (
        len(optimized(add.giving(conv(add, padded, Padding.VALID, stride_h=stride, stride_w=stride)))) == 2 - absorbed
    )


@pytest.mark.parametrize(("height", "expected"), [(5, ["MEAN"]), (4, ["AVERAGE_POOL_2D", "RESHAPE"])])
def test_global_average_pool_becomes_mean(height, expected):
    add = Sketch(IMAGE)
    pool = ops.AveragePool2D(padding=Padding.VALID, filter_height=height, filter_width=6, stride_h=2, stride_w=2)
    assert codes(optimized(add.giving(add(ops.Reshape(), add(pool, add.x), [1, 3])))) == expected


@pytest.mark.parametrize(
    ("options", "matrix", "code"),
    [
        ({}, (1, 3, 4), "FULLY_CONNECTED"),
        ({"adj_y": True}, (4, 3), "FULLY_CONNECTED"),
        ({}, (2, 3, 4), "BATCH_MATMUL"),
        ({"adj_x": True}, (5, 4), "BATCH_MATMUL"),
    ],
)
def test_product_with_one_constant_matrix_becomes_dense(options, matrix, code):
    add = Sketch((2, 5, 3))
    assert codes(optimized(add.giving(add(ops.BatchMatMul(**options), add.x, weights(*matrix))))) == [code]


@pytest.mark.parametrize(
    ("edges", "crops"), [([[2, 3], [1, 2]], [[0, 1], [0, 0]]), ([[0, 1], [0, 0]], [[0, 1], [0, 0]])]
)
def test_batched_convolution_becomes_dilation(edges, crops):
    add = Sketch(IMAGE)
    y = conv(add, add(ops.SpaceToBatchND(), add.x, [2, 3], edges), Padding.VALID)
    (node,) = optimized(add.giving(add(ops.Relu(), add(ops.BatchToSpaceND(), y, [2, 3], crops)))).nodes
    assert (node.op.dilation_h_factor, node.op.dilation_w_factor, node.layers[0]) == (2, 3, "conv")


def test_division_by_a_root_becomes_rsqrt():
    add = Sketch(IMAGE)
    y = add(ops.Div(), add.x, add(ops.Sqrt(), add(ops.Exp(), add.x)))
    assert codes(optimized(add.giving(y))) == ["EXP", "RSQRT", "MUL"]


def test_opaque_and_quantized_nodes_are_left_alone():
    add = Sketch((1, 3))
    graph = add.graph
    stored = Constant("w", (4, 3), DType.INT8, Quantization.of(0.1), data=np.ones((4, 3), np.int8))
    hybrid = add(ops.Mul(), add(ops.FullyConnected(), add.x, stored), 2.0)
    drawn = [
        graph.insert(Node(ops.Opaque(name="RANDOM_UNIFORM"), [add.x], [Tensor(name, (1, 4))])).output for name in "ab"
    ]
    graph.insert(Node(ops.Opaque(name="ASSIGN_VARIABLE"), [hybrid], []))
    before = codes(add.giving(add(ops.Add(), *drawn), hybrid))
    passes.optimize(graph)
    assert codes(graph) == before


def test_each_pass_is_reported():
    add, seen = Sketch(IMAGE), []
    passes.optimize(add.giving(add(ops.Relu(), conv(add, add.x))), lambda name, graph: seen.append((name, len(graph))))
    assert seen[0] == ("fold_constants", 2)
    assert ("fuse_activations", 1) in seen


def test_a_long_chain_needs_no_recursion():
    add = Sketch((1, 4))
    y = add.x
    for index in range(1500):
        y = add(ops.Add(), y, add(ops.Relu(), add(ops.Mul(), dense(add, y, name=f"dense{index}"), 0.5)))
    graph = add.giving(y)
    passes.optimize(graph)
    passes.schedule(graph)
    assert codes(graph) == ["FULLY_CONNECTED", "ADD"] * 1500
