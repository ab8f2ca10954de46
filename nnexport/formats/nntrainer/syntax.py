"""INI text in NNTrainer's dialect, to sections and back."""

import configparser
import re
from collections.abc import Iterator, Mapping
from itertools import chain

from nnexport.errors import FormatError, warn

Sections = dict[str, dict[str, str]]

_HEAD = re.compile(r"\[([^\]]*)\]\s*(?:[#;].*)?")
_COMMENT_OR_KEY = re.compile(r"[#;].*|[^\[=][^=]*=[^\0]*")
_VALUE = re.compile(r"""(["'])(.*?)\1\s*(?:[#;].*)?|([^#;]*).*""")


def parse_sections(text: str) -> Sections:
    """Names and keys in lower case. A repeated section continues the first, unless it starts another layer."""
    lines = list(_logical_lines(text))
    heads = {str(number): match[1] for number, line in enumerate(lines, 1) if (match := _HEAD.fullmatch(line))}
    parser = configparser.RawConfigParser(delimiters="=", strict=False)
    parser.read_file(_numbered(lines, heads))
    if stray := parser.options("0"):
        warn(f"the key '{stray[0]}' stands before the first section, where it has no effect")
    sections: Sections = {}
    for number, name in heads.items():
        keys = {key: _unquoted(value) for key, value in parser.items(number)}
        name = "".join(name.lower().split())
        earlier = sections.setdefault(name, {})
        if name not in ("model", "optimizer") and all({"type", "backbone"} & set(part) for part in (earlier, keys)):
            raise FormatError(f"line {number}: two layers are called '{name}'", fix="rename one of them")
        earlier.update(keys)
    return sections


def _logical_lines(text: str) -> Iterator[str]:
    """Without indentation, and joined at a final backslash; blank lines keep the count."""
    pending: list[str] = []
    for line in [*text.split("\n"), ""]:
        pending.append(line.strip().removesuffix("\\"))
        if not line.rstrip().endswith("\\"):
            yield from ["".join(pending).strip()] + [""] * (len(pending) - 1)
            pending = []


def _numbered(lines: list[str], heads: Mapping[str, str]) -> Iterator[str]:
    """Sections go by their line numbers, since the parser would merge repeats unseen."""
    for number, line in enumerate(chain(["[0]"], lines)):
        if str(number) in heads:
            line = f"[{number}]"
        elif number and line and not _COMMENT_OR_KEY.fullmatch(line):
            raise FormatError(
                f"line {number}: cannot read {line[:40]!r}", fix="write [section], key = value or a # comment"
            )
        yield line


def _unquoted(value: str) -> str:
    match = _VALUE.match(value)
    assert match is not None
    return match[2] if match[1] else match[3].strip()


def format_sections(sections: Mapping[str, Mapping[str, str]]) -> str:
    blocks = [
        "".join([f"[{name}]\n", *(f"{key} = {_quoted(value)}\n" for key, value in keys.items())])
        for name, keys in sections.items()
    ]
    return "\n".join(blocks)


def _quoted(value: str) -> str:
    quote = "'" if '"' in value else '"'
    return f"{quote}{value}{quote}" if re.search(r"""[#;]|^["'\s]|[\s\\]$""", value) else value
