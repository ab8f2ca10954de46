from typing import Annotated, NamedTuple

import numpy as np
import pytest

from nnexport import ops
from nnexport.errors import ExportWarning, NotSupportedError, UsageError
from nnexport.exporter import Exporter, ExportMethod
from nnexport.files import write_files
from nnexport.formats import load
from nnexport.formats.nntrainer import ini_files
from nnexport.layers import Layer, NoProps, Weight, layer_type, register_layer, registry
from nnexport.model import Model
from nnexport.properties import FLOAT
from tests.layers.helpers import assert_close, fill, noise, run


class GainProps(NamedTuple):
    boost: Annotated[float, FLOAT, "A common factor"] = 1.0


class Gain(Layer[GainProps], type_name="Gain"):
    def weight_specs(self, shape):
        return [Weight("gain", (shape[1], 1, 1))]

    def lower(self, build, x):
        return x.holding(build.add(ops.Mul(), x.tensor, x.constant(self.weights["gain"] * self.props.boost)))


class Formless(Layer[NoProps], type_name="formless"):
    pass


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


def test_a_registered_type_works_in_any_layout_and_in_an_ini(tmp_path):
    register_layer(Gain)
    model, x = Model(), noise(1, 3, 4, 5)
    model.add("pooling2d", "input_shape=3:4:5 | pooling=max | pool_size=1")
    model.add("GAIN", "name=gain | boost=2")
    with pytest.warns(ExportWarning, match="NNTrainer lacks: type=gain"):
        write_files(ini_files(fill(model), tmp_path / "model.ini"))
    assert_close(run(load(tmp_path / "model.ini"), x), 2 * x * model["gain"].weights["gain"])


def test_a_type_without_a_lowering_has_strings_but_no_ops():
    register_layer(Formless)
    model, exporter = Model(), Exporter()
    model.add("formless", name="odd", input_shape=3)
    model["odd"].export_to(exporter, ExportMethod.STRING_VECTOR)
    assert exporter.get_result(ExportMethod.STRING_VECTOR)[0] == ("name", "odd")
    for attempt in (model.lower, lambda: model["odd"].export_to(exporter, ExportMethod.TFLITE)):
        with pytest.raises(NotSupportedError, match="'formless' has no TFLite form"):
            attempt()


def test_refusals():
    class Twin(Layer[NoProps], type_name="conv2d"):
        pass

    with pytest.raises(UsageError, match="is built in"):
        register_layer(Twin)
    with pytest.raises(UsageError, match="not a named layer type"):
        register_layer(np.ndarray)
    with pytest.raises(NotSupportedError, match="did you mean 'fully_connected'"):
        layer_type("FullyConnectedLayer")


@pytest.mark.parametrize("name", ["Dense", "linear"])
def test_another_framework_s_name_leads_to_ours(name):
    with pytest.raises(NotSupportedError, match="did you mean 'fully_connected'"):
        layer_type(name)
