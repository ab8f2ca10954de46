"""GPTQ inside loops and branches, and the sampling that it rests on."""

import numpy as np
import pytest

import nnexport
from nnexport import ops
from nnexport.graph import Emitter, Graph, Tensor
from nnexport.lowering.control import branch, loop, repeat
from nnexport.quantization.gptq.iterations import sample_iterations
from nnexport.runtime import Runner
from tests.layers.helpers import noise, single
from tests.layers.test_recurrent import reference


def counted(build, x, body):
    return repeat(build, 96, [x], lambda _, values: body(values))


def until_five(build, x, body):
    return loop(build, [x], lambda values: build.add(ops.Less(), values[0], 5.0), body)


def if_positive(build, x, body):
    return branch(build, build.add(ops.Greater(), x, 0.0), [x], body, lambda values: values)


def nested(build, x, body):
    return repeat(build, 2, [x], lambda _, outer: repeat(build, 3, outer, lambda _, values: body(values)))


@pytest.mark.parametrize(
    ("control", "starts", "expected"),
    [
        (counted, [0], range(3, 97, 3)),
        (until_five, [2, 9, -40], [3, 4, 5, *range(-39, -8), 5]),
        (if_positive, [-1, 7], [8]),
        (if_positive, [-1], []),
        (nested, [0], [4, 5, 6]),
    ],
)
def test_only_values_that_were_computed_are_sampled(control, starts, expected):
    graph, inner = Graph([x := Tensor("x", (1,))]), []
    build = Emitter(graph, "it", ("it",))

    def add_one(values):
        inner.append(build.add(ops.Add(), values[0], 1.0))
        return inner

    graph.outputs = control(build, x, add_one)
    found = sample_iterations(graph, inner[0], [[np.float32([start])] for start in starts])
    assert found.shape[1:] == (1,) and found[:, 0].tolist() == list(expected)


@pytest.mark.parametrize("cell", ["gru", "rnn"])
def test_weights_inside_a_loop_cancel_their_rounding_errors(cell):
    """All the model's weights are in the loop, and with 16-bit activations they cause nearly all the error."""
    x = noise(60, 12, 2) @ noise(2, 12) / 3 + 0.5
    model = single(cell, "unit=16", x[:1])
    expected = reference(model["it"], x[:20])[0][:, -1]

    def error(effort):
        data = nnexport.export(model, quantize=f"int16 | effort={effort}", data=x[20:], check=False).data
        return np.abs(Runner(data).run_many([x[:20, None]])[0][:, 0] - expected).mean()

    assert error("full") < 0.6 * error("fast")
