import pytest

from nnexport import limits, ops
from nnexport.errors import LimitError, ShapeError
from nnexport.graph import Emitter, Graph, Signature, Tensor
from tests.passes.helpers import Sketch, codes


def chain():
    add = Sketch((2, 3))
    graph = add.giving(add(ops.Tanh(), add(ops.Exp(), add(ops.Abs(), add.x))))
    return add, graph, *graph.nodes


def test_names_are_made_unique():
    graph = Graph([Tensor("a", ()), Tensor("a:1", ())])
    assert [graph.unique_name(name) for name in "aab"] == ["a:2", "a:3", "b"]


def test_a_node_added_late_runs_before_its_reader():
    add, graph, _, exp, _ = chain()
    graph.set_input(exp, 0, add(ops.Neg(), exp.inputs[0]))
    assert codes(graph) == ["ABS", "NEG", "EXP", "TANH"]


def test_a_cycle_is_refused():
    _, graph, first, _, last = chain()
    graph.set_input(first, 0, last.output)
    with pytest.raises(ShapeError, match=r"'abs' \(ABS\) depends on its own result"):
        codes(graph)


def test_a_shared_or_exported_tensor_has_no_only_reader():
    add, graph, first, exp, last = chain()
    assert graph.only_reader(first.output) is exp
    graph.outputs.append(first.output)
    assert graph.only_reader(first.output) is None
    other = graph.producer(add(ops.Neg(), exp.output))
    assert (graph.only_reader(exp.output), graph.first_reader(exp.output)) == (None, last)
    assert graph.readers(exp.output) == [last, other]


def test_substituting_keeps_an_output_and_the_layer_names():
    _, graph, _, exp, last = chain()
    assert graph.substitute(last, last.inputs)
    assert (exp.outputs, exp.layers) == (graph.outputs, ("exp", "tanh"))


def test_an_output_cannot_become_an_input():
    add = Sketch((2,))
    graph = add.giving(add(ops.Abs(), add.x))
    assert not graph.substitute(graph.nodes[0], [add.x])
    assert codes(graph) == ["ABS"]


def test_a_replacement_takes_over_the_result():
    _, graph, _, exp, last = chain()
    graph.replace(exp, Emitter.replacing(graph, exp).add(ops.Mul(), exp.inputs[0], 2.0))
    new = graph.producer(last.inputs[0])
    assert (new.op, new.output, new.label) == (ops.Mul(), exp.output, "exp")


def test_pruning_drops_what_no_output_needs():
    _, graph, first, _, _ = chain()
    graph.outputs = [first.output]
    assert (graph.prune(), graph.prune(), codes(graph)) == (True, False, ["ABS"])


def test_reordering_respects_dependencies():
    add, graph, first, exp, last = chain()
    free = graph.producer(add(ops.Neg(), add.x))
    graph.reorder([free, last])
    assert graph.nodes == [free, first, exp, last]


def test_a_copy_is_edited_apart():
    _, graph, *nodes = chain()
    graph.signature = Signature("key", ("in",), ("out",))
    copy = graph.copy()
    copy.remove(copy.nodes[-1])
    assert graph.nodes == nodes
    assert (len(copy), copy.input_names, copy.output_names) == (2, ("in",), ("out",))


def test_a_result_past_the_limit_is_refused():
    add = Sketch((2,))
    with pytest.raises(LimitError, match="elements in one tensor"):
        add(ops.Tile(), add.x, [limits.TENSOR_ELEMENTS.most])


def test_a_tensor_read_at_several_positions_stays_indexed_through_edits():
    add = Sketch((2, 3))
    first, second = add(ops.Abs(), add.x), add(ops.Exp(), add.x)
    graph = add.giving(add(ops.Concatenation(axis=0), first, second, first, first))
    join = graph.nodes[-1]
    graph.set_input(join, 2, second)
    assert graph.readers(first) == graph.readers(second) == [join]
    graph.replace_reads(second, add.x)
    assert join.inputs == [first, add.x, add.x, first] and not graph.is_used(second)
    graph.replace_reads(first, add.x)
    graph.replace_reads(add.x, other := Tensor("other", (2, 3)))
    assert join.inputs == [other] * 4 and not graph.is_used(add.x)
