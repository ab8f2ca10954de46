"""The grammar of property strings: `key=value` items joined by `|`."""

import re
from collections.abc import Iterable
from functools import lru_cache

from nnexport.errors import PropertyError

Strings = str | Iterable[str]

_IGNORED = str.maketrans("", "", " []")
_FORM = "write key=value items joined by |"


def split_items(strings: Strings) -> list[tuple[str, str]]:
    """The (key, value) items in order, without spaces and brackets. Keys keep their case."""
    items: list[tuple[str, str]] = []
    for string in [strings] if isinstance(strings, str) else strings:
        if not isinstance(string, str):
            raise PropertyError(f"{string!r} is not a property string", fix=_FORM)
        items += _split_string(string)
    return items


@lru_cache(maxsize=1024)  # each tuple of a chain reads the same strings, and layers repeat each other's
def _split_string(string: str) -> tuple[tuple[str, str], ...]:
    return tuple(_split_item(item, string) for item in string.rstrip().removesuffix("|").split("|"))


def _split_item(item: str, string: str) -> tuple[str, str]:
    if not item.strip():
        raise PropertyError(f"'{string}' has an empty item", fix=_FORM)
    key, *rest = re.split(r"[=\s]+", ",".join(map(str.strip, item.translate(_IGNORED).split(","))))
    if key and rest == [""]:
        raise PropertyError(f"the key '{key}' has no value", fix="give it one, or remove it")
    if len(rest) != 1 or not key:
        raise PropertyError(f"'{item.strip()}' is not one key with one value", fix=_FORM)
    # Dropping the space would turn kernel_size=3 3 into 33.
    if re.search(r"[0-9][ \[\]]+[0-9]", item.partition("=")[2]) and not re.search("[^-+0-9eE.,:]", rest[0]):
        raise PropertyError(f"'{item.strip()}' has a gap between digits", fix="separate numbers with a comma")
    return key, rest[0]
