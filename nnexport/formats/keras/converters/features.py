"""Layers that turn categories and sound into features."""

from math import log
from typing import Any

import numpy as np

from nnexport.formats.keras import symbols
from nnexport.formats.keras.call import Call, tensors
from nnexport.formats.keras.converters.operations import counting, networks, signals
from nnexport.formats.keras.converters.operations.elementwise import ln, maximum, sqrt
from nnexport.formats.keras.converters.table import converts, data_format
from nnexport.formats.keras.symbols import Symbol, finish, moveaxis, reduce
from nnexport.graph import Array
from nnexport.layers import Connection

_EPSILON = 1e-7  # Keras's


@converts("CategoryEncoding", reads="num_tokens! output_mode!", inputs="inputs count_weights?")
def category_encoding(call: Call) -> list[Connection]:
    x, weights = (given and Symbol.reading(call, tensors(given)[0]) for given in call.args)
    mode = call.settings.one_of("output_mode", "multi_hot", "one_hot", "count")
    return finish(call, counting.encoded(x, call.settings["num_tokens"], mode, weights))


def _mel_filters(bins: int, count: int, sampling_rate: float, lowest: float, highest: float) -> Array:
    """Triangles that are evenly spaced on the mel scale. The bin of 0 Hz counts for none."""
    mels = np.log1p(np.linspace(0, sampling_rate / 2, bins) / 700)
    edges = np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), count + 2)
    filters: Array = np.maximum(0, 1 - np.abs(mels[:, None] - edges[1:-1]) / (edges[1] - edges[0]))
    filters[0] = 0
    return filters


@converts(
    "MelSpectrogram",
    reads="fft_length! sequence_stride! sequence_length! window?! sampling_rate! num_mel_bins! min_freq! max_freq! "
    "power_to_db! top_db! mag_exp! min_power! ref_power!",
    since=(3, 0),
)
def mel_spectrogram(call: Call) -> list[Connection]:
    """Keras measures `top_db` from the loudest cell of the whole batch. Here each record stands alone."""
    settings, x = call.settings, Symbol.reading(call, call.x).float()
    sizes = (settings[key] for key in ("sequence_length", "sequence_stride", "fft_length"))
    real, imaginary = signals.stft(x, *sizes, settings["window"])  # type: ignore[call-arg]
    power = (real * real + imaginary * imaginary) ** (settings["mag_exp"] / 2)
    scale = (settings[key] for key in ("num_mel_bins", "sampling_rate", "min_freq", "max_freq"))
    y = symbols.matmul(power, _mel_filters(power.shape[-1], *scale))
    if settings["power_to_db"]:
        least = settings["min_power"]
        y = (ln(maximum(y, least)) - log(max(abs(settings["ref_power"]), least))) * (10 / log(10))
        y = maximum(y, reduce("max", y, list(range(1, y.rank)), True) - settings["top_db"])
    return finish(call, moveaxis(y, -1, -2))


def _stft_kernels(config: dict[str, Any]) -> list[str]:
    return [f"{part}_kernel" for part, other in (("real", "imag"), ("imag", "real")) if config["mode"] != other]


@converts(
    "STFTSpectrogram",
    reads="mode! frame_length! frame_step?! padding! expand_dims data_format?",
    idle="fft_length window periodic scaling",  # they have shaped the kernels
    variables=_stft_kernels,
    since=(3, 0),
)
def stft_spectrogram(call: Call) -> list[Connection]:
    settings, is_first = call.settings, data_format(call) == "channels_first"
    x = Symbol.reading(call, call.x)
    x = x if is_first else moveaxis(x, 2, 1)
    rows, channels, length = x.shape
    step, padding = settings.get("frame_step", settings["frame_length"] // 2), settings["padding"]
    parts = [networks.conv(x.reshape(-1, length, 1), kernel, step, padding) for kernel in call.weights.values()]
    y = _spectrum(settings.one_of("mode", "log", "magnitude", "psd", "real", "imag", "angle", "stft"), parts)
    y = y.reshape(rows, channels, *y.shape[1:])  # with steps, then frequencies
    if settings.get("expand_dims"):
        return finish(call, y if is_first else moveaxis(y, 1, 3))
    y = moveaxis(y, 1, 2).reshape(rows, y.shape[2], -1)
    return finish(call, moveaxis(y, 2, 1) if is_first else y)


def _spectrum(mode: str, parts: list[Symbol]) -> Symbol:
    if mode in ("real", "imag", "stft"):
        return symbols.concatenate(parts, -1)
    real, imaginary = parts
    if mode == "angle":
        return symbols.function("arctan2", imaginary, real)
    power = real * real + imaginary * imaginary
    if mode == "psd":  # each bin but the two outer ones stands for its mirror image too
        return power * np.pad(np.full(power.shape[-1] - 2, 2.0), 1, constant_values=1)
    return sqrt(maximum(power, _EPSILON)) if mode == "magnitude" else ln(maximum(power, _EPSILON)) * 0.5
