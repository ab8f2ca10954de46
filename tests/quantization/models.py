"""Small float graphs with uneven channels, and shorthands for quantizing and judging them."""

import numpy as np

from nnexport import flatbuffer, ops
from nnexport.datasets import open_dataset
from nnexport.graph import Target
from nnexport.quantization import Recipe
from nnexport.runtime import Runner
from nnexport.solvers import find_solution
from nnexport.verification import verify
from tests.layers.helpers import noise
from tests.passes.helpers import Sketch

NONE, RELU, RELU6 = ops.Activation.NONE, ops.Activation.RELU, ops.Activation.RELU6
IMAGE = (1, 6, 5, 3)
UNEVEN = np.geomspace(1, 1e-3, 8, dtype=np.float32)


def conv(sketch, x, name, *, activation=NONE, size=1, channels=8, gains=1, undo=1, bias=0.3):
    """`gains` scale its results' channels, and `undo` names the gains of its input that it makes up for."""
    seed, gains = sum(name.encode()), np.broadcast_to(np.float32(gains), channels)
    weights = noise(channels, size, size, x.shape[-1], seed=seed) / np.float32(size * x.shape[-1] ** 0.5)
    op = ops.Conv2D(padding=ops.Padding.SAME, fused_activation_function=activation)
    offsets = noise(channels, seed=seed) * np.float32(bias) * gains
    return sketch(op, x, weights * gains.reshape(-1, 1, 1, 1) / np.float32(undo), offsets, name=name)


def dense(sketch, x, name, weights, bias=None, activation=NONE):
    bias = np.zeros(len(weights)) if bias is None else bias
    op = ops.FullyConnected(fused_activation_function=activation)
    return sketch(op, x, np.float32(weights), np.float32(bias), name=name)


def network():
    """A residual block, a depthwise convolution and a classifier."""
    sketch = Sketch(IMAGE)
    stem = conv(sketch, sketch.x, "stem", activation=RELU, size=3)
    block = conv(sketch, conv(sketch, stem, "block1", activation=RELU6, size=3), "block2")
    summed = sketch(ops.Add(), stem, block, name="sum")
    depthwise = ops.DepthwiseConv2D(padding=ops.Padding.VALID)
    spread = sketch(depthwise, summed, noise(1, 3, 3, 8) / 3, noise(8) / 3, name="depthwise")
    pooled = sketch(ops.Mean(), spread, [1, 2], name="pool")
    return sketch.giving(dense(sketch, pooled, "logits", noise(6, 8), noise(6)))


def records(graph, count=60, seed=0):
    return {name: noise(count, *x.shape[1:], seed=seed + 100 * i) for i, (name, x) in enumerate(_inputs(graph))}


def solution(graph, scheme="int8", *overrides, data=None, config=None, target=Target.LITERT, caps=None, **options):
    recipe = Recipe.of(scheme, overrides, config, target, caps)
    fit = open_dataset(records(graph) if data is None else data, graph) if recipe.scheme.needs_data else None
    found = find_solution(graph, recipe, fit, None, **options)
    verify(file_of(found.graph), target=target, max_op_versions=caps or {}).require()
    return found


def quantized(*arguments, **options):
    return solution(*arguments, **options).graph


def file_of(graph):
    return flatbuffer.write(graph).to_bytes()


def outputs(graph, data, kernels="xnnpack"):
    stacks = data.values() if isinstance(data, dict) else [data]
    return Runner(graph, kernels).run_many([np.float32(stack)[:, None] for stack in stacks])[0]


def decibels(reference, candidate, data=None, kernels="xnnpack"):
    """The signal-to-noise ratio of the first output, by default on records that nothing was fitted to."""
    data = records(reference, 40, seed=1) if data is None else data
    expected, found = np.float64(outputs(reference, data)), outputs(candidate, data, kernels)
    return 10 * np.log10(np.square(expected).sum() / (np.square(found - expected).sum() + 1e-30))


def weighted(graph, layer):
    return next(node for node in graph.nodes if layer in node.layers and isinstance(node.op, ops.WeightedOp))


def _inputs(graph):
    return zip(graph.input_names, graph.inputs)
