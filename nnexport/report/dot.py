"""A graph as Graphviz text."""

from nnexport.graph import Constant, Graph, Tensor

MARK = "Written by nnexport"  # the first line's comment, by which a later run knows its own files


def dot_text(graph: Graph, title: str) -> str:
    import graphviz

    def label(*lines: str) -> str:
        # Graphviz reads backslash escapes and HTML entities even in a plain label.
        plain = (graphviz.escape("".join(c if c.isprintable() else " " for c in line)) for line in lines)
        marked: str = graphviz.nohtml("\\n".join(plain).replace("&", "&amp;"))  # str() would drop the mark
        return marked

    dot = graphviz.Digraph(comment=MARK, graph_attr={"label": label(title), "labelloc": "t"})
    dot.attr("node", shape="box", fontname="Helvetica", fontsize="11")
    dot.attr("edge", fontname="Helvetica", fontsize="9")
    sources: dict[Tensor, str] = {}

    def connect(tensor: Tensor, reader: str) -> None:
        if tensor in sources:
            dot.edge(sources[tensor], reader, label(f" {_describe(tensor)}"))

    for index, tensor in enumerate(graph.inputs):
        sources[tensor] = f"in{index}"
        dot.node(f"in{index}", label(tensor.name), shape="ellipse")
    for index, node in enumerate(graph.nodes):
        options = [f"{key}={getattr(value, 'name', value)}" for key, value in vars(node.op).items() if _is_short(value)]
        constants = [_describe(tensor) for tensor in node.inputs if isinstance(tensor, Constant)]
        dot.node(f"op{index}", label(node.op.code, ", ".join(node.layers) or node.name, *options, *constants))
        for tensor in node.inputs:
            connect(tensor, f"op{index}")
        sources.update(dict.fromkeys(node.outputs, f"op{index}"))
    for index, tensor in enumerate(graph.outputs):
        dot.node(f"out{index}", label(tensor.name), shape="ellipse")
        connect(tensor, f"out{index}")
    return str(dot.source)


def _is_short(option: object) -> bool:
    """Options at zero are mostly absent ones, and an opaque op's stored table says nothing to a reader."""
    return isinstance(option, int | float) and (bool(option) or getattr(option, "name", "NONE") != "NONE")


def _describe(tensor: Tensor) -> str:
    text = f"{tensor.dtype}{list(tensor.shape)}"
    if (parameters := tensor.quantization) is None:
        if isinstance(tensor, Constant) and tensor.size <= 8:
            return f"{text} = {' '.join(f'{value:.4g}' for value in tensor.data.reshape(-1).tolist())}"
        return text
    if parameters.per_channel:
        return f"{text} scales {parameters.scales.min():.4g} to {parameters.scales.max():.4g}"
    return f"{text} scale {parameters.scale:.4g} zero {parameters.zero_point}"
