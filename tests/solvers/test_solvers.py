import numpy as np
import pytest

import nnexport
from nnexport import ops
from nnexport.errors import BudgetError, ExportWarning
from nnexport.graph import DType
from nnexport.solvers.bisection import node_depths
from tests.command import run
from tests.layers.helpers import noise, single
from tests.passes.helpers import Sketch
from tests.quantization.models import (
    NONE,
    RELU,
    dense,
    file_of,
    network,
    outputs,
    quantized,
    records,
    solution,
    weighted,
)

LAYERS = [f"d{index}" for index in range(8)]


def chain(fragile=5):
    """One layer adds a large offset that the next takes away, so 8 bits lose most of what passes between those two."""
    sketch = Sketch((1, 16))
    x, offset = sketch.x, np.zeros(16)
    for index, name in enumerate(LAYERS):
        weights = np.roll(np.eye(16), 1, axis=0) * np.sign(noise(16, seed=index))
        added = np.full(16, 100.0 * (index == fragile))
        x, offset = dense(sketch, x, name, weights, added - weights @ offset, RELU if added.any() else NONE), added
    return sketch.giving(x)


def layers_of(graph, dtype=DType.INT16):
    return [name for name in LAYERS if weighted(graph, name).output.dtype is dtype]


def error(reference, candidate):
    data = records(reference, 200, seed=1)
    return np.abs(outputs(reference, data) - outputs(candidate, data)).mean()


@pytest.mark.parametrize("high", [DType.INT16, DType.FLOAT32], ids=str)
def test_sensitivity_widens_only_the_fragile_pair(high):
    assert layers_of(quantized(chain(), f"mixed | high={high}"), high) == ["d5", "d6"]


@pytest.mark.parametrize(
    ("side", "fragile", "wide"),
    [("front", 5, LAYERS[:7]), ("back", 5, LAYERS[5:]), ("auto", 5, LAYERS[5:]), ("auto", 1, LAYERS[:3])],
)
def test_bisection_widens_one_end_up_to_the_fragile_pair(side, fragile, wide):
    assert layers_of(quantized(chain(fragile), f"mixed | solver=bisection | side={side}")) == wide


def test_depth_is_the_longest_path():
    depths = {node.name: depth for node, depth in node_depths(network()).items()}
    assert depths == {"stem": 1, "block1": 2, "block2": 3, "sum": 4, "depthwise": 5, "pool": 6, "logits": 7}


@pytest.mark.parametrize("solver", ["sensitivity", "bisection"])
@pytest.mark.parametrize("ratio", [0.25, 0.5])
def test_the_ratio_holds_on_other_records(solver, ratio):
    graph = network()
    wide, narrow, found = (
        error(graph, quantized(graph, f"mixed | qerror_ratio={value} | solver={solver}", data=records(graph, 300)))
        for value in (0, 1, ratio)
    )
    assert wide < narrow and found <= wide + (ratio + 0.1) * (narrow - wide)


@pytest.mark.parametrize(("ratio", "wide"), [(0, LAYERS), (1, [])])
def test_the_ends_need_no_search(ratio, wide):
    found = solution(chain(), f"mixed | qerror_ratio={ratio}")
    assert layers_of(found.graph) == wide and not found.trials


def test_int8_is_kept_where_int16_is_no_better_by_the_users_metric():
    with pytest.warns(ExportWarning, match="int16 is no better than int8"):
        found = solution(chain(), "mixed | qerror_ratio=0", metric=lambda a, b: -float(np.abs(a - b).mean()))
    assert layers_of(found.graph) == []


def test_pins_and_settings_hold_throughout():
    found = quantized(chain(), "mixed | granularity=layer | io=float32", "d0: dtype=int16", "d2: dtype=float32")
    assert layers_of(found) == ["d0", "d5", "d6"] and layers_of(found, DType.FLOAT32) == ["d2"]
    assert weighted(found, "d5").inputs[1].quantization.scales.size == 1 and found.inputs[0].dtype is DType.FLOAT32


def test_an_op_that_has_no_wide_kernel_stays_narrow():
    found = quantized(network(), "mixed | qerror_ratio=0", caps={"ADD": 2})
    types = {node.op.code: node.dtype for node in found.nodes}
    assert (types["ADD"], types["CONV_2D"]) == (DType.INT8, DType.INT16)


@pytest.mark.parametrize("budget", ["max_mae=0.05", "min_agreement=0.9"])
def test_an_absolute_budget_is_met(budget):
    assert {"d5", "d6"} <= set(layers_of(quantized(chain(), f"mixed | {budget}"))) < set(LAYERS)


def test_a_pin_that_rules_the_budget_out_is_an_error_giving_what_is_reachable():
    with pytest.raises(BudgetError, match=r"the best is max_mae=0\.\d+") as caught:
        quantized(chain(), "mixed | max_mae=0.05", "d5: dtype=int8")
    assert "d5" not in layers_of(quantized(chain(), f"mixed | {caught.value.cause.split()[-1]}", "d5: dtype=int8"))


@pytest.mark.parametrize("budget", ["max_mae=1e-9", "max_bytes=100"])
def test_a_budget_out_of_reach_exits_1_and_writes_nothing(scratch, budget):
    outcome = run(f"export digits.ini -q 'mixed | effort=fast | {budget}' --data digits.npz -o out.tflite", 1)
    assert "out of reach" in outcome.error and not (scratch / "out.tflite").exists()


def test_a_byte_budget_takes_bits_from_the_layer_that_matters_least():
    sketch = Sketch((1, 64))
    loud = dense(sketch, sketch.x, "loud", noise(64, 64))
    graph = sketch.giving(sketch(ops.Add(), loud, dense(sketch, sketch.x, "quiet", noise(64, 64, seed=1) / 100)))
    plain = len(file_of(quantized(graph, "mixed | max_bytes=1000000")))
    found = quantized(graph, f"mixed | max_bytes={plain - 1000}")
    assert len(file_of(found)) <= plain - 1000
    assert [weighted(found, name).inputs[1].dtype for name in ("loud", "quiet")] == [DType.INT8, DType.INT4]


def wide_codes(graph):
    return [node.op.code for node in graph.nodes if node.dtype is node.output.dtype is DType.INT16]


def test_the_pattern_of_a_layer_norm():
    data = noise(40, 5, 16)
    model = single("layer_normalization", "axis=2", data)
    result = nnexport.solve(model, "mixed | solver=pattern", data)
    assert wide_codes(nnexport.verify(result).graph) == ["MUL", "MEAN", "ADD", "RSQRT"]


def test_the_pattern_of_a_spelt_out_softmax():
    sketch = Sketch((1, 6))
    powers = sketch(ops.Exp(), sketch(ops.Sub(), sketch.x, sketch(ops.ReduceMax(keep_dims=True), sketch.x, [1])))
    graph = sketch.giving(sketch(ops.Sum(), powers, [1]))
    assert wide_codes(quantized(graph, "mixed | solver=pattern")) == ["SUB", "EXP"]
    with pytest.warns(ExportWarning, match="no layernorm pattern was found"):
        assert wide_codes(quantized(graph, "mixed | solver=pattern | patterns=layernorm")) == []
