"""The kinds of value that a property can hold, each with its parser, range, spelling and JSON Schema."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from enum import Enum
from typing import Any, Generic, TypeVar

T = TypeVar("T")
E = TypeVar("E")


def spell(value: object) -> str:
    """The property string of a plain Python value."""
    if isinstance(value, Enum):
        return str(value) if type(value).__str__ is not Enum.__str__ else value.name.lower()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Iterable) and not isinstance(value, str) and not hasattr(value, "_fields"):
        return ",".join(map(spell, value))
    return str(value)


class Property(Generic[T]):
    """One kind of value. `parse` raises ValueError for text that is not of this kind."""

    def __init__(
        self,
        expects: str,  # completes "filters=0: expected ..."
        parse: Callable[[str], T],
        accepts: Callable[[T], bool] = lambda _: True,
        show: Callable[[T], str] = spell,
        *,
        type_name: str = "string",
        schema: Mapping[str, Any] | None = None,
        is_extension: Callable[[T], bool] = lambda _: False,  # true for a value that NNTrainer would refuse
    ) -> None:
        self.expects = expects
        self.parse = parse
        self.accepts = accepts
        self.show = show
        self.type_name = type_name
        self.schema = dict(schema or {"type": "string"})
        self.is_extension = is_extension

    def extended(self, is_extension: Callable[[T], bool]) -> "Property[T]":
        """This kind, with some of its values marked as unknown to NNTrainer."""
        marked = copy(self)
        marked.is_extension = is_extension
        return marked

    def read(self, text: str) -> T:
        value = self.parse(text)
        if not self.accepts(value):
            raise ValueError(text)
        return value


def _parse_integer(text: str) -> int:
    if not (match := re.fullmatch(r"([+-]?[0-9]{1,18})(\.0*)?", text)):
        raise ValueError(text)
    return int(match[1])


def _parse_float(text: str) -> float:
    if not (match := re.fullmatch(r"([+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)f?", text)):
        raise ValueError(text)
    return float(match[1])


def _parse_bool(text: str) -> bool:
    return bool(("false", "true").index(text.lower()))


def _range_words(low: float | None, high: float | None, exclusive: bool) -> str:
    if low is not None and high is not None:
        return f" strictly between {low} and {high}" if exclusive else f" from {low} to {high}"
    if low is not None:
        return f" above {low}" if exclusive else f" of at least {low}"
    if high is not None:
        return f" below {high}" if exclusive else f" of at most {high}"
    return ""


def _range_schema(kind: str, low: float | None, high: float | None, exclusive: bool) -> dict[str, Any]:
    keys = ("exclusiveMinimum", "exclusiveMaximum") if exclusive else ("minimum", "maximum")
    return {"type": kind} | {key: bound for key, bound in zip(keys, (low, high)) if bound is not None}


def integer(low: int | None = None, high: int | None = None) -> Property[int]:
    return Property(
        "a positive integer" if (low, high) == (1, None) else "an integer" + _range_words(low, high, False),
        _parse_integer,
        lambda n: (low is None or n >= low) and (high is None or n <= high),
        type_name="integer",
        schema=_range_schema("integer", low, high, False),
    )


def real(low: float | None = None, high: float | None = None, *, exclusive: bool = False) -> Property[float]:
    """A number that float32 can hold. It prints in the shortest form that reads back exactly."""
    least, most = -math.inf if low is None else low, math.inf if high is None else high
    return Property(
        "a number" + _range_words(low, high, exclusive),
        _parse_float,
        lambda x: abs(x) <= 3.4028235e38 and (least < x < most if exclusive else least <= x <= most),
        lambda x: repr(float(x)).removesuffix(".0"),
        type_name="float",
        schema=_range_schema("number", low, high, exclusive),
    )


def enum_of(members: Iterable[E] | Mapping[str, E]) -> Property[E]:
    """One of `members`, in any letter case: an Enum class, some of its members, or a mapping from spellings."""
    words = dict(members) if isinstance(members, Mapping) else {spell(member): member for member in members}
    by_lower_case = {word.lower(): member for word, member in words.items()}
    spellings = {member: word for word, member in reversed(words.items())}

    def parse(text: str) -> E:
        if text.lower() not in by_lower_case:
            raise ValueError(text)
        return by_lower_case[text.lower()]

    return Property(
        "one of " + ", ".join(words),
        parse,
        show=lambda member: spellings.get(member) or spell(member),
        type_name="enum",
        schema={"type": "string", "enum": list(words)},
    )


def choice(*words: str) -> Property[str]:
    """One of `words`, in any letter case."""
    return enum_of(words)


def list_of(item: Property[T]) -> Property[tuple[T, ...]]:
    return Property(
        f"a comma-separated list, each {item.expects}",
        lambda text: tuple(item.read(part) for part in text.removesuffix(",").split(",")),
        show=lambda values: ",".join(map(item.show, values)),
        type_name=f"{item.type_name} list",
        schema={"type": "array", "items": item.schema},
        is_extension=lambda values: any(map(item.is_extension, values)),
    )


def pair_of(item: Property[T], *, one_for_both: bool = True) -> Property[tuple[T, T]]:
    items = list_of(item)

    def parse(text: str) -> tuple[T, T]:
        values = items.read(text)
        first, second = values * 2 if one_for_both and len(values) == 1 else values
        return first, second

    return Property(
        f"two comma-separated values{' (or one for both)' if one_for_both else ''}, each {item.expects}",
        parse,
        show=items.show,
        type_name=f"{item.type_name} pair",
        schema=items.schema | {"minItems": 1 if one_for_both else 2, "maxItems": 2},
    )


BOOL = Property("true or false", _parse_bool, type_name="bool", schema={"type": "boolean"})
TEXT = Property("text", str)
INTEGER = integer()
UNSIGNED = integer(0)
POSITIVE = integer(1)
FLOAT = real()
POSITIVE_FLOAT = real(0, exclusive=True)
NON_NEGATIVE_FLOAT = real(0)
FRACTION = real(0, 1)
