"""Refusals, operator versions, and what the rewrites do beyond the values that the cases give them."""

import numpy as np
import pytest

from nnexport import flatbuffer, ops, passes
from nnexport.datasets import open_dataset
from nnexport.errors import NotSupportedError
from nnexport.graph import DType, Node, Target, Tensor
from nnexport.ops import Activation, Padding
from nnexport.quantization import Quantizer, Recipe
from nnexport.runtime import Runner
from nnexport.verification import verify
from tests.ops.cases import Input, case, conv, depthwise, transposed, weights
from tests.ops.kernels import left_on_cpu, runner
from tests.passes.helpers import Sketch, assert_same, codes, quantized, random_feed


def legalized(graph, target=Target.LITERT, dtype=DType.INT8, **options):
    passes.legalize(graph, target, lambda node: [dtype], **options)
    return graph


@pytest.mark.parametrize(
    ("one", "target", "dtype", "message"),
    [
        (
            case(ops.Sin(), Input()),
            Target.LITERT,
            DType.INT8,
            "no correct int8 kernel for SIN; use --set 'layer: dtype=float32'",
        ),
        (case(ops.ArgMax(), Input(), 3), Target.ETHOS_U, DType.INT16, "use --set 'layer: dtype=int8'"),
        (case(ops.Tanh(), Input()), Target.ETHOS_U, DType.FLOAT32, "use -q int8 or -q int16"),
        (case(ops.Pow(), Input(), Input()), Target.MICRO, DType.FLOAT32, "or use --target litert$"),
        (
            case(ops.Cast(in_data_type=DType.FLOAT32, out_data_type=DType.UINT8), Input()),
            Target.MICRO,
            DType.FLOAT32,
            "a result of type uint8; .*--target litert$",
        ),
    ],
)
def test_a_refusal_names_the_layer_the_reason_and_the_remedy(one, target, dtype, message):
    with pytest.raises(NotSupportedError, match=rf"^'layer' \({one.op.code}\): .*{message}"):
        legalized(one.graph(), target, dtype)


def test_an_unknown_op_passes_in_float_only():
    add = Sketch((2, 3))
    graph = add.giving(
        add.graph.insert(Node(ops.Opaque(name="MATRIX_DIAG"), [add.x], [Tensor("y", (2, 3))], ("sum",))).output
    )
    assert codes(legalized(graph, dtype=DType.FLOAT32)) == ["MATRIX_DIAG"]
    with pytest.raises(NotSupportedError, match="--set 'sum: dtype=float32'"):
        legalized(graph)


def test_a_node_is_legal_in_every_type_that_it_may_get():
    add = Sketch((2, 3))
    graph = add.giving(add(ops.HardSwish(), add(ops.HardSwish(), add.x, name="narrow"), name="either"))
    passes.legalize(graph, Target.LITERT, lambda node: [DType.INT8, *[DType.INT16] * (node.label == "either")])
    assert [(node.op.code, node.label) for node in graph.nodes] == [
        ("HARD_SWISH", "narrow"),
        ("ADD", "either"),
        ("MUL", "either"),
        ("MUL", "either"),
    ]


