"""Layer-wise reconstruction: makes each quantized op's output as close as it can be to the float op's.

The ops are taken in order, each on the inputs that the quantized ops before it really deliver, so it also makes up for
their errors. Every weighted op is treated as a matrix product with patches of its input, and goes through three
methods: a least-squares refit of the float weights, GPTQ rounding, and bias correction. The first two are in
`fitting.py`, which also explains the shapes.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnexport import ops, progress
from nnexport.analysis.regions import inner_tensors
from nnexport.analysis.weight_structure import is_clustered
from nnexport.datasets import Dataset
from nnexport.graph import Array, Constant, DType, Feed, Graph, Node, Tensor
from nnexport.graph.memory import memory_profile
from nnexport.ops.accumulator import MOST_NPU_BIAS, SUM_LIMITS, largest_sums
from nnexport.quantization.calibration.observers import affordable_feeds
from nnexport.quantization.gptq.fitting import PATCHES_PER_WEIGHT, Grid, fit_weights, transposed
from nnexport.quantization.gptq.iterations import sample_iterations
from nnexport.quantization.gptq.lstm import lstm_obstacle, reconstructed_lstm_inputs
from nnexport.quantization.gptq.stepper import Stepper
from nnexport.quantization.rewrite.integer_graph import Quantized
from nnexport.quantization.rewrite.weights import weight_bounds

# The live activations of all sampled feeds are in memory at once. More feeds overfit less, but cost time and memory.
_MOST_FEEDS = 256
_SAMPLE_BYTES = 256 << 20

# More patches give a better estimate of an op's Hessian, and take longer. An op gets `_PATCHES`, or fewer if they would
# hold more than `_PATCH_VALUES` numbers, but enough to determine its weights unless that breaks the memory limit.
_PATCHES, _FEWEST_PATCHES = 8192, 1024
_PATCH_VALUES, _MOST_PATCH_VALUES = 2_000_000, 2**25


def reconstruction_sample(graph: Graph, data: Dataset) -> list[Feed]:
    """As many feeds as `reconstruct_layers` can hold in memory for this graph."""
    peak_bytes = max(memory_profile(graph), default=1)
    return list(data.sample(affordable_feeds(_SAMPLE_BYTES / peak_bytes, _MOST_FEEDS) * data.batch).feeds())


def find_obstacles(quantized: Quantized) -> dict[Node, str | None]:
    """For each op with integer weights, why GPTQ cannot choose them, or None if it can."""
    graph = quantized.graph

    def obstacle(node: Node) -> str | None:
        if graph.only_reader(node.inputs[1]) is not node:
            return "the weights are shared, and what suits one op would harm the others"
        return lstm_obstacle(node) if isinstance(node.op, ops.SequenceLSTM) else None

    weighted = (node for node in graph.nodes if isinstance(node.op, ops.WeightedOp | ops.SequenceLSTM))
    return {n: obstacle(n) for n in weighted if isinstance(n.inputs[1], Constant) and n.inputs[1].quantization}


def reconstruct_layers(
    reference: Graph, quantized: Quantized, nodes: Sequence[Node], feeds: Sequence[Feed], in_isolation: bool = False
) -> None:
    """Replace the integer weights and the biases of `nodes` in place. No scale changes, so the graph stays valid.

    With `in_isolation`, each op is given the float model's inputs, and so cancels only its own rounding errors. So
    is any op inside a loop: its inputs depend on its own weights, and a refit that helps one step can harm the next.
    """
    graph, inside = quantized.graph, inner_tensors(reference)
    exact, rounded = Stepper(reference, feeds), Stepper(graph, feeds)
    for node in progress.track(nodes, "fitting weights", len(nodes)):
        origin = quantized.origins[node]
        is_inner = origin.operands[0] in inside
        exact_data = sample_iterations(reference, origin.operands[0], feeds) if is_inner else exact.operand(origin)
        if not len(exact_data):  # a branch that no feed takes
            continue
        if isinstance(node.op, ops.SequenceLSTM):
            inputs = reconstructed_lstm_inputs(node, origin, exact_data)
        else:
            stored_data = None if in_isolation or is_inner else rounded.operand(node)
            inputs = _reconstructed_inputs(node, origin, exact_data, stored_data)
        graph.rewire(node, inputs=inputs)


def correct_bias(bias: Constant, float_bias: Array, mean_error: Array) -> Constant:
    """Bias correction (Nagel et al., 2019): add each output channel's mean error to its bias, which cancels it."""
    real = float_bias + mean_error.reshape(-1)
    stored = bias.quantization.quantize(real, bias.dtype) if bias.quantization else real.astype(np.float32)
    return replace(bias, data=stored.reshape(bias.shape))


