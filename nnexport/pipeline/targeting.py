"""What a target means for a float graph, for the kernels that stand in for it, and for the arena."""

from collections.abc import Callable, Mapping

from nnexport import ops, passes
from nnexport.errors import NotSupportedError, VerificationError, listing, warn
from nnexport.flatbuffer import Serialized
from nnexport.graph import Graph, Target
from nnexport.ops.releases import Release
from nnexport.passes.legalizing.narrowing import narrow_integers, wide_nodes
from nnexport.report.arena import cmsis_nn_bytes, estimate_arena
from nnexport.report.facts import Arena
from nnexport.runtime import Runner, micro_arena_bytes


def prepare_float(
    graph: Graph,
    target: Target = Target.LITERT,
    max_op_versions: Mapping[str, int] | None = None,
    after_pass: Callable[[str, Graph], None] | None = None,
    oldest_runtime: Release | None = None,
) -> None:
    """Make a float graph what its file will hold: optimized, in ops that the target has, ordered for least memory."""
    passes.optimize(graph, after_pass)
    legalize_float(graph, target, max_op_versions, oldest_runtime)
    passes.schedule(graph)


def legalize_float(
    graph: Graph,
    target: Target,
    max_op_versions: Mapping[str, int] | None = None,
    oldest_runtime: Release | None = None,
) -> None:
    passes.legalize(graph, target, lambda node: [node.dtype], max_op_versions, oldest_runtime=oldest_runtime)


def narrow_for_micro(graph: Graph) -> None:
    """Compute int64 values in int32, in place. A model that Micro runs as it is keeps its types."""
    if not wide_nodes(graph):
        return
    try:
        prepare_float(graph.copy(), Target.MICRO)
    except NotSupportedError:
        before = [*graph.inputs, *graph.outputs]
        narrow_integers(graph)
        ends = zip((*graph.input_names, *graph.output_names), before, (*graph.inputs, *graph.outputs))
        if names := [f"'{name}'" for name, old, new in ends if old is not new]:
            warn(f"Micro lacks the int64 kernels that the model needs, so int64 became int32 for {listing(names)}")


def default_kernels(graph: Graph, target: Target) -> str:
    """The kernels that stand in for the target on this machine.

    Micro computes as LiteRT's reference kernels do. Those lack a few ops, such as ELU, and then the builtin ones serve.
    """
    if target is Target.LITERT:
        return "xnnpack"
    try:
        return Runner(graph, "reference").kernels
    except NotSupportedError:
        return "builtin"


def suggest_arena(graph: Graph, file: Serialized) -> Arena:
    """Measured where tflite-micro is installed and can run the file."""
    unknown = [node.op for node in graph.nodes if isinstance(node.op, ops.Opaque)]
    is_loadable = all(op.is_in_micro for op in unknown if op.custom)
    try:
        measured = micro_arena_bytes(file.to_bytes()) if is_loadable else None
    except VerificationError:  # C sources for another target
        measured = None
    if measured is not None:
        return Arena(measured, measured=True, cmsis_nn_bytes=cmsis_nn_bytes(graph))
    if unknown:
        codes = listing(dict.fromkeys(op.code for op in unknown))
        warn(f"the arena's estimate lacks the buffers of {codes}; read arena_used_bytes() on the device")
    return estimate_arena(graph)
