"""Holds what the verifier allows in other producers' files against the real kernels."""

from contextlib import suppress

import numpy as np
import pytest

import nnexport
from nnexport import ops
from nnexport.errors import Error, VerificationError
from nnexport.graph import Constant, DType, Fixed, Node, Shared
from nnexport.ops.base import QUANTIZED
from nnexport.pipeline import stages
from nnexport.runtime import Runner
from nnexport.runtime.interpreters import program_for, start
from nnexport.verification import verify
from nnexport.verification.leeway import BROADCASTING, EXACT_SCALES, FURTHER_TYPES, SCALE_TOLERANCE, caveat
from tests.flatbuffer.samples import noise, scaled, single, stored, to_bytes
from tests.ops.cases import CASES, Input, case
from tests.ops.kernels import KERNELS, Trial, exact_results, side_by_side, typed
from tests.ops.test_conformance import DTYPES, float_trials, mistakes, rescaled

pytest.importorskip("tflite_micro")


def entries_in(dtype, cases):
    """As for the conformance tests, but whether or not a description claims the type."""
    if dtype in QUANTIZED:
        trials = [trial for trial in float_trials(cases) if trial.node.dtype is DType.FLOAT32]
        trials = [typed(*trial, results, dtype) for trial, results in zip(trials, exact_results(trials))]
    else:
        trials = float_trials([one if dtype is DType.FLOAT32 else one.with_integers(dtype) for one in cases])
    return [(repr(trial.node.op), trial, results) for trial, results in zip(trials, exact_results(trials))]


@pytest.mark.parametrize("target", KERNELS, ids=str)
def test_types_and_ranks_that_exports_avoid_are_computed_correctly(target):
    entries = []
    for dtype in DTYPES:
        listed = {code for code, kernels in FURTHER_TYPES.items() if kernels.has(target, dtype)}
        cases = [
            one
            for one in CASES
            if one.op.code in listed or (isinstance(one.op, BROADCASTING) and one.op.kernels.has(target, dtype))
        ]
        found = [entry for entry in entries_in(dtype, cases) if is_allowed(entry[1].node, target)]
        assert listed <= {trial.node.op.code for _, trial, _ in found if trial.node.dtype is dtype}
        entries += found
    assert any(isinstance(trial.node.op, BROADCASTING) for _, trial, _ in entries)
    data = to_bytes(side_by_side([trial for _, trial, _ in entries])[0])
    assert len(verify(data, target=target, with_cmsis_nn=False).unchecked) == len(entries)
    assert verify(data, target=target, with_cmsis_nn=False, is_strict=True).faults
    for kernels in KERNELS[target]:
        assert not mistakes(entries, kernels)


def is_allowed(node, target):
    return node.op.unsupported(node, target, node.dtype) and caveat(node, target)


def runs(trial, kernels):
    graph, feed = side_by_side([trial])
    feed = [x.quantization.quantize(real, x.dtype) if x.quantization else real for x, real in zip(graph.inputs, feed)]
    with suppress(Error):
        return bool(start(program_for(graph, to_bytes(graph), kernels))(feed))
    return False


@pytest.mark.parametrize("target", KERNELS, ids=str)
def test_scales_may_differ_within_rounding_unless_a_kernel_compares_them(target):
    plain_slice = case(ops.StridedSlice(), Input(), [0, 1, 0, 0], [1, 4, 6, 3], [1, 1, 1, 1])
    cases = [one for one in (*CASES, plain_slice) if isinstance(one.op.quantization, Shared | Fixed)]
    allowed, refused = [], set()
    for name, (node, feed), results in entries_in(DType.INT8, [one for one in cases if is_small(one)]):
        if node.output.quantization and not node.op.unsupported(node, target, DType.INT8):
            result = rescaled(node.output, node.output.quantization.scale * (1 + 0.9 * SCALE_TOLERANCE))
            trial = Trial(Node(node.op, node.inputs, [result, *node.outputs[1:]]), feed)
            if node.op.code not in EXACT_SCALES[target]:
                allowed.append((name, trial, results))
            elif node.op.code not in refused and not all(runs(trial, kernels) for kernels in KERNELS[target]):
                refused.add(node.op.code)
                assert not verify(to_bytes(side_by_side([trial])[0]), target=target)
    assert refused == set(EXACT_SCALES[target])
    # A model with indices is run on LiteRT first, which would refuse what only Micro takes.
    gathers = [entry for entry in allowed if entry[1].node.op.index_bounds(entry[1].node)]
    others = [entry for entry in allowed if not entry[1].node.op.index_bounds(entry[1].node)]
    for kernels in KERNELS[target]:
        assert not mistakes(gathers, kernels) + mistakes(others, kernels)


def is_small(one):
    return all(np.prod(given.shape) < 1000 for given in one.inputs if isinstance(given, Input))


def test_a_fault_says_how_far_copied_values_are_off():
    graph = single(ops.Reshape(), [scaled("x", (1, 3), 0.05), [3, 1]], scaled("y", (3, 1), 0.06))
    assert "up to 21.3 steps off" in str(verify(to_bytes(graph)))  # -128 * (0.06 - 0.05) / 0.06


def test_a_quantized_division_is_a_fault_since_it_miscomputes():
    graph = single(ops.Div(), [scaled("x", (1,)), stored([64], DType.INT8, 0.05)], scaled("y", (1,)))
    interpreter = start(program_for(graph, to_bytes(graph), "builtin"))
    assert interpreter([np.int8([-1])])[0].item() == -128  # -0.05 / 3.2 should round to 0
    assert not verify(to_bytes(graph))


def test_an_export_gets_no_leeway_unless_its_source_is_quantized(tmp_path, monkeypatch):
    def reshaping(x, y):
        return single(ops.Reshape(), [x, Constant.of([3, 1])], y)

    loose = reshaping(scaled("x", (1, 3), 0.05), scaled("y", (3, 1), 0.05001))
    (tmp_path / "loose.tflite").write_bytes(to_bytes(loose))
    (found,) = Runner(nnexport.export(tmp_path / "loose.tflite").data).run([np.array([[2.0, 3.0, 4.0]])])
    np.testing.assert_allclose(found, [[2], [3], [4]], atol=0.005)

    (tmp_path / "float.tflite").write_bytes(to_bytes(case(ops.Reshape(), Input((1, 3)), [3, 1]).graph()))
    quantize = stages.quantize
    monkeypatch.setattr(stages, "quantize", lambda *args, **keys: quantize(*args, **keys)._replace(graph=loose))
    with pytest.raises(VerificationError, match="does not rescale"):
        nnexport.export(tmp_path / "float.tflite", quantize="int8", data=noise(60, 3))
