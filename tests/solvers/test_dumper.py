import json

import jsonschema
import pytest

import nnexport
from tests.command import ROOT, run
from tests.quantization.models import file_of, network, quantized

SCHEMA = json.loads((ROOT / "schemas" / "quantization.schema.json").read_text(encoding="utf-8"))


def tags(folder):
    return [line.split()[0] for line in (folder / "errors.mpq.txt").read_text().splitlines()]


@pytest.mark.parametrize(
    "options",
    [
        "-q mixed",
        "-q 'mixed | solver=bisection | granularity=layer | ranges=mse' --set 'conv1: range=0,4'",
        "-q 'mixed | high=float32 | qerror_ratio=0.25 | effort=fast | io=uint8'",
        "-q 'mixed | max_bytes=15000' --set 'conv1: dtype=int16'",
    ],
)
def test_the_final_configuration_reproduces_the_file(scratch, options):
    run(f"export digits.ini {options} --data digits.npz --dump trail -o solved.tflite")
    run("export digits.ini -q int8 --quant-config trail/FinalConfiguration.mpq.json --data digits.npz -o again.tflite")
    assert (scratch / "again.tflite").read_bytes() == (scratch / "solved.tflite").read_bytes()
    config = json.loads((scratch / "trail" / "FinalConfiguration.mpq.json").read_text())
    jsonschema.validate(config, SCHEMA)
    assert config["layers"]


def test_each_step_leaves_a_plan_of_its_own_and_no_earlier_file_stays(tmp_path):
    for name in ("Configuration_99.mpq.json", "quantized_99.mpq.tflite", "errors.mpq.txt", "notes.txt"):
        (tmp_path / name).write_text("old")
    quantized(network(), "mixed | solver=bisection", observer=nnexport.Dumper(tmp_path))
    _, _, *steps, _ = tags(tmp_path)
    assert tags(tmp_path) == ["Q8", "Q16", *map(str, range(1, len(steps) + 1)), "FINAL"]
    files = {f"quantized_{step}.mpq.tflite": f"Configuration_{step}.mpq.json" for step in steps}
    others = ["errors.mpq.txt", "FinalConfiguration.mpq.json", "notes.txt"]
    assert {path.name for path in tmp_path.iterdir()} == {*files, *files.values(), *others}
    assert len({(tmp_path / config).read_text() for config in files.values()}) == len(steps) > 1
    for model, config in files.items():
        assert file_of(quantized(network(), "int8", config=tmp_path / config)) == (tmp_path / model).read_bytes()


def test_an_interrupted_search_leaves_its_trail(tmp_path):
    class Interrupted(nnexport.Dumper):
        def on_trial(self, *arguments):
            super().on_trial(*arguments)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quantized(network(), "mixed", observer=Interrupted(tmp_path))
    assert tags(tmp_path) == ["Q8", "Q16", "1"] and nnexport.verify(tmp_path / "quantized_1.mpq.tflite").passed
