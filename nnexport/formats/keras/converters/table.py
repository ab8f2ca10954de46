"""The converters by Keras class, filled in by the modules beside this one."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nnexport.formats.keras.call import Call
from nnexport.layers import Connection

Convert = Callable[[Call], Connection | list[Connection]]
Variables = Callable[[dict[str, Any]], list[str]]


class Converter(NamedTuple):
    convert: Convert
    variables: Variables = lambda config: []  # in the order of creation, each after the attributes that lead to it
    is_layer: bool = True  # else an operation, which has neither weights nor the keys of a layer


LAYERS: dict[str, Converter] = {}


def converts(*kinds: str, variables: Variables = lambda config: []) -> Callable[[Convert], Convert]:
    def register(convert: Convert) -> Convert:
        LAYERS.update(dict.fromkeys(kinds, Converter(convert, variables)))
        return convert

    return register


def with_bias(*kernels: str) -> Variables:
    return lambda config: [*kernels, *["bias"] * bool(config.get("use_bias", True))]


def gamma_and_beta(config: dict[str, Any]) -> list[str]:
    return ["gamma"] * bool(config.get("scale", True)) + ["beta"] * bool(config.get("center", True))


def in_dimensions(*patterns: str, most: int = 3) -> list[str]:
    return [pattern.format(f"{count}D") for pattern in patterns for count in range(1, most + 1)]


def dimensions(call: Call) -> int:
    return next(int(letter) for letter in call.spec.kind if letter.isdigit())


def data_format(call: Call) -> str:
    return str(call.settings.one_of("data_format", "channels_last", "channels_first"))
