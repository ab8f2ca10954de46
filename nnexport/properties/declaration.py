"""What a property tuple declares. Parsing, printing, help and schemas all read it from here."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, get_type_hints

from nnexport.errors import PropertyError
from nnexport.properties.kinds import Property

EXTENSION = object()  # in a field's annotation: NNTrainer does not know this key


class Field(NamedTuple):
    """One key of a property tuple."""

    key: str
    kind: Property[Any]
    help: str
    required: bool
    default: Any  # None if the key is required or empty by default
    extension: bool

    @property
    def type_name(self) -> str:
        return self.kind.type_name

    @property
    def expects(self) -> str:
        """The valid values, in words."""
        return self.kind.expects

    @property
    def default_text(self) -> str:
        """The default as a property string has it; empty if there is none."""
        return self.show(self.default)

    def read(self, text: str) -> Any:
        try:
            return self.kind.read(text)
        except ValueError:
            raise PropertyError(f"{self.key}={text}: expected {self.kind.expects}") from None

    def show(self, value: Any) -> str:
        return "" if value is None else self.kind.show(value)


def fields(props: Any) -> Mapping[str, Field]:
    """The keys of a property tuple (the class or an instance), in declared order."""
    return _declared(props if isinstance(props, type) else type(props))


@cache
def _declared(props: Any) -> Mapping[str, Field]:
    if not hasattr(props, "_fields"):
        raise PropertyError(f"{props.__name__} is not a property tuple", fix="declare it as a NamedTuple")
    hints = get_type_hints(props, include_extras=True)
    declared = {}
    for key in props._fields:
        notes = getattr(hints.get(key), "__metadata__", ())
        kinds = [note for note in notes if isinstance(note, Property)]
        if not kinds or key != key.lower():
            raise PropertyError(
                f"{props.__name__}.{key} is not a property",
                fix='declare it in lower case, as in unit: Annotated[int, POSITIVE, "Its help line"]',
            )
        help_line = next((note for note in reversed(notes) if isinstance(note, str)), "")
        defaults = props._field_defaults
        declared[key] = Field(key, kinds[-1], help_line, key not in defaults, defaults.get(key), EXTENSION in notes)
    return declared


def string_pairs(props: Any) -> list[tuple[str, str]]:
    """(key, value) in declared order, without empty properties and without extension keys at their defaults."""
    pairs = []
    for field, value in zip(fields(props).values(), props):
        if not (field.extension and not field.required and value == field.default) and (text := field.show(value)):
            pairs.append((field.key, text))
    return pairs


def extensions(props: Any) -> list[str]:
    """The keys and values that `string_pairs` gives and NNTrainer does not know."""
    declared = fields(props)
    return [
        key if declared[key].extension else f"{key}={text}"
        for key, text in string_pairs(props)
        if declared[key].extension or declared[key].kind.is_extension(getattr(props, key))
    ]


def json_schema(*tuples: Any) -> dict[str, Any]:
    """The JSON Schema of an object that holds the keys of these property tuples."""
    declared = {key: field for props in tuples for key, field in fields(props).items()}
    return {
        "type": "object",
        "properties": {key: _field_schema(field) for key, field in declared.items()},
        "required": [key for key, field in declared.items() if field.required],
        "additionalProperties": False,
    }


def _field_schema(field: Field) -> dict[str, Any]:
    schema = field.kind.schema | {"description": field.help}
    if field.default_text:
        schema["default"] = _as_json(field.default_text, field.kind.schema)
    return schema


def _as_json(text: str, schema: Mapping[str, Any]) -> Any:
    if schema["type"] == "array":
        return [_as_json(part, schema["items"]) for part in text.split(",")]
    import json

    return text if schema["type"] == "string" else json.loads(text)
