"""Loops, branches and variables, built inline and run by the bare interpreters, against NumPy."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import nnexport
from nnexport import flatbuffer, ops
from nnexport.datasets import open_dataset
from nnexport.errors import ExportWarning, LimitError, NotSupportedError, UsageError
from nnexport.graph import Emitter, Graph, Module, Signature, Tensor
from nnexport.lowering.control import assign_variable, branch, loop, read_variable, repeat
from nnexport.quantization.calibration.observers import calibrate
from nnexport.report.arena import estimate_arena
from nnexport.runtime import Runner, micro_arena_bytes
from tests.flatbuffer.samples import packed, schema, to_bytes, unpacked

A, B = np.random.default_rng(0).normal(0, 0.4, (2, 5, 5)).astype(np.float32)
RECORDS = np.random.default_rng(1).normal(size=(60, 5)).astype(np.float32)


def model(function):
    graph = Graph([x := Tensor("x", (1, 5))])
    graph.outputs = [function(Emitter(graph, "layer", ("layer",)), x)]
    return graph


def dense(build, x, weights):
    return build.add(ops.FullyConnected(), x, weights)


def total(build, x):
    return build.add(ops.Sum(), x, [0, 1])


def nested(build, x):
    """A loop and a branch within a loop. Both read the model's input from outside."""

    def inner(_, values):
        return [build.add(ops.Tanh(), build.add(ops.Add(), dense(build, values[0], A), x))]

    def outer(step, values):
        settled = repeat(build, 3, values, inner)
        is_early = build.add(ops.Less(), step, 2)
        return branch(build, is_early, settled, lambda h: [dense(build, h[0], B)], lambda h: h)

    return dense(build, repeat(build, 4, [x], outer)[0], B)


def nested_in_numpy(records):
    h = records
    for step in range(4):
        for _ in range(3):
            h = np.tanh(h @ A.T + records)
        h = h @ B.T if step < 2 else h
    return h @ B.T


def echo(build, x):
    state = read_variable(build, np.ones((1, 5), np.float32))
    updated = build.add(ops.Add(), dense(build, state, A / 2), x)
    assign_variable(build, state, updated)
    return dense(build, updated, B)


def echo_in_numpy(records):
    state, results = np.ones(5), []
    for record in records:
        state = state @ A.T / 2 + record
        results.append(state @ B.T)
    return np.array(results)


def bare(data, records):
    runner = Interpreter(model_content=data).get_signature_runner()
    return np.concatenate([next(iter(runner(x=record[None]).values())) for record in records])


def decibels(expected, found):
    return 10 * np.log10(np.square(expected).sum() / np.square(found - expected).sum())


CASES = pytest.mark.parametrize(("function", "in_numpy"), [(nested, nested_in_numpy), (echo, echo_in_numpy)])


@CASES
def test_what_is_written_runs_and_reads_back(function, in_numpy):
    data = to_bytes(model(function))
    for stored in (data, to_bytes(flatbuffer.read(data))):
        np.testing.assert_allclose(bare(stored, RECORDS[:8]), in_numpy(RECORDS[:8]), atol=1e-5)


@CASES
@pytest.mark.parametrize("scheme", ["int8", "int16"])
def test_they_are_integer_throughout_and_run_on_micro(function, in_numpy, scheme):
    scheme += " | granularity=layer"
    data = nnexport.export(model(function), quantize=scheme, data=RECORDS[12:], target="micro").data
    types = {tensor.type for subgraph in unpacked(flatbuffer.read(data)).subgraphs for tensor in subgraph.tensors}
    assert schema.TensorType.FLOAT32 not in types
    runner = Runner(data, "micro")
    for _ in range(2):
        assert decibels(in_numpy(RECORDS[:12]), runner.run_many([RECORDS[:12, None]])[0][:, 0]) > 25
        runner.reset()
    assert 1 <= estimate_arena(runner.graph).bytes / micro_arena_bytes(data) < 1.2


def test_ranges_cover_every_iteration():
    def halving(build, x):
        return repeat(build, 6, [x], lambda _, values: [build.add(ops.Mul(), values[0], 0.5)])[0]

    graph = model(halving)
    extremes = calibrate(graph, [(np.array([[8, -4, 0, 0, 0]], np.float32),)])
    (product,) = (node.output for node in graph.nodes if isinstance(node.op, ops.Mul))
    assert (extremes[product].overall, extremes[graph.outputs[0]].overall) == ((-2, 4), (-1 / 16, 1 / 8))


def test_the_cost_counts_every_iteration():
    assert nnexport.export(model(nested), check=False).report.to_dict()["file"]["macs"] == 25 * (4 * 3 + 4 + 1)


def test_what_decides_when_a_loop_ends_stays_in_float():
    def doubling(build, x):
        def is_small(values):
            return build.add(ops.Less(), total(build, build.add(ops.Abs(), values[0])), 100.0)

        (grown,) = loop(build, [x], is_small, lambda values: [build.add(ops.Mul(), values[0], 2.0)])
        return dense(Emitter(build.graph, "head", ("head",)), grown, A)

    with pytest.warns(ExportWarning, match="layer stay in float32: they decide when a loop ends"):
        data = nnexport.export(model(doubling), quantize="int8", data=RECORDS, force=True).data
    types = {node.op.code: str(node.dtype) for node in flatbuffer.read(data).nodes}
    assert (types["MUL"], types["LESS"], types["FULLY_CONNECTED"]) == ("float32", "float32", "int8")


