import numpy as np
import pytest
from PIL import Image

from nnexport import limits
from nnexport.datasets import open_dataset
from nnexport.errors import DataError, ExportWarning, FormatError, LimitError
from tests.datasets.models import graph_of, image_graph, read

RGB = np.random.default_rng(0).integers(0, 256, (6, 4, 3), np.uint8)
GRAY = RGB[..., 0]


@pytest.mark.parametrize(
    ("stored", "graph", "expected"),
    [
        (RGB, image_graph((1, 6, 4, 3), False), RGB),
        (RGB, image_graph((1, 3, 6, 4), True), RGB.transpose(2, 0, 1)),
        (RGB[:, :3], image_graph((1, 3, 6, 3), True), RGB[:, :3].transpose(2, 0, 1)),
        (RGB, graph_of((1, 3, 6, 4)), RGB.transpose(2, 0, 1)),
        (np.dstack([RGB, GRAY]), image_graph((1, 6, 4, 3), False), RGB),
        (GRAY, image_graph((1, 6, 4, 3), False), np.dstack([GRAY] * 3)),
        (GRAY, image_graph((1, 1, 6, 4), True), GRAY[None]),
        (GRAY, graph_of((1, 6, 4)), GRAY),
        (np.dstack([GRAY] * 3), image_graph((1, 6, 4, 1), False), GRAY[..., None]),
        (GRAY * np.uint16(257), image_graph((1, 6, 4, 1), False), GRAY[..., None] * 257.0),
    ],
)
def test_images_take_the_models_channels_and_layout(stored, graph, expected, tmp_path):
    Image.fromarray(stored).save(tmp_path / "a.PNG")
    np.testing.assert_array_equal(read(tmp_path, graph), expected[None])


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read(tmp_path, image_graph((1, 6, 4, 3), False)), RGB[None])


def test_another_size_is_resized_with_a_warning(tmp_path):
    Image.new("RGB", (50, 20), (10, 20, 30)).save(tmp_path / "a.bmp")
    with pytest.warns(ExportWarning, match="resized to 6x4"):
        found = read(tmp_path, image_graph((1, 6, 4, 3), False), "scale=1/10")
    np.testing.assert_allclose(found, np.broadcast_to([1, 2, 3], (1, 6, 4, 3)))


def test_bad_images(tmp_path, monkeypatch):
    path, graph = tmp_path / "a.png", image_graph((1, 6, 4, 3), False)
    Image.fromarray(RGB).save(path)
    for other in (graph_of((1, 72)), image_graph((1, 6, 4, 7), False)):
        with pytest.raises(DataError, match="not a picture"):
            open_dataset(tmp_path, other)
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(FormatError, match=r"a\.png: is not a readable image"):
        open_dataset(tmp_path, graph)
    monkeypatch.setattr(limits, "IMAGE_PIXELS", limits.IMAGE_PIXELS._replace(most=23))
    with pytest.raises(LimitError, match="24 pixels"):
        open_dataset(tmp_path, graph)
