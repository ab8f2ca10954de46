"""The facts for a terminal. An export's summary fits one screen, whatever the model."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from shutil import get_terminal_size
from textwrap import wrap
from typing import TYPE_CHECKING
from unicodedata import combining, east_asian_width

from nnexport.errors import counted, listing
from nnexport.report import words
from nnexport.report.facts import Facts, FileFacts
from nnexport.report.metadata import metadata_lines
from nnexport.report.speed import speed_lines

if TYPE_CHECKING:
    from nnexport.evaluation import Comparison, LayerError

Line = tuple[str, str]  # a label and its text

_WIDTHS = (60, 120)  # of the narrowest and the widest summary
_INDENT = 12
_SHOWN = 3  # inputs, outputs and notes in a summary
_SHOWN_KINDS = 10
_SHOWN_LAYERS = 5
_LONGEST_NAME = 48


def as_text(facts: Facts) -> str:
    blocks = {"export": _export, "verify": _verify, "evaluate": _evaluate, "inspect": _inspect}[facts.command](facts)
    return "\n\n".join(filter(None, blocks))


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], left: int, widest: int | None = None) -> str:
    """The first `left` columns are words, and the rest are figures. The last one wraps at `widest`.

    Laid out here because importing a table library takes a tenth of a whole command's time.
    """
    lines = [list(headers)]
    for row in rows:
        *cells, last = map(words.printable, row)
        first, *further = (widest and wrap(last, widest)) or [last]
        lines += [[*cells, first], *([*[""] * len(cells), part] for part in further)]
    widths = [max(map(_columns, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])

    def padded(column: int, cell: str) -> str:
        gap = " " * (widths[column] - _columns(cell))
        return cell + gap if column < left else gap + cell

    return "\n".join("  ".join(starmap(padded, enumerate(line))).rstrip() for line in lines) if len(lines) > 2 else ""


def _columns(text: str) -> int:
    """On a terminal, East Asian letters take two, and combining accents none."""
    if text.isascii():
        return len(text)
    return sum(1 + (east_asian_width(letter) in "WF") for letter in text if not combining(letter))


def _export(facts: Facts) -> Iterator[str]:
    made = f"{facts.scheme} for {facts.target}" if facts.scheme else "layers and weights"
    lines = [("wrote", listing(facts.written) or "no file"), ("from", f"{facts.source}, as {made.removeprefix('as ')}")]
    if facts.file:
        lines += _file_lines(facts.file, _SHOWN, _SHOWN_KINDS)
    lines += speed_lines(facts)
    if facts.verification:
        lines.append(("verified", words.verified(facts.verification, facts.target)))
        lines += _cut([("", words.finding(found)) for found in facts.verification.unchecked], _SHOWN)
    for check in facts.checks:
        prefix = f"{check.status.upper()}: " if check.status in ("failed", "forced", "inconclusive") else ""
        lines.append((check.name, prefix + check.detail))
    if facts.accuracy:
        lines += _cut(list(_accuracy_lines(facts.accuracy)), _SHOWN)
    if search := facts.search:
        aim = "" if search.target_error is None else f" for a target error of {search.target_error:.3g}"
        lines.append(("search", counted(len(search.trials), "trial") + aim))
    yield _labelled(lines + _cut([("note", note) for note in facts.notes], _SHOWN + 1))
    worst = facts.layer_errors[:_SHOWN_LAYERS]
    yield _layer_errors([row._replace(layer=words.name(row.layer, _LONGEST_NAME)) for row in worst])


def _verify(facts: Facts) -> Iterator[str]:
    assert facts.verification
    kinds = (("fault", facts.verification.faults), ("unchecked", facts.verification.unchecked))
    lines = [f"{kind}: {words.finding(found)}" for kind, findings in kinds for found in findings]
    expected = f", as {facts.scheme}" if facts.scheme else ""
    lines.append(f"{facts.source}: {words.verified(facts.verification, facts.target)}{expected}")
    yield "\n".join(map(words.printable, lines))


def _evaluate(facts: Facts) -> Iterator[str]:
    assert facts.accuracy
    basis = f"{counted(facts.accuracy.records, 'record')} ({facts.accuracy.kernels}); ranges are 95% intervals"
    lines = [("reference", str(facts.reference)), ("candidate", str(facts.source)), ("measured", basis)]
    yield _labelled(lines + [("wrote", path) for path in facts.written])
    names = [words.printable(part.name) for part in facts.accuracy.parts]
    yield table(["output", *names], words.metric_rows(facts.accuracy), left=1)
    yield _layer_errors(facts.layer_errors)


def _inspect(facts: Facts) -> Iterator[str]:
    assert facts.file
    rows = [(layer.name, layer.type, layer.shapes, layer.parameters, layer.macs) for layer in facts.layers] or [
        (words.name(op.label), f"{op.code} v{op.version} {op.dtype}", op.shapes, op.parameters, op.macs)
        for op in facts.file.ops
    ]
    cells = [[name, kind, words.shapes(shapes), f"{held:,}", f"{macs:,}"] for name, kind, shapes, held, macs in rows]
    cells.append(["total", "", "", f"{sum(row[3] for row in rows):,}", f"{sum(row[4] for row in rows):,}"])
    yield table(["layer" if facts.layers else "op", "type", "output", "parameters", "MACs"], cells, left=3)
    yield _labelled([("note", note) for note in facts.notes] + _file_lines(facts.file, None, None))


def _file_lines(file: FileFacts, most_ports: int | None, most_kinds: int | None) -> list[Line]:
    kinds = (f"{kind.uses} {kind.code} v{kind.version}" for kind in file.operators)
    memory = f"{words.size(file.peak_bytes)} of activations at most" + (
        f", at '{words.name(file.peak_op, _LONGEST_NAME)}'" if file.peak_op else ""
    )
    if file.arena:
        memory += f"; Micro arena {file.arena.bytes:,} bytes ({'measured' if file.arena.measured else 'estimated'})"
        memory += f", and {file.arena.cmsis_nn_bytes:,} more with CMSIS-NN"
    cost = f"{words.amount(file.parameters)} parameters, {words.amount(file.macs)} multiply-accumulates"
    return [
        ("size", f"{file.bytes:,} bytes; {cost}"),
        ("ops", f"{sum(kind.uses for kind in file.operators):,}: {listing(kinds, most_kinds or len(file.operators))}"),
        ("needs", f"TensorFlow Lite {file.oldest_runtime} or later"),
        ("memory", memory),
        *_cut([("input", words.port(port)) for port in file.inputs], most_ports),
        *_cut([("output", words.port(port)) for port in file.outputs], most_ports),
        *_cut([("" if at else "metadata", line) for at, line in enumerate(metadata_lines(file.metadata))], most_ports),
    ]


def _accuracy_lines(comparison: "Comparison") -> Iterator[Line]:
    """Among many parts, each gets only its most telling figure and its SQNR, so that it fits one line."""
    for output in comparison.outputs:
        for part in output.parts:
            figures = [
                f"{label} {text}"
                for place, (label, text) in enumerate(words.part_figures(output, part).items())
                if len(comparison.parts) < _SHOWN or place == 0 or label == "SQNR"
            ]
            yield "", f"{part.name}: {words.kind(part)}; {', '.join(figures)}"


def _layer_errors(errors: "Sequence[LayerError]") -> str:
    rows = (
        [
            words.name(row.layer),
            " ".join(dict.fromkeys(row.ops)),
            row.precision,
            "" if row.effect_sqnr_db is None else words.decibels(row.effect_sqnr_db),
            words.decibels(row.own_sqnr_db),
            words.decibels(row.accumulated_sqnr_db),
        ]
        for row in errors
    )
    heads = ["layer, worst first", "ops", "type", "on output", "own SQNR", "accumulated"]
    return table(heads, rows, left=3) if errors else ""


def _cut(lines: list[Line], most: int | None) -> list[Line]:
    if most is None or len(lines) <= most:
        return lines
    return [*lines[: most - 1], ("", f"and {len(lines) - most + 1} more, which --json lists")]


def _labelled(lines: Iterable[Line]) -> str:
    least, most = _WIDTHS
    width = min(max(get_terminal_size((most, 0)).columns, least), most) - _INDENT
    return "\n".join(
        f"{'' if index else label:<{_INDENT}}{part}"
        for label, text in lines
        for index, part in enumerate(wrap(words.printable(text), width, break_long_words=False, break_on_hyphens=False))
    )