@pytest.mark.filterwarnings("ignore::nnexport.errors.ExportWarning")  # the gate sees clipping on so few records
def test_a_branch_that_calibration_never_takes_stays_in_float():
    def by_sign(build, x):
        rare, usual = (Emitter(build.graph, name, (name,)) for name in ("rare", "usual"))
        is_negative = build.add(ops.Less(), total(build, x), -1.0)
        return branch(build, is_negative, [x], lambda h: [dense(rare, h[0], A)], lambda h: [dense(usual, h[0], B)])[0]

    with pytest.warns(ExportWarning, match="rare.* stay in float32: no calibration record takes their branch"):
        data = nnexport.export(model(by_sign), quantize="int8 | io=float32", data=np.abs(RECORDS)).data
    np.testing.assert_allclose(bare(data, -np.abs(RECORDS)), -np.abs(RECORDS) @ A.T, atol=1e-5)


def test_a_stream_keeps_its_order():
    stream = open_dataset(RECORDS, model(echo))
    parts = (*stream.split(), stream.split()[1].sample(5))
    for part, expected in zip(parts, (RECORDS[:48], RECORDS[48:], RECORDS[48:53])):
        np.testing.assert_array_equal(np.concatenate([feed[0] for feed in part.feeds()]), expected)


def test_each_candidate_is_judged_from_the_initial_state():
    data = to_bytes(model(echo))
    evaluator = nnexport.Evaluator(data, RECORDS)
    assert evaluator.evaluate_many([data, data]) == [0, 0]
    assert evaluator.compare(data).mae == 0


@pytest.mark.parametrize("function", [nested, echo])
def test_a_carried_value_with_two_scales_is_a_fault(function):
    data = nnexport.export(model(function), quantize="int8 | effort=fast", data=RECORDS).data
    stored = unpacked(flatbuffer.read(data))
    assert nnexport.verify(packed(stored)).passed
    callee = stored.subgraphs[-1]  # the body of the outer loop, or what sets the initial state
    read = callee.inputs if function is nested else callee.operators[-1].inputs
    callee.tensors[read[1]].quantization.scale = callee.tensors[read[1]].quantization.scale * 2
    assert "does not rescale" in str(nnexport.verify(packed(stored)))


def test_signatures_share_a_variable_in_float_only():
    def peek(build, x):
        return build.add(ops.Add(), read_variable(build, np.ones((1, 5), np.float32)), x)

    graphs = {"step": model(echo), "peek": model(peek)}
    for key, graph in graphs.items():
        graph.signature = Signature(key, ("x",), ("y",))
    interpreter = Interpreter(model_content=nnexport.export(Module(graphs.values())).data)
    interpreter.get_signature_runner("step")(x=RECORDS[:1])
    state = interpreter.get_signature_runner("peek")(x=np.zeros((1, 5), np.float32))["y"]
    np.testing.assert_allclose(state, np.ones(5) @ A.T / 2 + RECORDS[:1], atol=1e-5)
    with pytest.raises(NotSupportedError, match="signatures step, peek share the variable"):
        nnexport.export(Module(graphs.values()), quantize="int8", data=RECORDS)


def test_a_signature_with_a_loop_does_not_share_a_variable_that_it_never_reads(tmp_path):
    graphs = {"step": model(echo), "loop": model(nested)}
    for key, graph in graphs.items():
        graph.signature = Signature(key, ("x",), ("y",))
    stored = unpacked(flatbuffer.write(Module(graphs.values())).to_bytes())
    step, looping = stored.subgraphs[:2]
    looping.operators.insert(0, step.operators[0])  # TensorFlow starts every signature with this CALL_ONCE
    (tmp_path / "two.tflite").write_bytes(packed(stored))
    file = nnexport.export(tmp_path / "two.tflite", quantize="int8 | io=float32 | effort=fast", data=RECORDS).data
    found = Interpreter(model_content=file).get_signature_runner("loop")(x=RECORDS[:1])["y"]
    np.testing.assert_allclose(found, nested_in_numpy(RECORDS[:1]), atol=0.1)


def test_a_composite_is_its_decomposition():
    stored = unpacked(model(lambda build, x: build.add(ops.Abs(), x)))
    stored.subgraphs += unpacked(model(lambda build, x: build.add(ops.Abs(), build.add(ops.Abs(), x)))).subgraphs
    stored.operatorCodes[0].builtinCode = stored.operatorCodes[0].deprecatedBuiltinCode = schema.BuiltinOperator.TANH
    stored.operatorCodes.append(schema.OperatorCodeT(127, None, 1, schema.BuiltinOperator.STABLEHLO_COMPOSITE))
    call = stored.subgraphs[0].operators[0]
    call.opcodeIndex, call.builtinOptions2Type = 1, schema.BuiltinOptions2.StableHLOCompositeOptions
    call.builtinOptions2 = schema.StableHLOCompositeOptionsT(name="twice", decompositionSubgraphIndex=1)
    data = nnexport.export(flatbuffer.read(packed(stored))).data
    assert len(unpacked(flatbuffer.read(data)).subgraphs) == 1
    np.testing.assert_allclose(bare(data, RECORDS[:2]), np.tanh(np.tanh(RECORDS[:2])), atol=1e-5)
    call.builtinOptions2.decompositionSubgraphIndex = 0
    with pytest.raises(LimitError, match="levels of nesting"):
        flatbuffer.read(packed(stored))


def test_a_model_cannot_end_inside_a_loop():
    graph = model(nested)
    inner = next(node.name for node in graph.nodes if isinstance(node.op, ops.Tanh))
    with pytest.raises(UsageError, match="lies inside a loop"):
        nnexport.export(graph, outputs=inner)
