import numpy as np
import pytest

from nnexport.errors import DataError, LimitError, PropertyError, ShapeError, UsageError
from nnexport.layers import Connection
from nnexport.model import LayerSummary, Model
from tests.layers.helpers import assert_close, codes, fill, noise, run


def classifier():
    model = Model()
    model.add("input", "name=Image | input_shape=1:6:5")
    model.add("conv2d", "name=conv", ["filters=4 | kernel_size=3,2"], "activation=relu | flatten=true")
    model.add("fully_connected", name="logits", unit=10)
    return model


def ends(graph):
    return [(tensor.name, tensor.shape) for tensor in (*graph.inputs, *graph.outputs)]


def test_the_graph_keeps_names_rank_and_layout():
    graph = fill(classifier()).lower(batch=3)
    assert ends(graph) == [("image", (3, 1, 6, 5)), ("logits", (3, 1, 1, 10))]
    assert {node.layers for node in graph.nodes} == {("conv",), ("logits",)}
    assert len({node.name for node in graph.nodes}) == len(graph)


def test_summary_needs_no_weights():
    assert classifier().summary(2) == [
        LayerSummary("image", "input", ((2, 1, 6, 5),), 0, 0),
        LayerSummary("conv", "conv2d", ((2, 1, 1, 64),), 28, 2 * 64 * 6),
        LayerSummary("logits", "fully_connected", ((2, 1, 1, 10),), 650, 2 * 640),
    ]


def test_keywords_and_strings_are_interchangeable():
    by_keyword = Model().add(
        "conv2d", input_shape=(2, 5, 6), filters=np.int64(3), kernel_size=[3, 2], disable_bias=True
    )
    by_string = Model().add("Conv2D", "input_shape=2:5:6 | filters=3 | kernel_size=3,2 | disable_bias=true")
    assert by_keyword.tuples == by_string.tuples


def test_layers_are_found_by_name_and_named_by_type():
    model = Model()
    model.add("addition", input_shape=[(2, 3), (2, 3)], name="dropout0")
    model.add("dropout")
    assert [layer.name for layer in model] == ["dropout0", "dropout1"]
    assert model["DROPOUT1"].type_name == "dropout"
    assert model.lower().input_names == ("dropout0(0)", "dropout0(1)")
    with pytest.raises(UsageError, match="did you mean 'dropout1'"):
        model["dropou1"]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (("dropout", "name=conv"), PropertyError, "two layers are called 'conv'"),
        (("dropout", "name=a$b"), PropertyError, r"layer 'a\$b' \(dropout\): name="),
        (("dropout", "rate=1"), PropertyError, r"layer '4' \(dropout\): unknown key 'rate'"),
        (("dropout", "input_layers=conv(1)"), ShapeError, r"conv\(1\) does not exist"),
        (("dropout", "input_layers=conv(1"), PropertyError, "input_layers="),
        (("input", "name=x"), PropertyError, "set input_shape"),
        (("input", "input_shape=3,4,5"), ShapeError, "join the sizes of one input_shape with :"),
        (("input", "shape=2:-1"), PropertyError, "not one fixed shape"),
        (("input", "input_shape=99999:99999"), LimitError, "elements"),
    ],
)
def test_a_failed_add_changes_nothing(arguments, error, words):
    model = classifier()
    with pytest.raises(error, match=words):
        model.add(*arguments)
    assert len(model) == 3


def test_lowering_refuses_bad_arguments_and_missing_weights():
    with pytest.raises(UsageError, match="no layers"):
        Model().lower()
    with pytest.raises(UsageError, match="did you mean 'nhwc'"):
        classifier().lower(layout="nchw")
    with pytest.raises(UsageError, match="a batch of 0"):
        classifier().lower(batch=0)
    with pytest.raises(LimitError):
        classifier().lower(batch=10**9)
    with pytest.raises(DataError, match=r"layer 'conv' \(conv2d\): the weight 'filter' has no values"):
        classifier().lower()


def test_forward_references_wait_for_their_layer():
    model, x = Model(), noise(1, 1, 1, 3)
    model.add("negative", "name=late | input_layers=x")
    assert model["late"].output_ports is None
    with pytest.raises(ShapeError, match=r"layer 'late' \(negative\): no layer is called 'x'"):
        model.lower()
    model.add("input", "name=x | input_shape=3")
    assert_close(run(model, x), -x)


def test_a_cycle_is_named():
    model = classifier()
    model.add("addition", "name=a | input_layers=logits,b")
    model.add("dropout", "name=b")
    with pytest.raises(ShapeError, match="form a cycle: a, b"):
        model.summary()


