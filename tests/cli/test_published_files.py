"""The float files that MLPerf Tiny publishes. They have no signature, and an open batch size."""

import pytest

from tests.command import run


@pytest.mark.parametrize(
    ("name", "scale"), [("resnet8_cifar10", "1"), ("vww_mobilenetv1", "1/255"), ("ad_autoencoder", "1")]
)
def test_it_quantizes_verifies_and_evaluates(name, scale, corpus, tmp_path):
    folder, output = corpus / "models" / name, tmp_path / "int8.tflite"
    source, data = folder / "model_float.tflite", f"--data {folder}/calib.npz --preprocess scale={scale}"
    run(f"export {source} -q 'int8 | effort=fast' {data} -o {output}")
    run(f"verify {output} --expect int8")
    assert output.stat().st_size < 0.4 * source.stat().st_size
    (figures,) = run(f"evaluate {source} {output} {data} --json").json["accuracy"]["outputs"]
    assert figures["sqnr_db"] > 20
