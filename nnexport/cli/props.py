"""The props command: the keys of everything that property strings configure."""

import json
from textwrap import fill
from typing import Any, NamedTuple

from nnexport.datasets import PreprocessProps
from nnexport.errors import UsageError, suggest
from nnexport.layers import layer_types
from nnexport.properties import fields, json_schema
from nnexport.report.text import table
from nnexport.schemes import SCHEMES, OverrideProps

HEADERS = ("key", "type", "default", "meaning", "values")


class Subject(NamedTuple):
    kind: str
    tuples: tuple[Any, ...]  # its own keys first
    about: str = ""
    weights: str = ""


def subjects() -> dict[str, Subject]:
    layers = {
        name: Subject(
            "layer",
            tuple(reversed(layer.props_types())),
            " ".join((layer.__doc__ or "").split("\n\n")[0].split()),
            layer.weights_help,
        )
        for name, layer in layer_types().items()
    }
    schemes = {name: Subject("scheme", tuples) for name, tuples in SCHEMES.items()}
    options = {"set": Subject("option", (OverrideProps,)), "preprocess": Subject("option", (PreprocessProps,))}
    return layers | schemes | options


def key_rows(*tuples: Any) -> list[list[str]]:
    """One row under `HEADERS` for each key; of two tuples with the same key, the first has it."""
    rows: dict[str, list[str]] = {}
    for field in (field for props in tuples for field in fields(props).values()):
        default = "required" if field.required else field.default_text
        rows.setdefault(field.key, [field.key, field.type_name, default, field.help, field.expects])
    return list(rows.values())


def subject_schema(subject: Subject) -> dict[str, Any]:
    return ({"description": subject.about} if subject.about else {}) | json_schema(*reversed(subject.tuples))


def props_text(name: str | None, as_json: bool) -> str:
    known = subjects()
    if name is None:
        kinds = {kind: [name for name in known if known[name].kind == kind] for kind in ("layer", "scheme", "option")}
        if as_json:
            return json.dumps({f"{kind}s": names for kind, names in kinds.items()}, indent=2)
        lists = (fill(f"{kind}s: {', '.join(names)}", 110, subsequent_indent="  ") for kind, names in kinds.items())
        return "\n".join([*lists, "", "nnexport props NAME lists the keys of one."])
    if (subject := known.get(name.strip().lower())) is None:
        raise UsageError(f"no layer type or scheme is called '{name}'", fix=suggest(name.lower(), known))
    if as_json:
        return json.dumps(subject_schema(subject), indent=2)
    rows = [[*row[:3], f"{row[3]} ({row[4]})"] for row in key_rows(*subject.tuples)]
    keys = table(HEADERS[:4], rows, left=4, widest=80)
    return "\n\n".join(filter(None, [subject.about, keys, subject.weights and f"weights: {subject.weights}"]))
