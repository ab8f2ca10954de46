import json

import jsonschema
import pytest

from scripts.generate import ROOT, generated


def test_schemas_and_reference_pages_are_current():
    stale = [path for path, text in generated().items() if (ROOT / path).read_text(encoding="utf-8") != text]
    assert stale == [], "run python scripts/generate.py"


@pytest.mark.parametrize("name", ["layers", "quantization", "report"])
def test_each_schema_is_valid(name):
    jsonschema.Draft202012Validator.check_schema(json.loads((ROOT / f"schemas/{name}.schema.json").read_text()))


def test_the_layer_schema_tells_good_from_bad():
    validator = jsonschema.Draft202012Validator(json.loads((ROOT / "schemas/layers.schema.json").read_text()))
    conv = {"type": "conv2d", "filters": 3, "kernel_size": [3, 5], "activation": "relu", "disable_bias": True}
    assert validator.is_valid(conv)
    for change in ({"filters": 0}, {"unit": 3}, {"activation": "rule"}, {"type": "dense"}):
        assert not validator.is_valid(conv | change)
