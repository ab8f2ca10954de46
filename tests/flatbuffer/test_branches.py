"""Branches with constant results, regions inside branches, and loops that may not run at all."""

import subprocess
import sys

import numpy as np
import pytest

import nnexport
from nnexport import ops
from nnexport.errors import ExportWarning
from nnexport.graph import Constant, Emitter
from nnexport.lowering.control import branch, loop, repeat
from nnexport.quantization.calibration.observers import calibrate
from tests.flatbuffer.samples import to_bytes
from tests.flatbuffer.test_control import RECORDS, A, bare, dense, model, total

RUN_MANY_TIMES = """
import sys, numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
for _ in range(100):
    runner = Interpreter(sys.argv[1], experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    (y,) = runner.get_signature_runner()(x=np.full((1, 5), 2, np.float32)).values()
    assert (y == 2 + 7).all()
"""


def exceeds(build, x, bound):
    return build.add(ops.Less(), bound, total(build, x))


def test_a_constant_result_of_a_branch_leaves_the_heap_intact(tmp_path):
    def with_constant(build, x):
        sevens = Constant.of(np.full((1, 5), 7, np.float32))
        pair = branch(build, exceeds(build, x, 0.0), [x], lambda h: [h[0], sevens], lambda h: [h[0], h[0]])
        return build.add(ops.Add(), *pair)

    (tmp_path / "m.tflite").write_bytes(to_bytes(model(with_constant)))
    subprocess.run([sys.executable, "-c", RUN_MANY_TIMES, tmp_path / "m.tflite"], check=True)  # it would abort


def test_ranges_reach_into_loops_and_branches_within_a_branch():
    def nested(build, x):
        def scaling(factor):
            return lambda h: [build.add(ops.Mul(), h[0], factor)]

        def inner(h):
            doubled = repeat(build, 2, h, lambda _, values: scaling(2.0)(values))
            return branch(build, exceeds(build, h[0], 5.0), doubled, scaling(3.0), scaling(5.0))

        return branch(build, exceeds(build, x, 0.0), [x], inner, scaling(7.0))[0]

    graph = model(nested)
    extremes = calibrate(graph, [(np.float32([[first, 0, 0, 0, 0]]),) for first in (-1, 1, 10)])
    found = {n.inputs[1].data.item(): extremes[n.output].overall for n in graph.nodes if isinstance(n.op, ops.Mul)}
    assert found == {2: (0, 40), 3: (0, 120), 5: (0, 20), 7: (-7, 0)}


@pytest.mark.filterwarnings("ignore::nnexport.errors.ExportWarning")  # the gate sees clipping on so few records
def test_a_loop_that_calibration_never_enters_stays_in_float():
    def if_negative(build, x):
        rare = Emitter(build.graph, "rare", ("rare",))
        is_pending = build.add(ops.Less(), total(build, x), -1.0)
        results = loop(
            build, [is_pending, x], lambda v: v[0], lambda v: [rare.add(ops.LogicalNot(), v[0]), dense(rare, v[1], A)]
        )
        return results[1]

    with pytest.warns(ExportWarning, match="rare.* stay in float32: no calibration record enters their loop"):
        data = nnexport.export(model(if_negative), quantize="int8 | io=float32", data=np.abs(RECORDS)).data
    np.testing.assert_allclose(bare(data, -np.abs(RECORDS)), -np.abs(RECORDS) @ A.T, atol=1e-5)
