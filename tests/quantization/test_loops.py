"""Inside loops and branches: GPTQ, the sampling that it rests on, and states as other converters write them."""

import numpy as np
import pytest

import nnexport
from nnexport import ops
from nnexport.graph import DType, Emitter, Graph, Tensor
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


STEPS = np.random.default_rng(0).uniform(0, 1, (24, 200, 2)).astype(np.float32) * np.float32([1, 0.03])


def recurrence(update):
    """A loop over a record's steps. It gives the second of its two units."""
    graph = Graph([x := Tensor("x", (1, 200, 2))])
    build = Emitter(graph, "it", ("it",))

    def body(index, values):
        step = build.add(ops.Gather(axis=1), x, index)
        return [update(build, step, build.add(ops.Logistic(), build.add(ops.Add(), step, 4.0)), values[0])]

    [state] = repeat(build, 200, [np.zeros((1, 2), np.float32)], body)
    graph.outputs = [build.add(ops.Slice(), state, [0, 1], [1, 1])]
    return graph


def in_int8(graph):
    return nnexport.export(graph, quantize="int8 | effort=fast", data=STEPS, target="micro", force=True).data


@pytest.mark.filterwarnings("ignore::nnexport.errors.ExportWarning")
@pytest.mark.parametrize(("choice", "is_inverted"), [(ops.SelectV2(), False), (ops.Select(), True)], ids=str)
def test_a_memory_behind_a_choice_adds_up_what_is_less_than_its_step(choice, is_inverted):
    """The first unit climbs to 50, so the 8-bit steps of the state are 0.2. The second gets under 0.03 at a time."""

    def update(build, step, gate, state):
        new = build.add(ops.Add(), build.add(ops.Mul(), gate, state), step)
        condition = build.add(ops.Greater() if is_inverted else ops.Less(), step, 0.9)
        return build.add(choice, condition, *((state, new) if is_inverted else (new, state)))

    expected = np.zeros((24, 2))
    for step in STEPS.swapaxes(0, 1):
        expected = np.where(step < 0.9, expected / (1 + np.exp(-step - 4)) + step, expected)
    data = in_int8(recurrence(update))
    for kernels in ("xnnpack", "micro"):
        found = Runner(data, kernels).run_many([STEPS[:, None]])[0]
        assert np.abs(found.ravel() - expected[:, 1]).mean() < 0.25 * expected[:, 1].mean()


@pytest.mark.filterwarnings("ignore::nnexport.errors.ExportWarning")
def test_a_blend_of_the_state_and_a_new_value_gets_no_further_ops():
    def update(build, step, gate, state):
        new = build.add(ops.Mul(), build.add(ops.Sub(), 1.0, gate), step)
        return build.add(ops.Add(), build.add(ops.Mul(), gate, state), new)

    assert [node.op.code for node in Runner(in_int8(recurrence(update))).graph.nodes].count("SUB") == 1


@pytest.mark.filterwarnings("ignore::nnexport.errors.ExportWarning")
def test_a_state_of_integers_stays_exact():
    graph, records = Graph([x := Tensor("x", (1, 2), DType.INT32)]), np.arange(48, dtype=np.int32).reshape(24, 1, 2)
    build = Emitter(graph, "it", ("it",))
    graph.outputs = repeat(build, 2, [x], lambda _, state: [build.add(ops.Add(), build.add(ops.Mul(), *state, x), x)])
    [found] = Runner(nnexport.export(graph, quantize="int8", data=records).data).run_many([records])
    np.testing.assert_array_equal(found, records**3 + records**2 + records)
