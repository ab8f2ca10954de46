"""Typed properties: declared once as a tuple, read from and printed as `key=value | key=value` strings.

class ConvProps(NamedTuple):
    filters: Annotated[int, POSITIVE, "Number of output channels"]  # no default: required
    stride: Annotated[tuple[int, int], pair_of(POSITIVE), "Step in height and width"] = (1, 1)
    rank: Annotated[int | None, POSITIVE, "Rank of the adapter"] = None  # empty until set
"""

from nnexport.properties.declaration import EXTENSION, Field, extensions, fields, json_schema, string_pairs
from nnexport.properties.grammar import Strings, split_items
from nnexport.properties.kinds import (
    BOOL,
    FLOAT,
    FRACTION,
    INTEGER,
    NON_NEGATIVE_FLOAT,
    POSITIVE,
    POSITIVE_FLOAT,
    TEXT,
    UNSIGNED,
    Property,
    choice,
    enum_of,
    integer,
    list_of,
    pair_of,
    real,
)
from nnexport.properties.loading import keyword_strings, load_properties, load_strictly, require_known, stated_keys

__all__ = [
    "BOOL",
    "EXTENSION",
    "FLOAT",
    "FRACTION",
    "INTEGER",
    "NON_NEGATIVE_FLOAT",
    "POSITIVE",
    "POSITIVE_FLOAT",
    "TEXT",
    "UNSIGNED",
    "Field",
    "Property",
    "Strings",
    "choice",
    "enum_of",
    "extensions",
    "fields",
    "integer",
    "json_schema",
    "keyword_strings",
    "list_of",
    "load_properties",
    "load_strictly",
    "pair_of",
    "real",
    "require_known",
    "split_items",
    "stated_keys",
    "string_pairs",
]
