"""Small float models whose results numpy can tell."""

import numpy as np

from nnexport import ops
from nnexport.graph import Emitter, Graph, Tensor

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(101, 12)).astype(np.float32)
W = RANDOM.normal(size=(7, 12)).astype(np.float32)
NEAR = W + RANDOM.normal(scale=0.3, size=W.shape).astype(np.float32)


def chain(*steps, shape=(1, 12)):
    """Each step is a layer's name, its op, and the op's further inputs."""
    graph = Graph([Tensor("x", shape)])
    tensor = graph.inputs[0]
    for name, op, *constants in steps:
        tensor = Emitter(graph, name, (name,)).add(op, tensor, *constants)
    graph.outputs = [tensor]
    return graph


def dense(weights, name="dense", **options):
    return name, ops.FullyConnected(**options), weights, np.zeros(len(weights))


def linear(weights, batch=1):
    return chain(dense(weights), shape=(batch, 12))
