"""How fast a file runs here, and which of its ops XNNPACK leaves to LiteRT's slower kernels."""

from time import perf_counter

from nnexport import flatbuffer
from nnexport.flatbuffer.outlining import Handle
from nnexport.graph import Feed, Graph, Node
from nnexport.runtime.interpreters import LiteRT, Operators, program_for
from nnexport.runtime.runner import Runner

# More of either gives a steadier figure on a busy machine, and a longer wait.
_SECONDS = 0.3
_FEWEST_RUNS = 3


def outside_xnnpack(graph: Graph, listed: Operators | None = None) -> list[Node]:
    """The interpreter is asked, since the answer depends on types, shapes and the release. `graph` must be verified.

    `listed` saves loading the file again, if it has been run on XNNPACK. A loop or a branch is one op here, whatever
    becomes of its body.
    """
    nodes = flatbuffer.outlined(graph)[0].nodes
    listed = listed or LiteRT(program_for(graph, flatbuffer.write(graph).to_bytes(), "xnnpack")).operators()
    # The file's ops stay in the list. After them comes one for each part that was delegated, with that part's ends.
    producers = {tensor: index for index, (_, outputs) in enumerate(listed[: len(nodes)]) for tensor in outputs}
    taken: set[int] = set()
    for inputs, outputs in listed[len(nodes) :]:
        pending, ends = list(outputs), set(inputs)
        while pending:
            tensor = pending.pop()
            if tensor not in ends and tensor in producers and (index := producers[tensor]) not in taken:
                taken.add(index)
                pending += listed[index][0]
    return [node for index, node in enumerate(nodes) if index not in taken and _computes(node)]


def _computes(node: Node) -> bool:
    """The ops that make, read and assign variables do not, and no other type or layer would speed them up."""
    return bool(node.outputs) and not any(isinstance(tensor, Handle) for tensor in (*node.inputs, *node.outputs))


def milliseconds(runner: Runner, feed: Feed) -> float:
    """The fastest of several runs on one thread: whatever else the machine does can only add time."""
    stored = runner.as_stored(feed)
    times: list[float] = []
    while len(times) < _FEWEST_RUNS or sum(times) < _SECONDS:
        started = perf_counter()
        runner.run_stored(stored)
        times.append(perf_counter() - started)
    return 1000 * min(times)
