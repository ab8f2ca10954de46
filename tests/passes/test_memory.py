from nnexport import ops, passes
from nnexport.graph import Node
from nnexport.graph.memory import memory_profile
from tests.ops.cases import weights
from tests.passes.helpers import Sketch, codes


def widen(add, x, width):
    return add(ops.FullyConnected(), x, weights(width, x.shape[-1]))


def test_the_profile_counts_activations_while_they_are_needed():
    add = Sketch((1, 2))
    early = widen(add, add.x, 3)
    wide = widen(add, add.x, 10)
    add.giving(early, widen(add, add(ops.Mul(), wide, wide), 1))
    assert memory_profile(add.graph) == [4 * count for count in (2 + 3, 2 + 3 + 10, 3 + 10 + 10, 3 + 10 + 1)]


def test_wide_branches_are_finished_one_at_a_time():
    add = Sketch((1, 2))
    wide = [widen(add, add.x, 100 + index) for index in range(4)]
    graph = add.giving(add(ops.Concatenation(axis=1), *(widen(add, x, 1) for x in wide)))
    assert max(memory_profile(graph)) > 4 * 400
    passes.schedule(graph)
    assert max(memory_profile(graph)) < 4 * 110


def test_the_branch_that_needs_most_runs_before_others_hold_memory():
    add = Sketch((1, 2))
    held, hungry = widen(add, add.x, 50), widen(add, widen(add, add.x, 100), 1)
    graph = add.giving(add(ops.Concatenation(axis=1), held, hungry))
    passes.schedule(graph)
    assert max(memory_profile(graph)) == 4 * 103


def test_ops_with_state_keep_their_order():
    add = Sketch((1, 2))
    wide = [widen(add, add.x, 100 + index) for index in range(2)]
    add.graph.insert(Node(ops.Opaque(name="ASSIGN_VARIABLE"), [add.x], []))
    graph = add.giving(*(widen(add, x, 1) for x in wide))
    before = graph.nodes
    passes.schedule(graph)
    assert graph.nodes == before


def test_a_graph_without_ops_has_no_profile():
    add = Sketch((1, 2))
    passes.schedule(add.giving(add.x))
    assert memory_profile(add.graph) == codes(add.graph) == []
