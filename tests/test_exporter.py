import numpy as np
import pytest

from nnexport.errors import NotSupportedError
from nnexport.exporter import Exporter, ExportMethod
from nnexport.model import Model

STRINGS, TFLITE = ExportMethod.STRING_VECTOR, ExportMethod.TFLITE


@pytest.fixture
def dense():
    model = Model()
    model.add("input", "name=x | input_shape=3")
    model.add("fully_connected", "name=fc | unit=2 | activation=relu").set_weights(np.ones((3, 2)), [1, 2])
    return model["fc"]


def test_strings_come_in_the_order_node_weighted_own(dense):
    exporter = Exporter()
    dense.export_to(exporter, STRINGS)
    assert " | ".join(map("=".join, exporter.get_result(STRINGS))) == (
        "name=fc | trainable=true | input_layers=x(0) | packed=true | activation=relu | weight_regularizer=none | "
        "weight_regularizer_constant=1 | weight_initializer=xavier_uniform | weight_decay=0 | bias_decay=0 | "
        "bias_initializer=zeros | disable_bias=false | print=false | unit=2"
    )


def test_results_accumulate_for_each_method_until_they_are_taken(dense):
    exporter = Exporter()
    assert exporter.get_result(STRINGS) is None
    exporter.save_result(dense.props, STRINGS)
    exporter.save_result(dense.props._replace(unit=5), STRINGS, dense)
    assert exporter.get_result(TFLITE) is None
    assert exporter.get_result(STRINGS) == [("unit", "2"), ("unit", "5")]
    assert exporter.get_result(STRINGS) is None


def test_tflite_gives_the_layers_ops(dense):
    exporter = Exporter()
    dense.export_to(exporter, TFLITE)
    product, relu = exporter.get_result(TFLITE)
    assert (product.op.code, relu.op.code, relu.layers) == ("FULLY_CONNECTED", "RELU", ("fc",))
    assert (product.inputs[2].data.tolist(), relu.output.shape) == ([1, 2], (1, 1, 1, 2))


def test_what_has_no_form_is_refused_by_type(dense):
    with pytest.raises(NotSupportedError, match="not supported for fully_connected"):
        dense.export_to(Exporter(), ExportMethod.UNDEFINED)
    with pytest.raises(NotSupportedError, match="not supported"):
        Exporter().get_result(ExportMethod.UNDEFINED)
    with pytest.raises(NotSupportedError, match="FullyConnectedProps alone"):
        Exporter().save_result(dense.props, TFLITE)
