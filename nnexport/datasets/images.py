"""Image files, fitted to an input's size, channels and layout."""

from pathlib import Path

import numpy as np

from nnexport import limits
from nnexport.datasets.slots import Slot
from nnexport.errors import DataError, Error, FormatError, warn
from nnexport.graph import Array

FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".bmp": "BMP",
    ".gif": "GIF",
    ".webp": "WEBP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".ppm": "PPM",
    ".pgm": "PPM",
}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read_image(path: Path, slot: Slot) -> Array:
    from PIL import Image, ImageOps

    height, width, channels, channels_first = _geometry(slot)
    with path.open("rb") as stream:
        try:
            opened = Image.open(stream, formats=sorted(set(FORMATS.values())))
            limits.IMAGE_PIXELS.check(opened.width * opened.height)
            image = ImageOps.exif_transpose(opened) or opened
            deep = image.mode.startswith(("I", "F"))  # converting these to 8 bits would clip them
            image = image.convert("F" if deep else _MODES[channels])
        except Error:
            raise
        except Exception as error:  # each decoder has exceptions of its own
            raise FormatError(f"is not a readable image ({type(error).__name__})", fix="replace or remove it") from None
    if image.size != (width, height):
        warn(f"images were resized to {height}x{width} for {slot}; resize them yourself if training did it otherwise")
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.broadcast_to(np.asarray(image).reshape(height, width, -1), (height, width, channels))
    return pixels.transpose(2, 0, 1) if channels_first else pixels


def _geometry(slot: Slot) -> tuple[int, int, int, bool]:
    """Height, width, channels, and whether the channels come first."""
    shape = slot.shape
    if len(shape) >= 3 and all(size == 1 for size in shape[:-3]):
        axes = [axis for axis in slot.channel_axes if axis in (-1, -3) and shape[axis] in _MODES]
        if len(shape) == 3 and shape[0] == 1:
            axes = [-3]  # a batch of one gray image
        if axes and min(axes, key=lambda axis: shape[axis] == 4) == -3:
            return shape[-2], shape[-1], shape[-3], True
        if axes:
            return shape[-3], shape[-2], shape[-1], False
    elif len(shape) == 2 and shape[0] > 1:
        return shape[0], shape[1], 1, False
    raise DataError(
        f"is an image, but {slot} with shape {list(shape)} is not a picture of 1, 3 or 4 channels",
        fix="save the records as arrays",
    )
