import pytest

from nnexport import formats, passes
from tests.corpus import CONVERTER_OPS
from tests.passes.helpers import codes


@pytest.mark.parametrize("name", CONVERTER_OPS)
def test_keras_models_need_no_more_ops_than_the_converter(corpus, name):
    graph = formats.load(corpus / "models" / name / "model.h5").lower()
    passes.optimize(graph)
    assert len(graph) <= CONVERTER_OPS[name]
    assert not {"TRANSPOSE", "SHAPE", "PACK"} & set(codes(graph))
