"""The facts for a terminal. An export's summary fits one screen, whatever the model."""

from collections.abc import Iterable, Iterator, Sequence
from textwrap import wrap
from typing import TYPE_CHECKING

from nnexport.errors import listing
from nnexport.report import words
from nnexport.report.facts import Facts, FileFacts, Verification

if TYPE_CHECKING:
    from nnexport.evaluation import Comparison, LayerError, OutputComparison

Line = tuple[str, str]  # a label and its text

_WIDTH = 108
_INDENT = 12
_SHOWN = 3  # inputs, outputs and notes in a summary
_SHOWN_KINDS = 10
_SHOWN_LAYERS = 5


def as_text(facts: Facts) -> str:
    blocks = {"export": _export, "verify": _verify, "evaluate": _evaluate, "inspect": _inspect}[facts.command](facts)
    return "\n\n".join(filter(None, blocks))


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], left: int, widest: int | None = None) -> str:
    """The first `left` columns are words, and the rest are figures. The last one wraps at `widest`."""
    from tabulate import tabulate

    cells = [[words.printable(cell) for cell in row] for row in rows]
    alignment = ["left" if column < left else "right" for column in range(len(headers))]
    widths = [None] * (len(headers) - 1) + [widest] if widest else None
    return tabulate(cells, headers, disable_numparse=True, colalign=alignment, maxcolwidths=widths) if cells else ""


def _export(facts: Facts) -> Iterator[str]:
    made = f"{facts.scheme} for {facts.target}" if facts.scheme else "layers and weights"
    lines = [("wrote", listing(facts.written) or "no file"), ("from", f"{facts.source}, as {made}")]
    if facts.file:
        lines += _file_lines(facts.file, _SHOWN, _SHOWN_KINDS)
    if facts.verification:
        lines.append(("verified", verified(facts.verification, facts.target)))
    for check in facts.checks:
        prefix = f"{check.status.upper()}: " if check.status in ("forced", "inconclusive") else ""
        lines.append((check.name, prefix + check.detail))
    if facts.accuracy:
        lines += _cut([("", _output_line(output)) for output in facts.accuracy.outputs], _SHOWN)
    if search := facts.search:
        aim = "" if search.target_error is None else f" for a target error of {search.target_error:.3g}"
        lines.append(("search", words.counted(len(search.trials), "trial") + aim))
    yield _labelled(lines + _cut([("note", note) for note in facts.notes], _SHOWN + 1))
    yield _layer_errors(facts.layer_errors[:_SHOWN_LAYERS])


def _verify(facts: Facts) -> Iterator[str]:
    assert facts.verification
    kinds = (("fault", facts.verification.faults), ("unchecked", facts.verification.unchecked))
    lines = [
        f"{kind}: '{found.op}' ({found.code}): {found.message}" if found.code else f"{kind}: {found.message}"
        for kind, findings in kinds
        for found in findings
    ]
    expected = f", as {facts.scheme}" if facts.scheme else ""
    lines.append(f"{facts.source}: {verified(facts.verification, facts.target)}{expected}")
    yield "\n".join(map(words.printable, lines))


def _evaluate(facts: Facts) -> Iterator[str]:
    assert facts.accuracy
    basis = f"{words.counted(facts.accuracy.records, 'record')} ({facts.accuracy.kernels}); ranges are 95% intervals"
    lines = [("reference", str(facts.reference)), ("candidate", str(facts.source)), ("measured", basis)]
    yield _labelled(lines + [("wrote", path) for path in facts.written])
    names = [words.printable(output.name) for output in facts.accuracy.outputs]
    yield table(["output", *names], metric_rows(facts.accuracy), left=1)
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


def verified(verification: Verification, target: str | None) -> str:
    ops, unchecked = words.counted(verification.ops, "op"), len(verification.unchecked)
    faults = words.counted(len(verification.faults), "fault") if verification.faults else "no fault"
    return f"{faults} in {ops} for {target}" + (f", but {unchecked} could not be checked" if unchecked else "")


def metric_rows(comparison: "Comparison") -> list[list[str]]:
    """A row for each metric that some output has: its name, then its value for each output."""
    outputs = comparison.outputs
    rows = [
        [label, *(words.number(getattr(output, label.lower())) for output in outputs)]
        for label in ("MAE", "MSE", "MAPE", "MPEIR")
    ]
    rows.append(["SQNR", *(words.decibels(output.sqnr_db) for output in outputs)])
    rows.append(["cosine", *("not finite" if o.cosine is None else f"{o.cosine:.6f}" for o in outputs)])
    for label, key in (
        ("top-1 agreement", "top1"),
        ("top-5 agreement", "top5"),
        ("reference accuracy", "reference_accuracy"),
        ("candidate accuracy", "candidate_accuracy"),
    ):
        if any(shares := [getattr(output, key) for output in outputs]):
            rows.append([label, *(words.share(part) if part else "" for part in shares)])
    return rows


def _file_lines(file: FileFacts, most_ports: int | None, most_kinds: int | None) -> list[Line]:
    kinds = (f"{kind.uses} {kind.code} v{kind.version}" for kind in file.operators)
    memory = f"{words.size(file.peak_bytes)} of activations at most" + (
        f", at '{words.name(file.peak_op)}'" if file.peak_op else ""
    )
    if file.arena:
        memory += f"; Micro arena {file.arena.bytes:,} bytes ({'measured' if file.arena.measured else 'estimated'})"
    cost = f"{words.amount(file.parameters)} parameters, {words.amount(file.macs)} multiply-accumulates"
    return [
        ("size", f"{file.bytes:,} bytes; {cost}"),
        ("ops", f"{len(file.ops):,}: {listing(kinds, most_kinds or len(file.operators))}"),
        ("memory", memory),
        *_cut([("input", words.port(port)) for port in file.inputs], most_ports),
        *_cut([("output", words.port(port)) for port in file.outputs], most_ports),
    ]


def _output_line(output: "OutputComparison") -> str:
    text = f"{output.name}: MAE {words.number(output.mae)}, SQNR {words.decibels(output.sqnr_db)}"
    if output.class_scores and output.top1:
        text += f", top-1 agreement {words.share(output.top1)}"
    if output.reference_accuracy and output.candidate_accuracy:
        text += f", top-1 {output.candidate_accuracy.value:.1%} (float {output.reference_accuracy.value:.1%})"
    return text


def _layer_errors(errors: "Sequence[LayerError]") -> str:
    rows = (
        [
            words.name(row.layer),
            " ".join(dict.fromkeys(row.ops)),
            row.precision,
            words.decibels(row.own_sqnr_db),
            words.decibels(row.accumulated_sqnr_db),
        ]
        for row in errors
    )
    return table(["layer, worst first", "ops", "type", "own SQNR", "accumulated"], rows, left=3) if errors else ""


def _cut(lines: list[Line], most: int | None) -> list[Line]:
    if most is None or len(lines) <= most:
        return lines
    return [*lines[: most - 1], ("", f"and {len(lines) - most + 1} more, which --json lists")]


def _labelled(lines: Iterable[Line]) -> str:
    return "\n".join(
        f"{'' if index else label:<{_INDENT}}{part}"
        for label, text in lines
        for index, part in enumerate(
            wrap(words.printable(text), _WIDTH, break_long_words=False, break_on_hyphens=False)
        )
    )
