"""Puts the quantized file through the accuracy gate, and turns what that finds into warnings or a refusal."""

from collections.abc import Sequence
from functools import partial
from time import process_time
from typing import TYPE_CHECKING, NamedTuple

from nnexport.datasets import Golden
from nnexport.errors import AccuracyError, BudgetError, CheckError, UsageError, counted, listing, place, warn
from nnexport.evaluation import Comparison, Evaluator, Hints, LayerError
from nnexport.evaluation.kinds.finding import read_tasks
from nnexport.flatbuffer import Serialized
from nnexport.graph import Graph
from nnexport.pipeline.checks.gate import Assessment, Finding, Gate
from nnexport.pipeline.checks.golden import measure_golden
from nnexport.pipeline.checks.remedies import Advice, Rebuilder, Trials, advise, advise_on_hazard
from nnexport.pipeline.data import Split
from nnexport.pipeline.request import Request
from nnexport.quantization import Hazard
from nnexport.report import words
from nnexport.report.facts import Check
from nnexport.runtime import Runner

if TYPE_CHECKING:
    from concurrent.futures import Executor

# An error names the worst layers: those with at least a quarter of the very worst one's noise power (6 dB), and no
# more than fit one line.
_BLAMED_WITHIN_DB = 6.0
_MOST_BLAMED = 3


class Judgement(NamedTuple):
    """What the gate found, for the report."""

    checks: tuple[Check, ...]
    comparison: Comparison | None = None
    layer_errors: tuple[LayerError, ...] = ()
    failure: CheckError | None = None  # why the file must not be written


class Quantized(NamedTuple):
    """The file to judge, and what it takes to try a remedy for it."""

    file: Serialized
    hazards: tuple[Hazard, ...]
    rebuilder: Rebuilder


def prepare_gate(request: Request, reference: Graph, split: Split) -> Hints:
    """Refuse, before the work of quantizing, what the gate could not honour. Returns what finds the outputs' kinds."""
    assert request.recipe
    read_tasks(request.options.task, reference.output_names)
    labelled = [records for records in split if records and records.has_labels]
    max_drop = request.recipe.scheme.gate.max_drop
    if max_drop == 1:
        raise UsageError("max_drop=1 allows the loss of all accuracy", fix="for one point, write max_drop=0.01")
    if max_drop is not None and split.held_out not in labelled:
        raise UsageError("max_drop needs labels on the held-out records", fix="add them, or use min_agreement")
    return Hints(request.options.task, next(iter(labelled), split.calibration or split.held_out))


def judge_accuracy(
    request: Request,
    reference: Graph,
    quantized: Quantized,
    split: Split,
    hints: Hints,
    golden: Golden | None,
    kernels: str,
    executor: "Executor | None",
) -> Judgement:
    """The judgement holds a failure if the file has collapsed or misses a bound, unless --force is given."""
    assert request.recipe
    scheme, options, file = request.recipe.scheme, request.options, quantized.file
    if scheme.search.max_bytes is not None and file.size > scheme.search.max_bytes:
        raise BudgetError(f"the file has {file.size:,} bytes, above max_bytes", fix="allow that many")
    checks = (measure_golden(golden, Runner(file, kernels)),) if golden else ()
    if split.held_out is None:
        return Judgement((*checks, Check("accuracy", "skipped", "not measured, since there is no data; give --data")))

    gate = Gate(Evaluator(reference, split.held_out, executor=executor, hints=hints), split.calibration, scheme.gate)
    candidate, started = Runner(file, kernels), process_time()
    with place(request.source.name):
        assessment = gate.assess(candidate)
    comparison, findings = assessment.comparison, assessment.findings
    gate_seconds = process_time() - started
    if scheme.gate.max_drop is not None and not any(part.accuracy for part in comparison.parts):
        raise UsageError(
            "max_drop needs class labels that fit an output",
            fix="give class numbers from 0, name the output of classes with --task, or use max_mae for a regression",
        )
    rank = partial(gate.evaluator.per_layer, candidate)
    shown = tuple(rank()) if assessment.is_refused or options.per_layer or options.report else ()
    trials, hazards = Trials(request, quantized.rebuilder, split, gate, kernels, gate_seconds), quantized.hazards
    is_curable = any(finding.rule != "untested" for finding in findings)
    advice = advise(trials, reference, candidate.graph, assessment, hazards, shown, rank) if is_curable else None
    if not (advice and assessment.is_refused):
        _warn_of_doubts(trials, assessment, hazards, advice)
        return Judgement((*checks, Check("accuracy", "passed", _basis(comparison))), comparison, shown)

    for hazard in hazards:
        warn(hazard.text)
    faults = _faults(findings)
    verdict = "has collapsed" if findings[0].severity == "collapse" else "misses its gate"
    cause = _clauses(f"the {scheme.name} model {verdict}: {faults}", _blame(shown), advice.cause)
    detail = f"{faults}, on {_basis(comparison)}"
    if options.force:
        warn(f"{cause}; it is kept only because of --force; {advice.remedies[0]}")
        return Judgement((*checks, Check("accuracy", "forced", detail)), comparison, shown)
    failure = AccuracyError(cause, fix=f"{advice.remedies[0]}, or write it anyway with --force")
    failure.places.append(request.source.name)
    return Judgement((*checks, Check("accuracy", "failed", detail)), comparison, shown, failure)


def _faults(findings: Sequence[Finding]) -> str:
    """The first two. A part that has both is named once."""
    texts = [str(finding) for finding in findings]
    if len(findings) > 1 and (part := findings[0].part) and part is findings[1].part:
        texts[1] = "and " + texts[1].removeprefix(f"output '{part.name}' ")
    return listing(texts, most=2)


def _basis(comparison: Comparison) -> str:
    return f"{counted(comparison.records, 'record')} against float ({comparison.kernels})"


def _warn_of_doubts(trials: Trials, found: Assessment, hazards: Sequence[Hazard], advice: Advice | None) -> None:
    """`advice` is None if the gate found nothing that another file could cure. Then each hazard gets its own."""
    for hazard in hazards:
        warn(_clauses(hazard.text, "" if advice else advise_on_hazard(trials, hazard, found)))
    for at, finding in enumerate(found.findings):
        assert finding.part
        if finding.rule == "untested" or advice is None:
            warn(f"{finding}; give records on which it says yes, or use --task values")
        else:
            is_guess = finding.part.basis == "data" and finding.part.kind != "values"
            if_wrong = f"if '{finding.part.kind}' is a wrong guess, correct it with --task" if is_guess else ""
            warn(_clauses(str(finding), advice.cause, advice.remedies[at], if_wrong))


def _blame(layers: Sequence[LayerError]) -> str:
    """Names the layers whose errors do most to the outputs."""
    effects = [(layer.layer, layer.effect_sqnr_db) for layer in layers if layer.effect_sqnr_db is not None]
    named = [
        f"'{words.name(name)}' ({words.decibels(ratio)})"
        for name, ratio in effects[:_MOST_BLAMED]
        if ratio <= effects[0][1] + _BLAMED_WITHIN_DB
    ]
    return f"most error arises in {listing(named)}" if named else ""


def _clauses(*clauses: str) -> str:
    return "; ".join(filter(None, clauses))