@pytest.mark.parametrize(
    ("one", "dtype", "highest"),
    [
        (case(ops.FullyConnected(keep_num_dims=True), Input(), weights(4, 3)), DType.INT8, 4),
        (case(ops.FullyConnected(), Input((2, 3)), weights(4, 3)), DType.FLOAT32, 1),
        (conv((1, 5, 6, 4), (6, 2, 3, 2)), DType.INT8, 3),
        (conv((1, 5, 6, 3), (6, 2, 3, 1)), DType.FLOAT32, 1),
        (depthwise((1, 9, 8, 2), (1, 3, 2, 2), dilation_h_factor=2), DType.FLOAT32, 1),
        (
            transposed((1, 3, 4, 2), (5, 3, 2, 2), (6, 8), (2, 2), fused_activation_function=Activation.RELU),
            DType.INT8,
            2,
        ),
        (
            transposed(
                (1, 3, 4, 2), (5, 3, 2, 2), (6, 8), (2, 2), bias=False, fused_activation_function=Activation.RELU
            ),
            DType.INT8,
            2,
        ),
        (case(ops.Transpose(), Input((2, 3, 4, 2, 3)), [4, 3, 2, 1, 0]), DType.FLOAT32, 1),
        (case(ops.ResizeBilinear(half_pixel_centers=True), Input(), [7, 9]), DType.INT8, 2),
        (case(ops.Sub(), Input(), Input()), DType.INT16, 2),
        (case(ops.Abs(), Input()), DType.INT8, 1),
        (case(ops.Relu(), Input()), DType.INT8, 1),
        (case(ops.Pack(values_count=2, axis=-1), Input(), Input()), DType.INT8, 1),
        (case(ops.Unpack(num=6, axis=2), Input()), DType.INT8, 1),
        (case(ops.PadV2(), Input(), [[0, 0], [1, 2], [0, 1], [0, 0]], 1.5), DType.INT8, 1),
        (case(ops.ReduceMin(), Input(), [1]), DType.INT8, 1),
    ],
    ids=lambda value: getattr(getattr(value, "op", None), "code", str(value)),
)
def test_older_versions_are_reached_by_rewriting(one, dtype, highest):
    limits, graph = {one.op.code: highest}, one.graph()
    original = graph.nodes
    legalized(graph, dtype=dtype, max_op_versions=limits)
    assert graph.nodes != original
    assert_same(Runner(graph).run(one.feed()), Runner(one.graph()).run(one.feed()))
    written = flatbuffer.write(quantized(graph, [one.feed()], Target.LITERT, dtype)).to_bytes()
    assert verify(written, max_op_versions=limits).faults == ()


def test_a_version_without_a_rewrite_is_refused():
    with pytest.raises(NotSupportedError, match=r"needs version 3, and the highest allowed is 2; .*'CONV_2D=3'"):
        legalized(conv((1, 5, 6, 3), (4, 2, 2, 3)).graph(), max_op_versions={"CONV_2D": 2})


def test_rewrites_leave_no_reshape_after_a_reshape():
    add = Sketch((2, 5, 3))
    y = add.x
    for _ in range(3):
        y = add(ops.FullyConnected(keep_num_dims=True), y, weights(3, 3))
    graph = legalized(add.giving(y), max_op_versions={"FULLY_CONNECTED": 4})
    assert codes(graph) == ["RESHAPE", *["FULLY_CONNECTED"] * 3, "RESHAPE"]


def test_division_needs_no_ranges_and_survives_a_divisor_of_zero():
    one = case(ops.Div(), Input(), Input())
    graph = legalized(one.graph())
    assert_same(Runner(graph).run(one.feed()), [np.divide(*one.feed())])
    dividend, divisor = one.feed()
    divisor = np.copysign(np.abs(divisor) + 1, divisor)
    for dtype in (DType.INT8, DType.INT16):
        runner = Runner(quantized(graph, [[dividend, divisor]], Target.LITERT, dtype), "reference")
        np.testing.assert_allclose(runner.run([dividend, divisor])[0], dividend / divisor, atol=0.15)
        assert np.abs(runner.run([dividend, divisor * 0])[0]).max() < 5


@pytest.mark.parametrize("op", [ops.Gelu(), ops.Gelu(approximate=True), ops.Elu()], ids=repr)
@pytest.mark.parametrize(("dtype", "error"), [(DType.FLOAT32, 2e-5), (DType.INT16, 4e-3)], ids=str)
def test_smooth_relus_hold_far_from_zero_without_ranges(op, dtype, error):
    x = np.linspace(-30, 30, 2001, dtype=np.float32)
    one = case(op, Input(x.shape))
    found = Runner(legalized(one.graph(), Target.MICRO, dtype)).run([x])[0]
    np.testing.assert_allclose(found, Runner(one.graph()).run([x])[0], atol=error)


