import numpy as np
import pytest

from nnexport import ops, passes
from nnexport.graph import Constant, DType, Target
from nnexport.passes.aliasing import guard_shared_memory
from nnexport.runtime import Runner
from tests.passes.helpers import Sketch, codes, quantized, random_feed

STEPS = {
    "tanh": lambda add, x: add(ops.Tanh(), x),
    "reshape": lambda add, x: add(ops.Reshape(), x, list(x.shape[::-1])),
    "expand": lambda add, x: add(ops.ExpandDims(), x, 0),
    "mul": lambda add, x: add(ops.Mul(), x, 2.0),
    "sub": lambda add, x: add(ops.Sub(), 1.0, x),
    "softmax": lambda add, x: add(ops.Softmax(), x),
}


def forked(trunk, branch):
    """The trunk's result is read by the branch, and by a product that has to wait for the branch."""
    add = Sketch((4, 8))
    shared = add.x
    for step in trunk:
        shared = STEPS[step](add, shared)
    y = shared
    for step in (*branch, "tanh"):
        y = STEPS[step](add, y)
    return add.giving(add(ops.Mul(), shared, add(ops.Reshape(), y, list(shared.shape))))


def by_numpy(graph, feed):
    values = dict(zip(graph.inputs, feed))
    for node in graph.nodes:
        (values[node.output],) = node.op.compute(
            *(t.data if isinstance(t, Constant) else values[t] for t in node.inputs)
        )
    return values[graph.outputs[0]]


@pytest.mark.parametrize(("dtype", "kernels"), [(DType.FLOAT32, "builtin"), (DType.INT16, "xnnpack")], ids=str)
@pytest.mark.parametrize("last", ["reshape", "mul", "softmax"])
@pytest.mark.parametrize("branch", [("reshape", "mul"), ("expand", "reshape", "sub"), ("reshape", "softmax")])
def test_a_shared_tensor_is_not_overwritten_through_a_view(last, branch, dtype, kernels):
    graph = forked(["tanh", last], branch)
    feed = random_feed(graph)
    built = quantized(graph.copy(), [feed], Target.LITERT, dtype)
    passes.schedule(built)
    passes.schedule(built)
    assert codes(built).count("SLICE") == 1
    np.testing.assert_allclose(Runner(built, kernels).run(feed)[0], by_numpy(graph, feed), atol=2e-3)


@pytest.mark.parametrize(
    ("trunk", "branch"), [(["tanh"], ["reshape", "mul"]), (["tanh", "mul"], ["mul"]), (["tanh", "mul"], ["reshape"])]
)
def test_no_copy_is_made_where_the_planner_is_right(trunk, branch):
    graph = forked(trunk, branch)
    guard_shared_memory(graph)
    assert "SLICE" not in codes(graph)
    feed = random_feed(graph)
    np.testing.assert_allclose(Runner(graph, "builtin").run(feed)[0], by_numpy(graph, feed), atol=1e-5)
