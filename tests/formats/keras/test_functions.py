"""Every function of `keras.ops`, against Keras."""

import ast
import inspect
import re
from functools import cache

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import ops

import nnexport
from nnexport.formats.keras import tracing
from nnexport.formats.keras.converters.operations import named_operation
from nnexport.formats.keras.tracing.symbolic import trace_symbols
from nnexport.runtime import Runner
from tests.formats.keras.function_cases import (
    ACROSS_THE_BATCH,
    OF_A_GRAPH,
    OF_TENSORFLOW,
    WITHIN_RECORDS,
    WITHOUT_TENSORS,
)
from tests.formats.keras.helpers import assert_matches, build, run, save

PUBLIC = {name: getattr(module, name) for module in (ops, ops.image) for name in dir(module) if name[0] != "_"}
FUNCTIONS = {name: function for name, function in PUBLIC.items() if inspect.isfunction(function)}
SHAPES = {"x": (4, 6), "y": (4, 6), "m": (4, 6, 3), "i": (4, 6), "b": (4, 6), "p": (4, 6), "u": (4, 6), "n": (4, 6)}


def first_word(calls):
    return re.search(r"\w\w+|$", calls)[0]


def values():
    random = np.random.default_rng(0)
    x, y, m = (random.normal(0.2, 1.5, (2, *SHAPES[name])).astype(np.float32) for name in "xym")
    i = random.integers(0, 10, x.shape, np.int32)
    derived = {
        "b": (i * 25).astype(np.uint8),
        "p": np.abs(y) + 0.3,
        "u": np.sin(x) * 0.99,
        "n": np.where(x < 0, np.nan, x),
    }
    return {"x": x, "y": y, "m": m, "i": i} | derived


def evaluate(calls, tensors, functions=PUBLIC):
    random = np.random.default_rng(1)
    names = functions | tensors | {"np": np, "w": lambda *shape: random.normal(size=shape).astype(np.float32)}
    return keras.tree.flatten(
        eval(calls, names | {"keras": keras, "corners": np.float32([[0, 0], [5, 0], [0, 3], [5, 3]])})
    )


def inputs_of(calls):
    return {name: x for name, x in sorted(values().items()) if re.search(rf"\b{name}\b", calls)}


def model_and_inputs(calls):
    used = inputs_of(calls)
    tensors = {name: keras.Input(x.shape[1:], dtype=str(x.dtype), name=name) for name, x in used.items()}
    return keras.Model(list(tensors.values()), evaluate(calls, tensors)), used


def assert_equal(found, expected):
    for index, (y, reference) in enumerate(zip(found, map(np.asarray, expected), strict=True)):
        assert (index, y.shape, y.dtype.kind.replace("u", "i")) == (
            index,
            reference.shape,
            reference.dtype.kind.replace("u", "i"),
        )
        np.testing.assert_allclose(y, reference, rtol=2e-4, atol=5e-5, err_msg=f"result {index}")


@pytest.mark.parametrize("calls", WITHIN_RECORDS, ids=first_word)
def test_functions_in_a_configuration(calls):
    model, inputs = model_and_inputs(calls)
    data = nnexport.export(model, batch=2, check=False).data
    assert_equal(run(data, list(inputs.values())), evaluate(calls, {name: ops.array(x) for name, x in inputs.items()}))


@pytest.mark.parametrize("calls", ACROSS_THE_BATCH, ids=first_word)
def test_functions_of_one_record_in_traced_code(calls, monkeypatch):
    monkeypatch.setattr(tracing, "_tracers", lambda model: [trace_symbols])  # as on a backend without a second way

    class Code(keras.Model):
        def call(self, tensors):
            return [ops.expand_dims(y, 0) for y in evaluate(calls, tensors)]

    inputs = inputs_of(calls)
    model = Code()
    expected = [model({name: x[[record]] for name, x in inputs.items()}) for record in range(2)]
    data = nnexport.export(model, batch=2, check=False).data
    fed = [x.astype(np.float32) for x in inputs.values()]
    assert_equal(run(data, fed), map(np.concatenate, zip(*expected)))


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("calls", OF_TENSORFLOW, ids=first_word)
def test_functions_of_tensorflow(calls, is_traced, tmp_path):
    def function(tensors):
        return tf.nest.flatten(evaluate(calls, dict(zip(inputs, tensors)), vars(tf)))

    inputs = inputs_of(calls)
    tensors = [tf_keras.Input(x.shape[1:], dtype=str(x.dtype)) for x in inputs.values()]
    model = tf_keras.Model(
        tensors, (tf_keras.layers.Lambda(lambda xs: function(tf.nest.flatten(xs))) if is_traced else function)(tensors)
    )
    data = nnexport.export(model if is_traced else save(model, tmp_path, ".h5"), batch=2, check=False).data
    assert_equal(run(data, list(inputs.values())), function(map(tf.constant, inputs.values())))


@pytest.mark.parametrize("calls", OF_A_GRAPH, ids=first_word)
def test_ops_of_a_tensorflow_graph(calls):
    def function(tensors):
        return evaluate(calls, dict(zip(inputs, tensors)), vars(tf))

    inputs = inputs_of(calls)
    tensors = [tf_keras.Input(x.shape[1:], 1, dtype=str(x.dtype)) for x in inputs.values()]
    data = nnexport.export(
        tf_keras.Model(tensors, tf_keras.layers.Lambda(function)(tensors)), batch=2, check=False
    ).data
    expected = [function([tf.constant(x[[record]]) for x in inputs.values()]) for record in range(2)]
    assert_equal(run(data, list(inputs.values())), map(np.concatenate, zip(*expected)))