def test_a_root_needs_no_ranges_and_is_zero_at_zero():
    x = np.linspace(0, 9, 10, dtype=np.float32)
    graph = legalized(case(ops.Sqrt(), Input(x.shape)).graph(), Target.MICRO)
    assert_same(Runner(graph).run([x]), [np.sqrt(x)])


@pytest.mark.parametrize(("op", "bounds"), [(ops.Sin(), (-2000, 2000)), (ops.Log(), (-1, 1))], ids=str)
def test_what_straight_pieces_cannot_follow_is_refused(op, bounds):
    with pytest.raises(NotSupportedError, match="dtype=float32"):
        legalized(case(op, Input()).graph(), Target.MICRO, ranges=lambda tensor: bounds)


def test_float_is_never_approximated():
    with pytest.raises(NotSupportedError):
        legalized(case(ops.Pow(), Input(), Input()).graph(), Target.MICRO, DType.FLOAT32, ranges=lambda tensor: (1, 2))


def test_an_operand_that_never_varied_is_approximated():
    graph = legalized(case(ops.Cos(), Input((3,))).graph(), ranges=lambda tensor: (0, 0))
    assert_same(Runner(graph).run([np.zeros(3)]), [np.ones(3)])


@pytest.mark.parametrize("pools", [False, True])
def test_vela_compiles_a_long_stride_after_a_pad(pools, tmp_path):
    add = Sketch((1, 15, 19, 2))
    padded, options = (
        add(ops.Pad(), add.x, [[0, 0], [1, 1], [2, 2], [0, 0]]),
        {"padding": Padding.VALID, "stride_h": 4, "stride_w": 6},
    )
    if pools:
        graph = add.giving(add(ops.AveragePool2D(filter_height=5, filter_width=5, **options), padded))
    else:
        graph = add.giving(add(ops.Conv2D(**options), padded, weights(3, 5, 5, 2), weights(3)))
    feed = random_feed(graph)
    expected = Runner(graph).run(feed)
    assert_same(Runner(legalized(graph, Target.ETHOS_U)).run(feed), expected)
    assert left_on_cpu(quantized(graph, [feed], Target.ETHOS_U, DType.INT8), tmp_path) == []


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(("dtype", "error"), [(DType.INT8, 0.05), (DType.INT16, 0.002)], ids=str)
def test_a_softmax_mask_does_not_take_the_range(is_constant, dtype, error):
    mask = np.triu(np.full((5, 5), -1e9, np.float32), 1)
    add = Sketch((5, 5)) if is_constant else Sketch((5, 5), (5, 5))
    graph = add.giving(add(ops.Softmax(), add(ops.Add(), add.x, mask if is_constant else add.graph.inputs[1])))
    feed = [random_feed(graph)[0], mask][: len(graph.inputs)]
    quantizer = Quantizer(
        graph,
        Recipe.of(f"{dtype} | effort=fast"),
        open_dataset(dict(zip(graph.input_names, (x[None] for x in feed))), graph),
    )
    found = Runner(quantizer.build(quantizer.plan)).run(feed)[0]
    np.testing.assert_allclose(found, Runner(graph).run(feed)[0], atol=error)


@pytest.mark.parametrize("step", [(ops.Transpose(), [1, 0, 2]), (ops.Reshape(), [10, 5]), (ops.Mul(), 0.25)], ids=str)
def test_a_mask_is_found_some_way_before_its_softmax(step):
    add = Sketch((2, 5, 5))
    masked = add(ops.Add(), add.x, np.triu(np.full((5, 5), -1e9, np.float32), 1))
    graph = add.giving(add(ops.Softmax(), add(step[0], masked, step[1])))
    feed = random_feed(graph)
    quantizer = Quantizer(graph, Recipe.of("int16 | effort=fast"), open_dataset(feed[0][None], graph))
    found = Runner(quantizer.build(quantizer.plan)).run(feed)[0]
    np.testing.assert_allclose(found, Runner(graph).run(feed)[0], atol=0.01)


