"""Resizing, repetition and augmentation."""

from typing import Any

from nnexport.errors import NotSupportedError
from nnexport.formats.keras.call import Call, listed
from nnexport.formats.keras.converters.shapes import around_image
from nnexport.formats.keras.converters.table import converts, data_format
from nnexport.layers import Connection
from nnexport.layers.borders import Crop
from nnexport.layers.identity import Identity
from nnexport.layers.pooling import Upsample2D
from nnexport.layers.resizing import Repeat, Resizing
from nnexport.layers.shape import Reshape

_RANDOM = ("Brightness", "Contrast", "Flip", "Height", "Rotation", "Translation", "Width", "Zoom")
_RANDOM_IN_KERAS_3 = (
    *("ColorDegeneration", "ColorJitter", "ElasticTransform", "Erasing", "GaussianBlur", "Grayscale", "Hue"),
    *("Invert", "Perspective", "Posterization", "Saturation", "Sharpness", "Shear"),
)
_WITH_KERNELS = ("nearest", "bilinear")
_INTEGERS_STAY = (3, 6)  # the first release that rounds a resized image of integers, and clips it to its type


@converts("RepeatVector", reads="n!")
def repeat_vector(call: Call) -> Connection:
    return call.add(Repeat, call.add(Reshape, call.x, part="row", shape=(1, -1)), times=[call.settings["n"], 1])


@converts("UpSampling1D", "UpSampling3D", reads="size! data_format?")
def repeat(call: Call) -> Connection:
    return call.add(Repeat, call.x, times=[count or 1 for count in around_image(call, listed(call.settings["size"]))])


def _as_operation(call: Call, size: list[int], **options: Any) -> Connection:
    """For what no single layer computes."""
    from nnexport.formats.keras.converters.operations.resizing import resize
    from nnexport.formats.keras.symbols import Symbol, finish

    x = Symbol.reading(call, call.x)
    x = x if call.release >= _INTEGERS_STAY else x.float()
    return finish(call, resize(x, size, call.settings["interpolation"], data_format=data_format(call), **options))[0]


@converts("UpSampling2D", reads="size! data_format? interpolation")
def upsampling(call: Call) -> Connection:
    method, factors = call.settings.get("interpolation", "nearest"), call.settings["size"]
    if method not in _WITH_KERNELS:
        return _as_operation(call, [size * factor for size, factor in zip(_extent(call), factors, strict=True)])
    return call.add(Upsample2D, call.x, upsample=method, kernel_size=factors, data_format=data_format(call))


def _extent(call: Call) -> list[int]:
    shape = call.shape(call.x)
    return list(shape[1:3] if data_format(call) == "channels_last" else shape[2:])


def _sizes(call: Call) -> tuple[list[int], list[int]]:
    """The height and width of the input and of the result."""
    return _extent(call), [call.settings["height"], call.settings["width"]]


def _centre(call: Call, kept: list[int], part: str = "") -> Connection:
    spare = [size - keep for size, keep in zip(_sizes(call)[0], kept)]
    before, after = around_image(call, [n // 2 for n in spare]), around_image(call, [n - n // 2 for n in spare])
    return call.add(Crop, call.x, part=part, before=before, after=after)


def _resized(call: Call, method: str, keep_aspect: bool) -> Connection:
    x, ((height, width), size) = call.x, _sizes(call)
    if keep_aspect:
        kept = [min(height, width * size[0] // size[1]), min(width, height * size[1] // size[0])]
        x = _centre(call, [max(1, length) for length in kept], part="crop")
    return call.add(Resizing, x, size=size, interpolation=method, data_format=data_format(call))


@converts(
    "Resizing",
    reads="height! width! interpolation! antialias crop_to_aspect_ratio pad_to_aspect_ratio fill_mode fill_value "
    "data_format?",
)
def resizing(call: Call) -> Connection:
    settings = call.settings
    if settings["interpolation"] in _WITH_KERNELS and not any(map(settings.get, ("antialias", "pad_to_aspect_ratio"))):
        return _resized(call, settings["interpolation"], bool(settings.get("crop_to_aspect_ratio")))
    keys = ("antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio", "fill_mode", "fill_value")
    return _as_operation(call, _sizes(call)[1], **{key: settings[key] for key in keys if key in settings})


@converts("CenterCrop", reads="height! width! data_format?")
def center_crop(call: Call) -> Connection:
    given, wanted = _sizes(call)
    fits = all(size >= keep for size, keep in zip(given, wanted))
    return _centre(call, wanted) if fits else _resized(call, "bilinear", keep_aspect=True)


@converts("RandomCrop", reads="height! width! data_format?", idle="seed! rng_type")
def random_crop(call: Call) -> Connection | list[Connection]:
    """Keras 2 resizes at inference. What Keras 3 does depends on its release, unless there is nothing to crop."""
    given, wanted = _sizes(call)
    if call.major == 2:
        call.require_inference()
        return _resized(call, "bilinear", keep_aspect=True)
    if given != wanted:
        raise NotSupportedError("has no one meaning at inference in Keras 3", fix="use CenterCrop or Resizing")
    return augmentation(call)


@converts(*(f"Random{name}" for name in _RANDOM), idle="seed! *")
@converts("AugMix", "CutMix", "MixUp", "Mosaic", "RandAugment", idle="seed! *", since=(3, 0))
@converts(*(f"Random{name}" for name in _RANDOM_IN_KERAS_3), idle="seed! *", since=(3, 0))
def augmentation(call: Call) -> Connection:
    if call.major == 2:  # Keras 3 records training=True as these layers' default, and predict overrides it
        call.require_inference()
    return call.add(Identity, call.x)
