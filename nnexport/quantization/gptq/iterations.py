"""Samples the values that a tensor takes inside a loop or a branch, where no output of the model can show them."""

from collections.abc import Sequence

import numpy as np

from nnexport import ops
from nnexport.analysis.regions import Region, carry_out, iterations, regions
from nnexport.analysis.subgraphs import exposing
from nnexport.graph import Array, Emitter, Feed, Graph, Tensor
from nnexport.runtime import Runner

# Neighbouring iterations are alike, so a few from each of many feeds tell more than all those of a few.
_MOST_ITERATIONS = 32
# No further feed is run once there are this many. More estimate a Hessian better, and take longer.
_ENOUGH_SAMPLES = 4096
_MOST_VALUES = 1 << 24  # in all samples together, which bounds the memory
_NOT_COMPUTED = np.inf


def sample_iterations(graph: Graph, tensor: Tensor, feeds: Sequence[Feed]) -> Array:
    """Values of an inner tensor of a float graph, stacked. There are none if no feed makes the model compute it."""
    wanted = max(1, min(_ENOUGH_SAMPLES, _MOST_VALUES // tensor.size))
    watched = exposing(graph, [])
    region = next(region for region in regions(watched) if tensor in region.inside)
    count = min(_MOST_ITERATIONS, -(-wanted // 8))  # at least 8 feeds get a say
    recorded = _recorded(watched, region, tensor, count) if region.is_loop else tensor
    watched.outputs = carry_out(watched, [recorded], neutral=_NOT_COMPUTED)
    watched.prune()
    runner, samples = Runner(watched), []
    for feed in feeds:
        rows = runner.run(feed)[0].reshape(-1, tensor.size)
        samples += list(rows[np.isfinite(rows).all(axis=1)])
        if len(samples) >= wanted:
            break
    return np.array(samples, np.float32).reshape(-1, *tensor.shape)


def _recorded(graph: Graph, loop: Region, tensor: Tensor, count: int) -> Tensor:
    """Add a table that the loop carries, and into whose row `iteration // stride` it writes `tensor`.

    The rows are spread evenly over a loop of known length. Of any other they hold the first iterations and the last,
    since DYNAMIC_UPDATE_SLICE moves a row that lies beyond the table onto its end.
    """
    length = iterations(graph, loop, loop.condition) or count
    stride = -(-length // count)
    build = Emitter(graph, f"{tensor.name}:sampled", ())
    slot = -len(graph)  # no other carried value has this slot or a lower one
    blank = np.full((-(-length // stride), tensor.size), _NOT_COMPUTED, np.float32)
    table = build.add(ops.LoopStart(region=loop.name, slot=slot), blank)
    position = build.add(ops.LoopStart(region=loop.name, slot=slot - 1), [0, 0])
    row = build.add(ops.Reshape(), tensor, [1, tensor.size])
    written = build.add(ops.DynamicUpdateSlice(), table, row, build.add(ops.FloorDiv(), position, stride))
    moved = build.add(ops.Add(), position, [1, 0])
    build.add(ops.LoopEnd(region=loop.name, slot=slot - 1), position, moved, loop.condition)
    return build.add(ops.LoopEnd(region=loop.name, slot=slot), table, written, loop.condition)