def test_stated_inputs_and_outputs_keep_their_order_and_names():
    model, a, b = Model(), noise(1, 3), noise(1, 3, seed=1)
    model.add("input", "name=a | shape=3")
    model.add("input", "name=b | shape=3")
    model.add("subtract", "name=difference | input_layers=a,b")
    model.add("negative", "name=opposite")
    model.add("sin", "name=unused")
    model.set_inputs(["b", "a"])
    wanted = {"Last": "opposite", "inner": "difference", "again": "difference", "a": "a"}
    model.set_outputs({name: Connection(layer) for name, layer in wanted.items()})
    graph = model.lower()
    assert (graph.input_names, graph.output_names) == (("b", "a"), tuple(wanted))
    assert "SIN" not in codes(model)
    assert_close(run(model, b, a), [b - a, a - b, a - b, a])
    with pytest.raises(ShapeError, match="name each of b, a once"):
        model.set_inputs(["a"])
    with pytest.raises(ShapeError, match="no layer is called 'c'"):
        model.set_outputs(["c"])
    with pytest.raises(UsageError, match="needs an output"):
        model.set_outputs([])


def test_nhwc_turns_images_and_leaves_vectors_and_sequences():
    model = Model()
    model.add("input", "name=text | input_shape=1:4:3")
    model.add("lstm", "name=state | unit=2")
    model.add("input", "name=grey | input_shape=1:5:4 | standardization=true")
    model.add("conv2d", "name=mask | filters=1 | kernel_size=2 | activation=sigmoid")
    model.add("conv2d", "name=colour | input_shape=3:5:4 | filters=2 | kernel_size=2")
    inputs = [noise(1, 1, 4, 3), noise(1, 1, 5, 4), noise(1, 3, 5, 4)]
    state, *images = run(fill(model), *inputs)
    found = run(model, inputs[0], *(x.transpose(0, 2, 3, 1) for x in inputs[1:]), layout="nhwc")
    assert_close(found, [state, *(y.transpose(0, 2, 3, 1) for y in images)])
    assert model.images() == (["grey", "colour"], ["mask", "colour"])
    assert (codes(model).count("TRANSPOSE"), codes(model, layout="nhwc").count("TRANSPOSE")) == (2, 0)


def test_nhwc_leaves_a_channels_last_model_alone():
    model = Model()
    model.add("input", "shape=5:4:3")
    model.add("conv2d", "filters=2 | kernel_size=2 | data_format=channels_last")
    assert ends(fill(model).lower(layout="nhwc")) == ends(model.lower())


def test_branches_share_one_transpose():
    model = Model()
    model.add("input", "name=x | input_shape=3:5:4")
    for name in "ab":
        model.add("conv2d", "filters=3 | kernel_size=1 | input_layers=x", name=name)
    model.add("addition", "input_layers=a,b,x")
    assert codes(fill(model)) == ["TRANSPOSE", "CONV_2D", "CONV_2D", "ADD", "ADD", "TRANSPOSE"]


def test_shared_weights_are_set_and_counted_once():
    model, x, weight = Model(), noise(1, 1, 1, 3), noise(3, 3)
    model.add("fully_connected", "name=a | input_shape=3 | unit=3 | disable_bias=true")
    model.add("fully_connected", "name=b | unit=3 | shared_from=a | disable_bias=true").set_weights(weight)
    assert_close(run(model, x), x @ weight @ weight)
    assert [row.parameters for row in model.summary()] == [9, 0]
    model.add("fully_connected", "name=c | unit=2 | shared_from=a")
    with pytest.raises(ShapeError, match=r"needs 'weight' as \[3, 2\], but shares the \[3, 3\] of 'a'"):
        model.summary()


def test_random_weights_are_seeded_and_leave_set_ones_alone():
    models = [classifier() for _ in range(3)]
    for model, seed in zip(models, (0, 0, 1)):
        model["conv"].set_weights(bias=[1, 2, 3, 4])
        model.randomize_weights(seed)
    (first, bias), (same, _), (other, _) = (model["conv"].get_weights() for model in models)
    assert np.array_equal(first, same) and not np.array_equal(first, other)
    assert bias.tolist() == [1, 2, 3, 4]


def test_too_many_parameters_are_refused_before_any_is_drawn():
    model = Model()
    model.add("input", input_shape=40_000)
    for _ in range(2):
        model.add("fully_connected", unit=40_000)
    with pytest.raises(LimitError, match="3,200,080,000 parameters"):
        model.randomize_weights()
