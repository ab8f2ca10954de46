"""Each test here fails for an op that leaves a fact out of its description, since the defaults suit few ops.

The conformance tests do the same for its kernels and scales, and the verifier's tests for its versions.
"""

from dataclasses import replace

import numpy as np
import pytest

from nnexport import flatbuffer, ops
from nnexport.graph import Constant, DType, Node, Op, Target, Unquantized
from nnexport.quantization.tuning.gradients import backward_of
from nnexport.report.arena import estimate_arena
from tests.ops.cases import CASES, Input, case, conv, transposed
from tests.ops.kernels import Trial, exact_results, side_by_side, typed

SMALL = [
    (one, node)
    for one in CASES
    if (node := one.graph().nodes[0]).dtype is DType.FLOAT32 and all(t.size < 1000 for t in node.operands)
]
FIRST_OF_EACH = {one.op.code: (one, node) for one, node in reversed(SMALL)}


def test_every_op_is_exported():
    assert {kind.__name__ for kind in Op.registry.values()} <= set(ops.__all__)


def with_constants(node, feed):
    fed = iter(feed)
    return [tensor.data if isinstance(tensor, Constant) else next(fed) for tensor in node.inputs]


def test_gradients_predict_the_effect_of_a_small_step():
    random = np.random.default_rng(1)
    cases = [(one, node) for one, node in SMALL if node.output.dtype is DType.FLOAT32 and not one.op.has_rough_gradient]
    steps = [[random.uniform(-1e-3, 1e-3, x.shape) * (x.dtype.kind == "f") for x in one.feed()] for one, _ in cases]
    here, ahead, behind = (
        exact_results(
            Trial(node, [np.asarray(x + sign * dx, x.dtype) for x, dx in zip(one.feed(), step)])
            for (one, node), step in zip(cases, steps)
        )
        for sign in (0, 1, -1)
    )
    wrong = []
    for (one, node), step, results, after, before in zip(cases, steps, here, ahead, behind):
        changes = [(a - b) / 2 for a, b in zip(after, before)]
        # Weighted by its own sign, each result's change adds to the total, so that errors cannot hide by cancelling.
        weights = [np.asarray(np.sign(change) * random.uniform(1, 2, change.shape), np.float32) for change in changes]
        gradients = backward_of(node)(with_constants(node, one.feed()), results, weights)
        moved = dict(zip((tensor for tensor in node.inputs if not isinstance(tensor, Constant)), step))
        predicted = sum((g * moved[tensor]).sum() for tensor, g in zip(node.operands, gradients) if tensor in moved)
        if predicted != pytest.approx(sum((w * change).sum() for w, change in zip(weights, changes)), rel=0.1):
            wrong.append(str(one))
    assert not wrong, "state `backward`, or `has_rough_gradient`, for\n" + "\n".join(wrong)


def is_function(node):
    return isinstance(node.op, ops.Elementwise) and len(node.inputs) == 1 and node.output.dtype is DType.FLOAT32


@pytest.mark.parametrize("op", [one.op for one, node in FIRST_OF_EACH.values() if is_function(node)], ids=repr)
def test_an_op_that_goes_flat_says_where(op):
    with np.errstate(all="ignore"):
        (far,) = op.compute(np.array([[-60.0, -50.0], [50.0, 60.0]]))
    for (near, further), bound in zip(far, op.saturates):
        assert near != further or np.isfinite(bound), "state `saturates`"


def test_ops_that_pick_values_let_clipping_through():
    cases = [(one, node) for one, node in SMALL if one.op.picks_values]
    plain = exact_results(Trial(node, one.feed()) for one, node in cases)
    clipped = exact_results(
        Trial(node, [x.clip(-1, 2) if x.dtype.kind == "f" else x for x in one.feed()]) for one, node in cases
    )
    for (one, _), expected, found in zip(cases, plain, clipped):
        np.testing.assert_array_equal(found[0].clip(-1, 2), expected[0].clip(-1, 2), err_msg=str(one))


def test_an_op_that_reads_indices_states_their_bounds():
    for one, node in SMALL:
        fed = [node.inputs[at] for at in one.op.parameter_inputs if at < len(node.inputs)]
        indices = {tensor for tensor in fed if not isinstance(tensor, Constant) and tensor.dtype is not DType.BOOL}
        assert not indices or type(one.op).index_bounds is not Op.index_bounds, f"state `index_bounds` for {one}"
        assert one.op.index_bounds(node).keys() <= set(fed), one


# Large enough that memory for each value or channel shows beside the estimate's margin.
HUNGRY = [
    conv((1, 1, 1, 1), (3000, 1, 1, 1)),
    transposed((1, 30, 30, 2), (5, 3, 2, 2), (60, 60), (2, 2)),
    *(case(kind(), Input((2, 3000)), [0]) for kind in (ops.Mean, ops.Sum, ops.ReduceMax)),
]


def repeated(graph):
    """With 30 more copies of its op, so that the bytes which Micro needs for each outweigh the estimate's margin."""
    [node], longer = graph.nodes, graph.copy()
    for _ in range(30):
        longer.insert(
            Node(node.op, list(node.inputs), [replace(t, name=longer.unique_name("y")) for t in node.outputs])
        )
    return longer


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.INT8, DType.INT16], ids=str)
def test_each_op_fits_the_arena_that_its_description_gives(dtype):
    runtime = pytest.importorskip("tflite_micro").runtime
    cases = [one for one, _ in FIRST_OF_EACH.values()] + HUNGRY
    trials = [Trial(one.graph().nodes[0], one.feed()) for one in cases]
    for one, trial, results in zip(cases, trials, exact_results(trials)):
        has_type = dtype is DType.FLOAT32 or not isinstance(one.op.quantization, Unquantized)
        if has_type and not one.op.unsupported(trial.node, Target.MICRO, dtype):
            graph, _ = side_by_side([typed(*trial, results, dtype)])
            for form in (graph, repeated(graph)):
                try:
                    runtime.Interpreter.from_bytes(
                        flatbuffer.write(form).to_bytes(), arena_size=estimate_arena(form).bytes
                    )
                except RuntimeError:
                    pytest.fail(
                        f"state `micro_scratch` or `micro_persistent` for {one}, or count it in report/arena.py"
                    )