FUTURE = np.triu(np.ones((5, 5), np.float32), 1)
MASKINGS = {
    "subtracted": lambda add, x, flags: add(ops.Sub(), x, 1e9 * FUTURE),
    "flags": lambda add, x, flags: add(ops.Add(), x, add(ops.Mul(), flags, -1e9)),
    "subtracted flags": lambda add, x, flags: add(ops.Sub(), x, add(ops.Mul(), flags, 1e4)),
    "then a bias": lambda add, x, flags: add(ops.Add(), add(ops.Add(), x, -1e9 * FUTURE), flags),
    "two": lambda add, x, flags: add(ops.Add(), add(ops.Add(), x, -1e9 * FUTURE), add(ops.Mul(), flags, -1e9)),
    "low scores": lambda add, x, flags: add(ops.Add(), add(ops.Mul(), add(ops.Sub(), x, 4.0), 10.0), flags),
}


@pytest.mark.parametrize(("dtype", "error"), [("int8", 0.08), ("int16", 0.01)])
@pytest.mark.parametrize("masking", MASKINGS)
def test_each_way_of_masking_keeps_the_probabilities(masking, dtype, error):
    add = Sketch((5, 5), (5,))
    graph = add.giving(add(ops.Softmax(), MASKINGS[masking](add, *add.graph.inputs)))
    feed = [random_feed(graph)[0], np.float32([0, 1, 0, 0, 1])]
    data = open_dataset({"x0": feed[0][None], "x1": feed[1][None]}, graph)
    quantizer = Quantizer(graph, Recipe.of(f"{dtype} | effort=fast"), data)
    found = Runner(quantizer.build(quantizer.plan)).run(feed)[0]
    np.testing.assert_allclose(found, Runner(graph).run(feed)[0], atol=error)


def test_an_ordinary_sum_before_a_softmax_is_no_mask():
    add = Sketch((5, 5), (5, 5))
    graph = add.giving(add(ops.Softmax(), add(ops.Add(), *add.graph.inputs)))
    assert codes(legalized(graph, ranges=lambda tensor: (-40, 40))) == ["ADD", "SOFTMAX"]


@pytest.mark.parametrize("kernels", ["xnnpack", "builtin", "reference"])
def test_steep_ramps_in_a_row_stay_a_step_in_int8(kernels):
    add = Sketch((50,))
    y = add(ops.Relu0To1(), add.x)
    for _ in range(3):
        y = add(ops.Mul(fused_activation_function=Activation.RELU_N1_TO_1), y, 1024.0)
    x = np.linspace(-4, 4, 50, dtype=np.float32)
    graph = quantized(legalized(add.giving(y)), [[x]], Target.LITERT, DType.INT8)
    np.testing.assert_allclose(Runner(graph, kernels).run([x])[0], x > 0, atol=0.01)


@pytest.mark.parametrize(("target", "kernels"), [(Target.LITERT, "xnnpack"), (Target.MICRO, "micro")])
@pytest.mark.parametrize("span", [20, 1000, 5000])
@pytest.mark.parametrize("op", [ops.Log(), ops.Rsqrt(), ops.Div()], ids=lambda op: op.code)
def test_int16_is_far_better_than_int8_near_a_pole(op, span, target, kernels):
    x = np.geomspace(0.01, 0.01 * span, 200, dtype=np.float32)
    add = Sketch(x.shape)
    operands = [np.float32([2]), add.x] if op == ops.Div() else [add.x]
    graph = add.giving(add(op, *operands))
    exact = Runner(graph).run([x])[0]

    def error(scheme):
        quantizer = Quantizer(graph, Recipe.of(f"{scheme} | effort=fast", target=target), open_dataset(x[None], graph))
        return np.abs(runner(quantizer.build(quantizer.plan), kernels).run([x])[0] - exact).mean()

    assert error("int16") < error("int8") / 3
