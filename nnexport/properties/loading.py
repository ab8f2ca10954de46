"""Reads property strings into property tuples."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

from nnexport.errors import PropertyError, suggest
from nnexport.properties.declaration import fields
from nnexport.properties.grammar import Strings, split_items
from nnexport.properties.kinds import spell

P = TypeVar("P", bound=tuple[Any, ...])


def load_properties(strings: Strings, props: type[P] | P) -> tuple[P, list[str]]:
    """A new tuple with the values that `strings` give, and the `key=value` items that it has no key for.

    `props` is a property tuple's class, or an instance whose values stand where the strings are silent.
    Keys match in any case, and the last of several wins.
    """
    declared = fields(props)
    values = {} if isinstance(props, type) else dict(zip(declared, props))
    unused = []
    for key, text in split_items(strings):
        if field := declared.get(key.lower()):
            values[field.key] = field.read(text)
        else:
            unused.append(f"{key}={text}")
    for field in declared.values():
        if field.required and field.key not in values:
            raise PropertyError(f"the key '{field.key}' is missing", fix=f"set it to {field.expects}")
    make: Any = props if isinstance(props, type) else type(props)
    return cast(P, make(**values)), unused


def require_known(strings: Strings, *tuples: Any) -> None:
    """Refuse a key that none of the tuples has. Call it before loading, since a misspelt key is also a missing one."""
    known = {name: None for props in tuples for name in fields(props)}
    for key, _ in split_items(strings):
        if key.lower() not in known:
            raise PropertyError(f"unknown key '{key}'", fix=suggest(key.lower(), known) if known else "remove it")


def load_strictly(strings: Strings, props: type[P] | P) -> P:
    """As `load_properties`, but a key left over is an error that names the nearest valid one."""
    strings = [strings] if isinstance(strings, str) else list(strings)
    require_known(strings, props)
    return load_properties(strings, props)[0]


def stated_keys(strings: Strings) -> frozenset[str]:
    """The keys that `strings` set, in lower case."""
    return frozenset(key.lower() for key, _ in split_items(strings))


def keyword_strings(keywords: Mapping[str, Any]) -> list[str]:
    """Python keywords as property strings, so that both meet the same checks. None leaves a key unset."""
    strings = []
    for key, value in keywords.items():
        if value is not None:
            if "|" in (text := spell(value)):
                raise PropertyError(f"{key}={text}: a value cannot hold |", fix="give each key its own keyword")
            strings.append(f"{key}={text}")
    return strings
