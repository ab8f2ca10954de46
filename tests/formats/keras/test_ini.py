"""Keras models saved as NNTrainer's files."""

import keras
import pytest

import nnexport
from tests.formats.keras.cases import IDLE, LAYERS
from tests.formats.keras.helpers import SEQUENCE, VECTOR, build, save
from tests.formats.keras.operation_cases import OPERATIONS


def assert_reads_back(model, path):
    with pytest.warns(nnexport.ExportWarning, match="nnexport reads it back, but NNTrainer lacks: ") as caught:
        nnexport.export(model, path)
    assert nnexport.export(path, check=False).data == nnexport.export(model, check=False).data
    return str(caught[0].message)


@pytest.mark.parametrize(
    "case", [case for case in LAYERS + OPERATIONS if case not in IDLE[1:]], ids=lambda case: case.name
)
def test_each_layer_reads_back_exactly(case, tmp_path):
    assert_reads_back(nnexport.load(case.model(case.majors[0])), tmp_path / "model.ini")


def test_names_order_and_sharing_read_back_exactly(tmp_path):
    shared = keras.layers.Dense(6, name="Model")
    z, a = keras.Input(VECTOR, name="Zeta"), keras.Input(SEQUENCE, name="a b")
    middle = keras.layers.Dense(6, name="model")(shared(z))
    model = keras.Model([z, a], [keras.layers.Add(name="Größe")([shared(a), middle]), middle, middle])
    assert_reads_back(save(model, tmp_path), tmp_path / "model.ini")


def test_the_warning_names_the_types_and_keys_that_nntrainer_lacks(tmp_path):
    model = build(keras, lambda x: keras.layers.UnitNormalization()(keras.layers.Conv1D(4, 2, groups=2)(x)), SEQUENCE)
    warning = assert_reads_back(model, tmp_path / "model.ini")
    assert all(word in warning for word in ("type=unit_normalization", "groups", "data_format"))
