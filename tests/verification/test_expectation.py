import numpy as np
import pytest

from nnexport import ops
from nnexport.errors import ExportWarning, PropertyError
from nnexport.graph import DType, Emitter, Graph, Node, Quantization, Tensor
from nnexport.schemes import parse_scheme
from nnexport.verification import verify
from tests.flatbuffer.samples import WEIGHT_SCALES, network, quantized_conv, single, stored, to_bytes


def with_float_ends():
    graph = quantized_conv()
    (x,), (y,) = graph.inputs, graph.outputs
    graph.inputs, graph.outputs = [Tensor("in", x.shape)], [Tensor("out", y.shape)]
    graph.insert(Node(ops.Quantize(), graph.inputs, [x]))
    graph.insert(Node(ops.Dequantize(), [y], graph.outputs))
    return graph


def half():
    graph = Graph([x := Tensor("x", (1, 3))])
    weights = Emitter(graph, "weights", ()).add(ops.Dequantize(), np.ones((2, 3), np.float16))
    graph.outputs = [Emitter(graph, "y", ()).add(ops.FullyConnected(), x, weights)]
    return graph


FILES = {
    "float": network(),
    "channel": quantized_conv(),
    "layer": quantized_conv(
        weights={"quantization": Quantization.of(0.01)}, bias={"quantization": Quantization.of(5e-4)}
    ),
    "int16": quantized_conv(DType.INT16),
    "int4": quantized_conv(weights=stored(np.ones((4, 3, 2, 3)), DType.INT4, WEIGHT_SCALES)),
    "float ends": with_float_ends(),
    "half": half(),
    "dynamic": single(
        ops.FullyConnected(), [Tensor("x", (1, 3)), stored(np.ones((2, 3)), DType.INT8, [1, 2])], Tensor("y", (1, 2))
    ),
}


@pytest.mark.parametrize(
    ("scheme", "passing"),
    [
        ("int8", {"channel", "layer", "int4", "float ends"}),
        ("int8 | granularity=channel", {"channel", "int4", "float ends"}),
        ("int8 | granularity=layer", {"layer"}),
        ("int8 | weights=int4", {"int4"}),
        ("int8 | weights=int8 | io=int8", {"channel", "layer"}),
        ("int8 | io=float32", {"float ends"}),
        ("int16", {"int16"}),
        ("uint8", set()),
        ("float16", {"half"}),
        ("dynamic", {"dynamic"}),
        ("mixed | high=int16", {"channel", "layer", "int4", "int16", "float ends"}),
        ("mixed | max_bytes=100", set()),
    ],
)
def test_only_the_files_of_a_scheme_meet_it(scheme, passing):
    assert all(verify(to_bytes(graph)).passed for graph in FILES.values())
    assert {name for name, graph in FILES.items() if verify(to_bytes(graph), expect=scheme).passed} == passing


def test_the_fault_names_op_and_scheme():
    (fault,) = verify(to_bytes(FILES["layer"]), expect=parse_scheme("int8 | granularity=channel")).faults
    assert str(fault) == "'y' (CONV_2D): its weights have one scale, which 'int8 | granularity=channel' does not allow"


def test_keys_that_a_file_cannot_show_are_not_passed_in_silence():
    with pytest.warns(ExportWarning, match="does not show effort"):
        verify(to_bytes(FILES["channel"]), expect="int8 | effort=fast")
    with pytest.raises(PropertyError, match="int8"):
        verify(to_bytes(FILES["channel"]), expect="int9")


def test_a_verdict_is_true_only_if_it_passed_and_prints_its_faults():
    met, missed = (verify(to_bytes(quantized_conv()), expect=parse_scheme(name)) for name in ("int8", "int16"))
    assert met and str(met) == "no fault"
    assert not missed and missed.faults[0].message in str(missed)
