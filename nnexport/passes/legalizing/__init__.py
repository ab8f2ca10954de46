"""Legalization: rewrites the float graph until the target has a correct kernel for each node, in each of its types.

`needs.py` says whether a node is legal. One that is not is *expanded* into other ops by `expander.py`, which tries the
list in `expansions.py`. The other modules hold the expansions, one family of ops each.
`integer_ops.py` is apart from these: it runs on the quantized graph.
"""

from collections.abc import Callable, Container, Iterable, Mapping

import numpy as np

from nnexport import ops
from nnexport.analysis.masks import Ranges
from nnexport.graph import DType, Graph, Node, Target
from nnexport.ops.releases import Release
from nnexport.passes.legalizing.expander import Expander
from nnexport.passes.legalizing.fillers import bound_fillers
from nnexport.passes.legalizing.logic import is_hard_to_compare
from nnexport.passes.legalizing.masks import bound_masks
from nnexport.passes.legalizing.needs import Needs, refusal
from nnexport.passes.legalizing.poles import nears_pole
from nnexport.passes.legalizing.spectra import transform_behind
from nnexport.passes.legalizing.whole_numbers import casts_whole_numbers, round_before_cast
from nnexport.passes.optimizing.movement import drop_reshape, merge_reshapes
from nnexport.passes.optimizing.redundancy import remove_redundant
from nnexport.passes.rewriting import is_plain, remove_dead_producers, sweep


def legalize(
    graph: Graph,
    target: Target,
    dtypes: Callable[[Node], Iterable[DType]],
    max_op_versions: Mapping[str, int] | None = None,
    ranges: Ranges | None = None,
    may_stay_float: Callable[[Node], bool] = lambda _: False,
    oldest_runtime: Release | None = None,
    exempt: Container[Node] = (),
) -> None:
    """Rewrite `graph` in place, or raise one `NotSupportedError` that names every node which cannot be made legal.

    `dtypes` gives the activation types that a node may later get; a node that cannot have them all is made fit for
    the first. `ranges` gives the calibrated bounds of a tensor of the graph as it was passed in; with it, a function
    that has no kernel is approximated between those bounds. Where `may_stay_float` allows it, a node with neither an
    integer kernel nor a rewrite need only be legal in float. The `exempt` nodes will not be in the file.
    """
    for node in graph.nodes:
        if ranges and isinstance(node.op, ops.Softmax) and is_plain(node):
            bound_masks(graph, node.inputs[0], node.op.beta, ranges)
        elif ranges and node.dtype is DType.FLOAT32 and is_plain(node):
            bound_fillers(graph, node, ranges)

    def needs_of(node: Node) -> Needs:
        return Needs(target, tuple(dtypes(node)), max_op_versions or {}, may_stay_float(node), oldest_runtime)

    changed, nodes = False, graph.nodes  # those that expansions add are legal already
    counts = [node for node in nodes if ranges and casts_whole_numbers(graph, node)]
    for node in nodes:
        # An FFT is replaced from its far end, so that no complex tensor is left.
        if target is not Target.LITERT and (transform := transform_behind(graph, node)):
            changed |= _expand(graph, node, needs_of(transform), ranges)
    faults = {}
    for node in nodes:
        if node not in graph or node in exempt:
            continue
        needs = needs_of(node)
        changed |= _make_legal(graph, node, needs, ranges)
        if node in graph and (fault := needs._replace(dtypes=needs.dtypes[:1]).fault(node)):
            faults[node] = fault
    if faults:
        raise refusal(faults)
    for node in counts:  # only now, or the rounding would be approximated in integers
        if node in graph and needs_of(node).is_integer:
            round_before_cast(graph, node)
    if changed:
        sweep(graph, [drop_reshape, merge_reshapes])  # other rewrites could fuse what was just expanded
        remove_redundant(graph)


def _make_legal(graph: Graph, node: Node, needs: Needs, ranges: Ranges | None) -> bool:
    """Tries for all the node's types, then for the first alone, then with float ops. True if it was expanded."""
    strict = needs._replace(allows_float=False)
    view = Expander(graph, node, needs, (), ranges)
    is_risky = ranges is not None and (nears_pole(view, node) or is_hard_to_compare(view, node))
    for dtypes in dict.fromkeys((needs.dtypes, needs.dtypes[:1])):
        wanted = strict._replace(dtypes=dtypes)
        is_legal = wanted.are_met(graph, node)
        if (is_risky or not is_legal) and _expand(graph, node, wanted, ranges):
            return True
        if is_legal and not is_risky:
            return False
    lenient = needs._replace(dtypes=needs.dtypes[:1])
    return needs.allows_float and bool(lenient.fault(node)) and _expand(graph, node, lenient, ranges)


def _expand(graph: Graph, node: Node, needs: Needs, ranges: Ranges | None) -> bool:
    from nnexport.passes.legalizing.expansions import EXPANSIONS  # most models never need them

    with np.errstate(all="ignore"):
        expanded = is_plain(node) and Expander(graph, node, needs, EXPANSIONS, ranges).expand(node)
    if expanded:
        remove_dead_producers(graph, node.inputs)
    return expanded
