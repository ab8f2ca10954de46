"""Every type and granularity of weights that a weighted op claims, on the real kernels."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from nnexport import flatbuffer, ops
from nnexport.graph import DType, Node, Quantization, Target
from nnexport.verification import Severity, verify
from tests.ops.cases import CASES, Input, case, conv, depthwise, weights
from tests.ops.kernels import (
    KERNELS,
    Trial,
    exact_results,
    left_on_cpu,
    run_all,
    side_by_side,
    steps_off,
    stored,
    typed,
)

WEIGHTED = [one for one in CASES if isinstance(one.op, ops.WeightedOp) and one.graph().inputs[0].size < 1000]
WEIGHTED += [
    case(one.op.replace(asymmetric_quantize_inputs=True), *one.inputs)
    for one in WEIGHTED
    if isinstance(one.op, ops.FullyConnected)
]
# Optimized kernels take other paths for multiples of 8 and 16, and for a single channel.
WEIGHTED += [
    conv((2, 5, 6, 16), (32, 1, 1, 16)),
    conv((1, 5, 6, 16), (8, 3, 3, 16)),
    conv((1, 5, 6, 16), (16, 3, 3, 8)),
    conv((1, 5, 6, 3), (1, 3, 2, 3)),
    depthwise((2, 9, 10, 16), (1, 3, 3, 16)),
    depthwise((1, 5, 6, 1), (1, 3, 2, 1)),
    case(ops.FullyConnected(), Input((4, 64)), weights(32, 64), weights(32)),
    case(ops.FullyConnected(asymmetric_quantize_inputs=True), Input((4, 64)), weights(32, 64), weights(32)),
    case(ops.FullyConnected(asymmetric_quantize_inputs=True), Input((1, 7)), weights(5, 7), weights(5)),
]


def with_weights(one, dtype, kind, per_channel):
    """The case with activations of `dtype`, and weights of `kind` whose channels differ in size."""
    node, axis = one.graph().nodes[0], one.op.quantization.channel_axis
    plain, bias = node.inputs[1], one.op.bias(node.inputs)
    uneven = replace(plain, data=one.op.scale_outputs(plain.data, np.linspace(1, 0.3, plain.shape[axis])))
    largest = np.abs(np.moveaxis(uneven.data, axis, 0)).reshape(plain.shape[axis], -1).max(axis=1)
    scales = (largest if per_channel else largest.max()) / kind.bounds[1]
    trial = Trial(Node(one.op, one.op.with_constants(node, uneven, bias), node.outputs), one.feed())
    node, feed = typed(*trial, exact_results([trial])[0], dtype)
    if bias and dtype is not DType.FLOAT32:
        steps = Quantization.of(scales * np.float32(node.operands[0].quantization.scale))
        bias = stored(bias, node.op.bias(node.inputs).dtype, steps)
    narrow = stored(uneven, kind, Quantization.of(scales, axis=axis))
    return Trial(Node(node.op, node.op.with_constants(node, narrow, bias), node.outputs), feed)


def repeated(tensor, axis):
    """The same values, with their one scale stated for each channel."""
    if not (tensor and tensor.quantization):
        return tensor
    scales = np.full(tensor.shape[axis], tensor.quantization.scale)
    return replace(tensor, quantization=Quantization.of(scales, axis=axis))


def with_equal_scales(trial):
    node, op = trial.node, trial.node.op
    narrow, bias = repeated(node.inputs[1], op.quantization.channel_axis), repeated(op.bias(node.inputs), 0)
    return Trial(Node(op, op.with_constants(node, narrow, bias), node.outputs), trial.feed)


def refusal(node, target):
    narrow = node.inputs[1]
    return node.op.unsupported(node, target, node.dtype) or node.op.unsupported_weights(
        target, node.dtype, narrow.dtype, narrow.quantization.per_channel, node
    )


def is_close(trial, found, expected):
    if trial.node.dtype is DType.FLOAT32:  # the kernel rounds its input to 8 bits
        return np.abs(found - expected).max() <= 0.02 * np.abs(expected).max()
    return steps_off(trial.node.output, found, expected) <= 2.5


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.INT8, DType.INT16], ids=str)
@pytest.mark.parametrize("kind", [DType.INT8, DType.INT4], ids=str)
def test_weights_are_correct_where_they_are_claimed(dtype, kind):
    trials = [with_weights(one, dtype, kind, per_channel) for one in WEIGHTED for per_channel in (False, True)]
    # A kernel may take channels whose scales happen to be equal for a single scale.
    trials += [with_equal_scales(trial) for trial in trials[::2]]
    for target, names in KERNELS.items():
        claimed = [trial for trial in trials if not refusal(trial.node, target)]
        assert len(claimed) > 40 or target is Target.MICRO
        exact = exact_results(claimed)
        for kernels in names:
            for trial, (found,), (expected,) in zip(claimed, run_all(claimed, kernels), exact):
                assert is_close(trial, found, expected), (kernels, trial.node)


@pytest.mark.parametrize("one", [depthwise((1, 5, 6, 3), (1, 3, 2, 3)), conv((1, 5, 6, 4), (6, 2, 3, 2))], ids=str)
def test_one_scale_for_several_groups_on_float_activations_is_a_fault(one):
    """DEPTHWISE_CONV_2D reads past the one scale, and returns wrong numbers without complaint."""

    def faults(per_channel):
        graph, _ = side_by_side([with_weights(one, DType.FLOAT32, DType.INT8, per_channel)])
        return verify(flatbuffer.write(graph).to_bytes(), expect="dynamic | granularity=layer").faults

    (fault,) = faults(per_channel=False)
    assert fault.severity is Severity.UNSAFE and "a scale for each channel" in fault.message
    assert faults(per_channel=True) == ()


def test_a_bias_of_another_granularity_than_the_weights_is_a_fault_where_xnnpack_runs():
    trial = with_weights(WEIGHTED[0], DType.INT8, DType.INT8, per_channel=False)
    trial.node.inputs[2] = repeated(trial.node.inputs[2], 0)
    data = flatbuffer.write(side_by_side([trial])[0]).to_bytes()
    assert "XNNPACK refuses" in verify(data).faults[0].message
    assert verify(data, target="micro").passed
    with pytest.raises(RuntimeError, match="failed to delegate"):
        Interpreter(model_content=data).allocate_tensors()


@pytest.mark.parametrize(("value", "fits"), [(2**39 - 2**10, True), (2**41, False)])
def test_a_bias_that_vela_leaves_on_the_cpu_is_a_fault_for_ethos_u(tmp_path, value, fits):
    trial = with_weights(WEIGHTED[0], DType.INT16, DType.INT8, per_channel=True)
    bias = trial.node.inputs[2]
    trial.node.inputs[2] = replace(bias, data=np.full_like(bias.data, value))
    data = flatbuffer.write(side_by_side([trial])[0]).to_bytes()
    assert (left_on_cpu(data, tmp_path) == []) is verify(data, target="ethos-u").passed is fits
