from nnexport import ops
from nnexport.graph import Emitter, Graph, Tensor

AWKWARD = '</title><script>document.title="x"</script> &amp; */ "q" \\N ??/ {a|b} é\n#error \\'


def awkward_graph():
    """An input and a layer whose names mean something in HTML, dot and C."""
    graph = Graph([Tensor(AWKWARD, (1, 30))])
    graph.outputs = [Emitter(graph, f"<{AWKWARD}>", (f"<{AWKWARD}>",)).add(ops.Tanh(), graph.inputs[0])]
    return graph