def test_a_sum_of_segments_holds_no_copy_of_the_values_for_each_segment():
    def code(tensors):
        return tf.math.unsorted_segment_sum(tensors[0][0], tensors[1][0], 50)[None]

    inputs = [tf_keras.Input((200, 32), 1), tf_keras.Input((200,), 1, dtype="int32")]
    report = nnexport.export(tf_keras.Model(inputs, tf_keras.layers.Lambda(code)(inputs))).report
    assert report.file.peak_bytes < 50 * 200 * 32


@cache
def given_arguments():
    """By function: the names of the arguments that some case gives."""
    given = {}
    for calls in WITHIN_RECORDS + ACROSS_THE_BATCH:
        for node in ast.walk(ast.parse(calls)):
            if isinstance(node, ast.Call) and (
                function := FUNCTIONS.get(ast.unparse(node.func).removeprefix("image."))
            ):
                bound = inspect.signature(function).bind(*node.args, **{word.arg: None for word in node.keywords})
                given.setdefault(function, set()).update(bound.arguments)
    return given


def operation_of(function):
    """What reads the class of operation that the function makes."""
    kinds = [name for name in function.__code__.co_names if inspect.isclass(function.__globals__.get(name))]
    kinds = [kind for kind in kinds if issubclass(function.__globals__[kind], keras.Operation)]
    return named_operation(kinds[0]) if kinds else None


def test_each_argument_that_is_read_is_varied():
    given, missing = given_arguments(), {}
    for name, function in FUNCTIONS.items():
        if name not in WITHOUT_TENSORS.split() and (operation := operation_of(function)):
            theirs, ours = (inspect.signature(one).parameters for one in (function, operation.function))
            # An argument that is not read has to be off by default, so that any other value is refused.
            wanted = {key for key, one in theirs.items() if key in ours or one.default not in (None, False, one.empty)}
            if function not in given or wanted - given[function]:
                missing[name] = wanted - given.get(function, set())
    assert not missing


def test_the_manual_lists_the_functions_that_are_refused(request):
    refused = {name for name, function in FUNCTIONS.items() if function not in given_arguments()}
    refused -= set(WITHOUT_TENSORS.split())
    manual = (request.config.rootpath / "docs" / "keras.md").read_text(encoding="utf-8")
    read = len(FUNCTIONS) - len(refused) - len(WITHOUT_TENSORS.split())
    assert not keras.__version__.startswith("3.16.") or f"{read} are read" in manual
    assert {name for name in refused if f"`{name}`" not in manual} == set()


@pytest.mark.parametrize("mode", ["int", "one_hot", "multi_hot", "count"])
def test_discretization(mode, tmp_path):
    layer = keras.layers.Discretization(num_bins=5, output_mode=mode)
    layer.adapt(values()["x"].reshape(-1, 6))
    assert_matches(build(keras, layer, (6,)), tmp_path, [".keras"])


@pytest.mark.filterwarnings("error::nnexport.ExportWarning")
def test_the_checks_try_every_class_of_an_encoding():
    model = build(keras, keras.layers.CategoryEncoding(10, "multi_hot"), {"shape": (8,), "dtype": "int32"})
    assert nnexport.export(model).report.ok


@pytest.mark.filterwarnings("ignore:.*will run in float32")
def test_a_quantized_warp_takes_its_cells_and_their_weights_from_the_same_place():
    random = np.random.default_rng(0)
    images = random.normal(size=(24, 12, 14, 2)).cumsum(1).cumsum(2).astype(np.float32)
    moves = np.float32(random.normal(size=(24, 8)) * [0.1, 0.1, 1, 0.1, 0.1, 1, 0, 0] + [1, 0, 0, 0, 1, 0, 0, 0])
    model = build(keras, ops.image.affine_transform, (12, 14, 2), (8,))
    data = nnexport.export(model, quantize="int8", data={"x0": images, "x1": moves}, batch=24, force=True).data
    expected = np.asarray(model([images, moves]))
    assert np.std(Runner(data).run([images, moves])[0] - expected) < 0.15 * expected.std()


def test_a_nested_model_cannot_end_at_a_result_that_is_not_stored_as_keras_has_it(tmp_path):
    inner = build(keras, lambda x: ops.abs(ops.polar(x, x)), (4,))
    name, path = inner.operations[1].name, save(build(keras, inner, (4,)), tmp_path)
    [name] = [layer.name for layer in nnexport.load(path) if layer.name.endswith(name)]
    with pytest.raises(nnexport.Error, match=f"'{name}': a complex tensor"):
        nnexport.export(path, outputs=[name])


@pytest.mark.parametrize("k", [keras, tf_keras], ids=["rounded", "not rounded"])
def test_a_resize_of_bytes_overshoots_only_where_that_of_keras_does(k, tmp_path):
    model = build(k, k.layers.Resizing(7, 9, "lanczos3"), {"shape": (4, 5, 2), "dtype": "uint8"})
    edges = np.random.default_rng(0).integers(0, 2, (2, 4, 5, 2), np.uint8) * np.uint8(255)
    [found] = run(nnexport.export(save(model, tmp_path), batch=2).data, [edges])
    np.testing.assert_allclose(found.astype(float), np.asarray(model(edges), float), atol=1)
