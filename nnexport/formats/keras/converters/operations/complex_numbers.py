"""Complex numbers within a model. Between operations, one is a last axis of its real and its imaginary part."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from nnexport.formats.keras import symbols
from nnexport.formats.keras.converters.operations import named_operation, signals
from nnexport.formats.keras.converters.operations.elementwise import exp, sqrt
from nnexport.formats.keras.converters.operations.table import COMPLEX, Restricted, register, register_all, require
from nnexport.formats.keras.network import mapped
from nnexport.formats.keras.symbols import Symbol, function

Parts = tuple[Symbol, Symbol]

_MOVING_OR_ADDING = "copy negative reshape transpose swapaxes moveaxis expand_dims squeeze get_item sum mean"
_OF_A_GRAPH = "raw.identity raw.reshape raw.transpose raw.expand_dims raw.squeeze raw.strided_slice raw.pad"


def joined(real: Any, imaginary: Any) -> Restricted:
    parts = [Symbol.of(part).float() for part in (real, imaginary)]
    shape = np.broadcast_shapes(*(part.shape for part in parts))
    return Restricted(symbols.stack([symbols.broadcast_to(part, shape) for part in parts], -1), COMPLEX)


def _parts(z: Any) -> Parts:
    """Of a complex or a real operand, which may be a constant."""
    if isinstance(z, Restricted):
        return z.symbol[..., 0], z.symbol[..., 1]
    if isinstance(z, Symbol):
        return z, Symbol.of(np.zeros(z.shape))
    return Symbol.of(np.real(z)), Symbol.of(np.imag(z))


def polar(abs_: Any, angle: Any) -> Restricted:
    return joined(abs_ * function("cos", angle), abs_ * function("sin", angle))


def _product(left: Parts, right: Parts) -> Restricted:
    (a, b), (c, d) = left, right
    return joined(a * c - b * d, a * d + b * c)


def _quotient(left: Parts, right: Parts) -> Restricted:
    c, d = right
    square = c * c + d * d
    return _product(left, (c / square, d / square * -1))


def _cast(x: Any, dtype: str) -> Restricted:
    require("dtype", dtype, "complex64", "complex128")
    return joined(*_parts(x))


def _on_each_part(name: str) -> Callable[..., Restricted]:
    operation = named_operation(name)
    assert operation

    @wraps(operation.function)
    def compute(*args: Any, **kwargs: Any) -> Restricted:
        arguments = (mapped(list(args), Restricted, lambda z, at=at: _parts(z)[at]) for at in range(2))  # type: ignore[misc]
        return joined(*(operation.function(*part, **kwargs) for part in arguments))

    return compute


def _stft(
    x: Symbol, frame_length: int, frame_step: int, fft_length: int | None = None, pad_end: bool = False
) -> Restricted:
    """TensorFlow's, whose frames are not centred."""
    spare = max(0, (x.shape[-1] - 1) // frame_step * frame_step + frame_length - x.shape[-1])
    x = symbols.pad(x, [*[(0, 0)] * (x.rank - 1), (0, spare * pad_end)])
    frames = signals.extract_sequences(x, frame_length, frame_step) * signals.window_of("hann", frame_length)
    return joined(*signals.rfft(frames, fft_length or 1 << (frame_length - 1).bit_length()))


def _inverse(x: Any, fft_length: list[int]) -> Symbol:
    return signals.irfft(list(_parts(x)), *fft_length)


def _of_one(compute: Callable[[Symbol, Symbol], Any]) -> Callable[..., Any]:
    return lambda x: compute(*_parts(x))


def _of_two(compute: Callable[[Parts, Parts], Any]) -> Callable[..., Any]:
    return lambda x, y: compute(_parts(x), _parts(y))


def _magnitude(real: Symbol, imaginary: Symbol) -> Symbol:
    return sqrt(real * real + imaginary * imaginary)


def _transformed(transform: Callable[[list[Symbol]], list[Symbol]]) -> Callable[..., Restricted]:
    return lambda x: joined(*transform(list(_parts(x))))


_TRANSFORMS: dict[str, Callable[..., Any]] = {
    "raw.fft": _transformed(signals.fft),
    "raw.ifft": _transformed(signals.ifft),
    "raw.fft2d": _transformed(signals.fft2),
    "raw.ifft2d": _transformed(signals.ifft2),
    "raw.irfft": _inverse,
}
_TO_REAL: dict[str, Callable[[Symbol, Symbol], Symbol]] = {
    "real": lambda a, _: a,
    "imag": lambda _, b: b,
    "angle": lambda a, b: function("arctan2", b, a),
}
# For real operands. With a complex one, `Operation` picks the function of the same name from the second table.
register_all(
    {
        "polar": polar,
        "view_as_complex": lambda x: Restricted(x, COMPLEX),
        "view_as_real": lambda x: joined(x, 0).symbol,
        "tf.dtypes.complex raw.complex": lambda real, imag: joined(real, imag),
        "raw.rfft": lambda x, fft_length: joined(*signals.rfft(x, *fft_length)),
        **_TRANSFORMS,
        "raw.rfft2d": lambda x, fft_length: joined(*signals.rfft2(x, fft_length)),
        "raw.conj": lambda x: x,
        "tf.signal.stft": _stft,
        **{f"tf.{name} raw.{name}": _of_one(compute) for name, compute in _TO_REAL.items()},
        "raw.complex_abs": _of_one(_magnitude),
    }
)
register_all(
    {
        "view_as_real": lambda x: x.symbol,
        "cast": _cast,
        "raw.cast": lambda x, DstT: _cast(x, DstT),
        **_TRANSFORMS,
        **{f"{name} tf.{name} raw.{name}": _of_one(compute) for name, compute in _TO_REAL.items()},
        "abs absolute tf.abs raw.complex_abs": _of_one(_magnitude),
        "conjugate raw.conj": _of_one(lambda a, b: joined(a, b * -1)),
        "exp raw.exp": _of_one(lambda a, b: polar(exp(a), b)),
        "add raw.add_v2": _of_two(lambda z, w: joined(z[0] + w[0], z[1] + w[1])),
        "subtract raw.sub": _of_two(lambda z, w: joined(z[0] - w[0], z[1] - w[1])),
        "multiply raw.mul": _of_two(_product),
        "divide true_divide raw.real_div": _of_two(_quotient),
    },
    COMPLEX.prefix,
)
for _name in f"{_MOVING_OR_ADDING} {_OF_A_GRAPH}".split():
    register(_name, _on_each_part(_name), COMPLEX.prefix)
