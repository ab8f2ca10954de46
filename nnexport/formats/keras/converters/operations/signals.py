"""Fourier transforms, as matrix products: unlike RFFT2D they take any length, run on Micro and have integer kernels.

A complex tensor is a pair of its real and its imaginary part, as in Keras.
"""

from math import gcd, isqrt
from typing import Any

import numpy as np

from nnexport import limits
from nnexport.formats.keras import symbols
from nnexport.formats.keras.converters.operations.shapes import swapaxes
from nnexport.formats.keras.converters.operations.table import operation, require
from nnexport.formats.keras.symbols import Symbol, matmul, take
from nnexport.graph import Array

# Up to this length a transform is one dense layer, which is fastest and rounds least. A longer one takes two, whose
# weights grow with the length and not with its square.
_DIRECT_LENGTH = 128


def _roots(rows: int, columns: int, length: int) -> Array:
    limits.TABLE_ELEMENTS.check(rows * columns)
    return np.exp(-2j * np.pi * np.outer(range(rows), range(columns)) / length)


def _times(parts: list[Symbol], matrix: Array) -> list[Symbol]:
    """A real or complex tensor times a complex matrix."""
    rows = [np.hstack([matrix.real, matrix.imag]), np.hstack([-matrix.imag, matrix.real])][: len(parts)]
    joined = symbols.concatenate(parts, -1) if parts[1:] else parts[0]
    return symbols.split(matmul(joined, np.vstack(rows)), 2, -1)


def transform(parts: list[Symbol], bins: int) -> list[Symbol]:
    """The first bins of the transform along the last axis. In two steps, it is Cooley and Tukey's."""
    *outer, length = parts[0].shape
    parts[0].axis(-1)
    first = next(size for size in range(isqrt(length), 0, -1) if length % size == 0)
    if length <= _DIRECT_LENGTH or first == 1:
        return _times(parts, _roots(length, bins, length))
    second = length // first
    columns = [swapaxes(part.reshape(-1, first, second), 1, 2) for part in parts]
    real, imaginary = _times(columns, _roots(first, first, first))
    turn = _roots(second, first, length)
    turned = [real * turn.real - imaginary * turn.imag, real * turn.imag + imaginary * turn.real]
    result = _times([swapaxes(part, 1, 2) for part in turned], _roots(second, -(-bins // first), second))
    return [swapaxes(part, 1, 2).reshape(*outer, -1)[..., :bins] for part in result]


def _fitted(x: Symbol, length: int) -> Symbol:
    """Cut, or filled up with zeros, along the last axis."""
    if length < x.shape[-1]:
        return x[..., :length]
    return symbols.pad(x, [*[(0, 0)] * (x.rank - 1), (0, length - x.shape[-1])])


@operation
def fft(xs: list[Symbol]) -> list[Symbol]:
    return transform(xs, xs[0].shape[-1])


@operation
def fft2(xs: list[Symbol]) -> list[Symbol]:
    return [swapaxes(part, -1, -2) for part in fft([swapaxes(part, -1, -2) for part in fft(xs)])]


def ifft(xs: list[Symbol]) -> list[Symbol]:
    """The inverse is the transform with the two parts exchanged before and after."""
    return [part * (1 / part.shape[-1]) for part in fft(xs[::-1])[::-1]]


@operation
def ifft2(xs: list[Symbol]) -> list[Symbol]:
    return [part * (1 / part.shape[-1] / part.shape[-2]) for part in fft2(xs[::-1])[::-1]]


def rfft2(x: Symbol, lengths: list[int]) -> list[Symbol]:
    columns = [_fitted(swapaxes(part, -1, -2), lengths[0]) for part in rfft(x, lengths[1])]
    return [swapaxes(part, -1, -2) for part in fft(columns)]


@operation
def rfft(x: Symbol, fft_length: int | None = None) -> list[Symbol]:
    length = fft_length or x.shape[-1]
    return transform([_fitted(x, length)], length // 2 + 1)


@operation
def irfft(xs: list[Symbol], fft_length: int | None = None) -> Symbol:
    length = fft_length or 2 * (xs[0].shape[-1] - 1)
    bins = np.arange(length // 2 + 1)
    counts = np.where((bins == 0) | (2 * bins == length), 1, 2)  # the others stand for their mirror images too
    real, imaginary = (_fitted(_fitted(part, len(bins)) * (counts / length), length) for part in xs)
    return fft([imaginary, real])[1]


@operation
def extract_sequences(x: Symbol, sequence_length: int, sequence_stride: int) -> Symbol:
    """By whole blocks that no frame divides, so that there are few positions to store."""
    block, (*outer, size) = gcd(sequence_length, sequence_stride), x.shape
    starts = np.arange(0, size - sequence_length + 1, sequence_stride)[:, None] // block
    blocks = _fitted(x, size - size % block).reshape(*outer, -1, block)
    return take(blocks, starts + np.arange(sequence_length // block), x.axis(-1)).reshape(*outer, -1, sequence_length)


@operation
def stft(
    x: Symbol, sequence_length: int, sequence_stride: int, fft_length: int, window: Any = "hann", center: bool = True
) -> list[Symbol]:
    if center:
        x = symbols.pad(x, [*[(0, 0)] * (x.rank - 1), (fft_length // 2,) * 2], "reflect")
    frames = extract_sequences(x, fft_length, sequence_stride)
    return rfft(frames if window is None else frames * window_of(window, sequence_length, fft_length))


@operation
def istft(
    xs: list[Symbol],
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: int | None = None,
    window: Any = "hann",
    center: bool = True,
) -> Symbol:
    overlaps = -(-fft_length // sequence_stride)
    frames = _fitted(irfft(xs, fft_length), overlaps * sequence_stride)
    if window is not None:  # divided by its squares that fall on each sample
        taper = np.pad(window_of(window, sequence_length, fft_length), (0, frames.shape[-1] - fft_length))
        frames *= taper / np.tile(np.square(taper).reshape(overlaps, -1).sum(0), overlaps)
    *outer, count, _ = frames.shape
    parts = symbols.split(frames.reshape(-1, count, frames.shape[-1]), overlaps, 2)
    shifted = [symbols.pad(part, [(0, 0), (at, overlaps - 1 - at), (0, 0)]) for at, part in enumerate(parts)]
    start, total = fft_length // 2 * center, fft_length + sequence_stride * (count - 1)
    end = total - start if length is None else min(total, start + length)
    return sum(shifted[1:], shifted[0]).reshape(*outer, -1)[..., start:end]


def window_of(window: Any, length: int, fft_length: int | None = None) -> Array:
    if isinstance(window, str):
        require("window", window, "hann", "hamming")
        # As in TensorFlow, which makes only a window of even length periodic.
        window = (np.hanning if window == "hann" else np.hamming)(length | 1)[:length]
    spare = (fft_length or length) - length
    return np.pad(np.asarray(window), (spare // 2, spare - spare // 2))