def can_overflow(node: Node, weights: Array, bias: Tensor | None) -> bool:
    """Whether some input could overflow the accumulator of `node`, if it had these stored weights and this bias."""
    op, data_grid, grid = node.op, node.operands[0].quantization, node.inputs[1].quantization
    assert isinstance(op, ops.WeightedOp) and grid
    if data_grid is None:  # the sums end in float
        return False
    matrices = op.as_matrices(node, weights.astype(np.int16) - grid.zero_point if grid.zero_point else weights)
    bias_steps = bias.data.reshape(-1) if isinstance(bias, Constant) else np.zeros(1)
    totals = largest_sums(matrices.reshape(-1, matrices.shape[2]), bias_steps, node.dtype, data_grid)
    return bool(totals.max() >= 0.99 * min(SUM_LIMITS[bias.dtype if bias else DType.INT32], MOST_NPU_BIAS))


def _reconstructed_inputs(node: Node, origin: Node, exact_data: Array, stored_data: Array | None) -> list[Tensor]:
    """New inputs for `node`. It reads `stored_data` where its float form, `origin`, reads `exact_data`."""
    op, stored = node.op, node.inputs[1]
    assert isinstance(op, ops.WeightedOp) and isinstance(stored, Constant) and stored.quantization
    constants, bias, data_grid = op.constants(origin), op.bias(node.inputs), node.operands[0].quantization
    assert constants
    weights, zero_point = op.as_matrices(node, constants[0]), stored.quantization.zero_point
    groups, outputs, length = weights.shape

    # Sample what the quantized op reads, and how far that falls short of what the float op reads.
    positions = _sampled_positions(len(exact_data) * node.output.size // (groups * outputs), groups, length)
    patches = exact_patches = op.patches(node, exact_data, positions)
    residuals, mean_error = None, np.zeros((groups, 1, outputs), np.float32)
    if stored_data is not None:
        patches = _real_patches(op, node, stored_data, positions)
        residuals = (exact_patches - patches) @ transposed(weights)
    del exact_patches

    # If there is a bias, it corrects the means, and the weights need only match the variation around them.
    mean_patch = _mean(patches) if bias else np.zeros_like(patches[:, :1])
    patches = patches - mean_patch
    if bias and residuals is not None:
        mean_error = _mean(residuals)
        residuals -= mean_error
        mean_error -= _sampling_noise(mean_error, residuals)

    if not is_clustered(weights.reshape(-1, length)):  # equal weights must stay equal
        least_energy = 1e-3 * data_grid.scale**2 if data_grid else 1e-20
        steps = fit_weights(weights, _grid(stored, groups, outputs), patches, residuals, least_energy)
        steps += zero_point
        stored = replace(stored, data=op.from_matrices(node, steps.astype(stored.dtype.numpy)))
    if isinstance(bias, Constant):
        mean_error += mean_patch @ transposed(weights - op.as_matrices(node, stored.real))
        bias = correct_bias(bias, constants[1], mean_error)
    # The scales were chosen so that the first weights cannot overflow the accumulator. Keep those if these could.
    return node.inputs if can_overflow(node, stored.data, bias) else op.with_constants(node, stored, bias)


def _real_patches(op: ops.WeightedOp, node: Node, stored_data: Array, positions: Array) -> Array:
    grid = node.operands[0].quantization
    if grid is None:
        return op.patches(node, stored_data, positions)
    steps = np.subtract(stored_data, grid.zero_point, dtype=np.int16)  # so that padding is zero
    return np.asarray(op.patches(node, steps, positions) * np.float32(grid.scale))


def _grid(stored: Constant, groups: int, outputs: int) -> Grid:
    parameters = stored.quantization
    assert parameters
    if parameters.block:
        return Grid(parameters.scales.repeat(parameters.block).reshape(1, outputs, -1), *stored.dtype.bounds)
    low, high = (bound - parameters.zero_point for bound in weight_bounds(stored.dtype))
    return Grid(np.broadcast_to(parameters.scales, groups * outputs).reshape(groups, outputs, 1), low, high)


def _sampling_noise(mean_error: Array, residuals: Array) -> Array:
    """The part of a sample's mean error that chance explains. New records will not have it, so it is not corrected."""
    variance_of_mean = np.vdot(residuals, residuals) / residuals.shape[1] ** 2
    return np.asarray(mean_error * min(1, variance_of_mean / max(np.vdot(mean_error, mean_error), 1e-30)))


def _sampled_positions(total: int, groups: int, length: int) -> Array:
    """Which of the op's `total` patches to use. The seed is fixed, so that an export can be repeated exactly."""
    count = max(min(_PATCHES, _PATCH_VALUES // (groups * length)), PATCHES_PER_WEIGHT * length, _FEWEST_PATCHES)
    count = max(1, min(count, total, _MOST_PATCH_VALUES // (groups * length)))
    return np.sort(np.random.default_rng(0).choice(total, count, replace=False))


def _mean(patches: Array) -> Array:
    """The mean patch of each group. A matrix product is many times quicker than a reduction along that axis."""
    count = patches.shape[1]
    return np.asarray(np.full((1, 1, count), 1 / count, np.float32) @ patches)
