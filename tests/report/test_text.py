import numpy as np
import pytest

import nnexport
from nnexport import ops
from nnexport.graph import Emitter, Graph, Tensor
from nnexport.report.text import table


@pytest.mark.filterwarnings("ignore::nnexport.ExportWarning")
@pytest.mark.parametrize("columns", [100, 200])
def test_the_summary_of_a_model_with_many_outputs_and_long_names_fits_a_screen(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    graph = Graph([Tensor("x", (1, 8))])
    graph.outputs = [
        Emitter(graph, f"y{n}", ("scope/" * 50 + str(n),)).add(ops.Mul(), *graph.inputs, n + 2.0) for n in range(60)
    ]
    data = np.random.default_rng(0).normal(size=(50, 8))
    lines = str(nnexport.export(graph, quantize="int8 | effort=fast", data=data, per_layer=True).report).splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= min(columns, 120)
    assert any("58 more" in line for line in lines)


def test_columns_line_up_in_any_script():
    rows = [["특징", "1"], ["u\u0308ber", "2"], ["plain", "3"]]
    assert table(["name", "n"], rows, left=1).splitlines()[2:] == ["특징   1", "u\u0308ber   2", "plain  3"]
