"""An op's options to a table and back, derived from its fields and the schema."""

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from functools import cache
from typing import Any

from nnexport.flatbuffer import schema
from nnexport.flatbuffer.decoder import NEWER, Decoder, Table
from nnexport.flatbuffer.encoder import Encoder
from nnexport.graph import Op, Tensor
from nnexport.ops import Cast, Opaque

Values = tuple[tuple[str, Any], ...]

_UNIONS = {"builtin_options": "BuiltinOptions", "builtin_options2": "BuiltinOptions2"}
_INTEGERS = {4: "i", 8: "q"}  # a vector of floats is carried as its bits


def write_options(encoder: Encoder, op: Op) -> dict[str, int]:
    """The fields of an Operator table that hold the options of `op`."""
    if isinstance(op, Opaque):
        table, values = op.table, dict(op.values)
    else:
        values = {name: value for name, value in vars(op).items() if value != ()}
        table = op.options if values else None
    if table is None:
        return {}
    for name, value in values.items():
        if isinstance(value, bytes):
            values[name] = encoder.string(value)
        elif isinstance(value, tuple):
            values[name] = encoder.integers(value, _INTEGERS[schema.layout(table).fields[name].item_size])
    field = next(field for field, union in _UNIONS.items() if table in schema.numbers(union))
    return {f"{field}_type": schema.numbers(_UNIONS[field])[table], field: encoder.table(table, **values)}


def read_options(decoder: Decoder, operator: Table) -> tuple[str | None, Values, bool]:
    """The table's name, the options that are not at their defaults, and whether those are all that there is."""
    for field, union in _UNIONS.items():
        if (kind := operator[f"{field}_type"]) and operator[field]:
            table = schema.names(union).get(kind)
            if table is None:
                return None, (), False
            stored = decoder.table(table, operator[field])
            values = tuple(
                (name, _value(decoder, layout, stored[name]))
                for name, layout in schema.layout(table).fields.items()
                if stored[name] != layout.default
            )
            return table, values, not stored[NEWER]
    return None, (), True


def described(code: str, table: str | None, values: Values) -> Op | None:
    """The op that we describe for these options, or None if one of them is beyond the description."""
    kind = Op.registry.get(code)
    if kind is None:
        return None
    options: Mapping[str, Any] = {}
    if kind.options:
        layout = schema.layout(kind.options)
        if table != kind.options:  # the runtimes then leave every option at zero, whatever its default
            values = tuple((name, 0) for name in kind.fields)
        if any(name not in kind.fields and value != () for name, value in values):
            return None
        options = layout.defaults | dict(values)
    try:
        return kind(**{name: convert(options[name]) for name, convert in _converters(code).items()})
    except ValueError:
        return None


def fitted(op: Op, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Op:
    """CAST's kernels go by the tensors' types, so most writers leave its options empty."""
    if isinstance(op, Cast) and inputs and outputs:
        return Cast(in_data_type=inputs[0].dtype, out_data_type=outputs[0].dtype)
    return op


def as_opaque(op: Op, version: int) -> Opaque:
    defaults = schema.layout(op.options).defaults if op.options else {}
    values = tuple((name, value) for name, value in vars(op).items() if value not in (defaults[name], ()))
    has_table = any(value != () for value in vars(op).values())
    return Opaque(name=op.code, stored_version=version, table=op.options if has_table else None, values=values)


def _value(decoder: Decoder, field: schema.Field, stored: Any) -> Any:
    if not field.is_offset:
        return stored
    return decoder.integers(stored, _INTEGERS[field.item_size]) if field.item_size > 1 else decoder.blob(stored)


@cache
def _converters(code: str) -> dict[str, Callable[[Any], Any]]:
    """For each option, what turns a stored value into the type of the op's field."""
    kind = Op.registry[code]
    hints = {name: hint for base in reversed(kind.__mro__[:-1]) for name, hint in base.__annotations__.items()}

    def converter(hint: Any) -> Callable[[Any], Any]:
        is_scalar = hint in (bool, int, float) or (type(hint) is type(IntEnum))
        return hint if is_scalar else lambda items: items or ()

    return {name: converter(hints[name]) for name in kind.fields}
