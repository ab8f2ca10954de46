"""Every layer type in the integer schemes, against Keras."""

import keras
import numpy as np
import pytest

import nnexport
from nnexport.runtime import Runner
from tests.formats.keras.cases import IDLE, LAYERS
from tests.formats.keras.helpers import build, predict, records
from tests.formats.keras.operation_cases import OPERATIONS

pytestmark = pytest.mark.filterwarnings("ignore::nnexport.ExportWarning")  # about the few records

LEAST_DECIBELS = {"int8": 20, "int16": 30}  # int16 has int8 weights too
CASES = [case for case in LAYERS + OPERATIONS if case not in IDLE[1:]]
SEARCHED = list({case.name.partition("-")[0]: case for case in reversed(CASES)}.values())  # the first of each type


def assert_stays_close(model, efforts, count=12):
    inputs, loaded = records(model, count), nnexport.load(model)
    expected, data = predict(model, inputs), {f"x{index}": x for index, x in enumerate(inputs)}
    for scheme, least in LEAST_DECIBELS.items():
        for effort in efforts:
            file = nnexport.export(
                loaded, quantize=f"{scheme} | effort={effort}", data=data, eval_data=data, check=False
            )
            runner = Runner(file.data)
            assert {node.op.code for node in runner.graph.nodes if str(node.outputs[0].dtype) == "float32"} <= {"CAST"}
            for y, reference in zip(runner.run_many([x[:, None] for x in inputs]), expected, strict=True):
                noise = np.mean((y[:, 0] - reference) ** 2)
                assert noise < np.var(reference) / 10 ** (least / 10), (scheme, effort)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_layer_stays_close_to_keras(case):
    assert_stays_close(case.model(case.majors[0]), ["fast", "full"] if case in SEARCHED else ["fast"])


def test_a_transformer_block_on_tokens_stays_close_to_keras():
    def block(tokens):
        layers = keras.layers
        x = layers.Embedding(10, 8)(tokens)
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
        x = layers.LayerNormalization()(x + layers.Dense(8)(layers.Dense(16, activation="gelu")(x)))
        return layers.Dense(3)(x)

    assert_stays_close(build(keras, block, {"shape": (7,), "dtype": "int32"}), ["full"])


def test_tokens_that_keras_takes_as_floats_become_integers():
    model = build(keras, keras.layers.Embedding(1000, 4), (5,))
    x = np.random.default_rng(0).integers(0, 1000, (12, 5)).astype(np.float32)
    runner = Runner(nnexport.export(model, quantize="int8", data=x, eval_data=x).data)
    assert str(runner.graph.inputs[0].dtype) == "int32"
    np.testing.assert_allclose(runner.run_many([x[:, None]])[0][:, 0], predict(model, [x])[0], atol=0.02)


@pytest.mark.parametrize("kind", ["SimpleRNN", "LSTM", "GRU"])
@pytest.mark.parametrize("scheme", [None, "int8", "int16 | effort=fast"])
def test_recurrent_weights_are_stored_once_for_all_steps(kind, scheme):
    model = build(keras, getattr(keras.layers, kind)(192, recurrent_initializer="zeros"), (6, 4))
    [x] = records(model, 12)
    options = {"quantize": scheme, "data": x, "eval_data": x} if scheme else {}
    assert len(nnexport.export(model, check=False, **options).data) < (1.9 if scheme else 4.2) * model.count_params()
