"""Lets calibration reach past the custom ops that only Micro has, such as the signal ops of an audio front end."""

from typing import TYPE_CHECKING

import numpy as np

from nnexport import ops
from nnexport.analysis.regions import has_control
from nnexport.analysis.subgraphs import exposing
from nnexport.errors import NotSupportedError
from nnexport.graph import Graph, Node, Target
from nnexport.pipeline.parts.custom_ops import Detached, detach_inner
from nnexport.pipeline.targeting import legalize_float
from nnexport.runtime import Runner

if TYPE_CHECKING:
    from nnexport.datasets import Dataset


class Bridge:
    """Runs the float model on Micro as far as the inputs of the part that is quantized."""

    def __init__(self, detached: Detached) -> None:
        self.detached = detached
        self._front = exposing(detached.source, detached.fed)
        self._front.prune()
        legalize_float(self._front, Target.MICRO)
        Runner(self._front, "micro")

    @staticmethod
    def across(graph: Graph, custom: list[Node]) -> "Bridge | None":
        """None unless weighted ops follow the custom ones, and tflite-micro is installed and can run those."""
        if has_control(graph) or not all(isinstance(node.op, ops.Opaque) and node.op.is_in_micro for node in custom):
            return None
        detached = detach_inner(graph, custom)
        try:
            return Bridge(detached) if detached.fed else None
        except NotSupportedError:
            return None

    def records(self, data: "Dataset") -> "Dataset":
        """What the rest reads for each record. They are run in order, since most signal ops keep state."""
        from nnexport.datasets import derived_dataset

        runner, detached = Runner(self._front, "micro"), self.detached
        values = [
            dict(zip([*detached.source.inputs, *detached.fed], [*feed, *runner.run(feed)])) for feed in data.feeds()
        ]
        stacks = [np.stack([found[tensor] for found in values]) for tensor in detached.rest.inputs]
        return derived_dataset(data, detached.rest, stacks)
