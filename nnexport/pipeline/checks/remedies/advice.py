"""Tries proposals, those that cost the device least first, and words the first that works."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from nnexport.errors import counted, listing
from nnexport.evaluation import Comparison, LayerError, Part
from nnexport.evaluation.kinds import table
from nnexport.graph import DType, Graph
from nnexport.pipeline.checks.gate import Assessment, Finding
from nnexport.pipeline.checks.remedies.causes import UnevenSide, uneven_sides
from nnexport.pipeline.checks.remedies.proposals import Proposal, float_sides, setting_dtype, undoings, widening
from nnexport.pipeline.checks.remedies.trials import Outcome, Trials
from nnexport.quantization import Hazard
from nnexport.report import words

# A few close calls can fall the other way by luck. So a remedy for changed decisions must also halve the noise.
_DECISION_RULES = ("agreement", "class", "accuracy", "recall")
_LEAST_GAIN_DB = 3.0
_LABELS = {"class": "worst class", "spread": "error", "neighbours": "nearest neighbours"}  # of a rule's own figure
_LAYER_COUNTS = (1, 3)  # how many of the worst layers are widened together; each count is one more trial
_RANKING_COST = 3  # ranking the layers takes about as long as this many trials, as measured on MobileNetV3


class Advice(NamedTuple):
    cause: str  # each is a clause of a message, or empty if it is not known
    remedies: list[str]  # the same arguments for each finding, with the figures that answer it


def advise(
    trials: Trials,
    reference: Graph,
    quantized: Graph,
    found: Assessment,
    hazards: Sequence[Hazard],
    ranked: Sequence[LayerError],
    rank: Callable[[], Sequence[LayerError]],
) -> Advice:
    """For a file with findings. A remedy works if the gate finds nothing at all in the file that it gives.

    `ranked` has the layers, the worst first, if the export needed them anyway. Otherwise `rank` may be asked for them.
    """

    def first_working(proposals: Iterable[Proposal | None]) -> Outcome | None:
        outcomes = map(trials.run, filter(None, proposals))
        return next((outcome for outcome in outcomes if outcome and _cures(outcome.assessment, found)), None)

    scheme = trials.scheme
    uneven = list(uneven_sides(reference, quantized, scheme, trials.split.calibration))
    outcome = first_working(_same_types(trials, uneven, hazards))
    if not outcome:
        # What a wider scheme cannot cure, a few such layers cannot either. So it is tried first, as the fallback.
        outcome = first_working(_wider_schemes(trials, uneven))
        has_time = trials.has_time_for(1 if ranked else 1 + _RANKING_COST)
        if scheme.needs_data and has_time and not (outcome and _floats(outcome.proposal)):
            dtype = DType.INT16 if outcome and outcome.proposal.name == "int16" else DType.FLOAT32
            outcome = first_working(_wider_layers(reference, ranked or rank(), dtype)) or outcome
    return Advice(_cause(uneven, outcome, found), [_remedy(trials, outcome, found, each) for each in found.findings])


def _cause(uneven: Sequence[UnevenSide], outcome: Outcome | None, found: Assessment) -> str:
    """A float side that worked proves the cause. A remedy that left the sides' types alone rules it out."""
    proven = [side for side in uneven if outcome and side.side in _floats(outcome.proposal)]
    is_open = outcome is None or outcome.proposal.name is not None
    # Scores are often uneven with no harm done, so an output is suspected only if the gate found its values lost.
    has_lost_values = any(finding.part and finding.part.kind == "values" for finding in found.findings)
    suspects = ("input", "output") if has_lost_values else ("input",)
    causes = proven or [side for side in uneven if is_open and side.is_lost and side.side in suspects]
    texts = ", and ".join(side.text for side in causes)
    return f"{'the' if proven else 'a likely'} cause is {texts}" if causes else ""


def _remedy(trials: Trials, outcome: Outcome | None, found: Assessment, finding: Finding) -> str:
    if outcome:
        return f"{outcome.proposal.words(trials.scheme)} (measured: {_figures_for(outcome.assessment, found, finding)})"
    which = "that could be tried in a few seconds" if trials.ran_out_of_time else "that was tried"
    is_only_missed = all(each.severity == "miss" for each in found.findings)
    step = "loosen the bound" if is_only_missed else "check that the data and --preprocess match training"
    return f"no remedy {which} worked, so {step}"


def advise_on_hazard(trials: Trials, hazard: Hazard, found: Assessment) -> str:
    """For a file that has passed the gate in spite of the hazard. Empty if widening its layers does not remove it."""
    outcome = trials.run(_against(hazard))
    if not outcome or outcome.assessment.findings or any(other.layers == hazard.layers for other in outcome.hazards):
        return ""
    worst = _worst_part(found)
    figures = f"{_figures(_part_named(outcome.assessment.comparison, worst.name))}; now {_figures(worst)}"
    return f"if that matters, {outcome.proposal.words(trials.scheme)} (measured: {figures})"


def _same_types(trials: Trials, uneven: Sequence[UnevenSide], hazards: Sequence[Hazard]) -> Iterator[Proposal]:
    """What leaves nearly all ops in the scheme's type. A side whose values are lost outright goes first."""
    sides = [float_sides([side.side]) for side in uneven]
    sides += [float_sides([side.side for side in uneven])] if len(uneven) > 1 else []
    undone = undoings(trials.scheme, trials.request.options.overrides)
    singly = [*sides, *undone] if any(side.is_lost for side in uneven) else [*undone, *sides]
    yield from singly
    if hazards:
        yield reduce(or_, map(_against, hazards))
    if len(together := [*sides[-1:], *_quick(undone)]) > 1:
        yield reduce(or_, together)


def _wider_schemes(trials: Trials, uneven: Sequence[UnevenSide]) -> Iterator[Proposal]:
    scheme = trials.scheme
    if scheme.needs_data and scheme.name != "int16":
        wider = reduce(or_, _quick(undoings(scheme, trials.request.options.overrides)), Proposal("int16"))
        yield wider
        if uneven:
            yield wider | float_sides([side.side for side in uneven])
    if scheme.name != "float16":
        yield Proposal("float16")


def _wider_layers(reference: Graph, layers: Sequence[LayerError], dtype: DType) -> list[Proposal | None]:
    narrow = [layer for layer in layers if layer.precision not in (str(dtype), "float32")]
    return [widening(reference, narrow[:count], dtype) for count in _LAYER_COUNTS if count < len(narrow)]


def _quick(undone: Sequence[Proposal]) -> list[Proposal]:
    return [proposal for proposal in undone if "effort" not in proposal.keys]


def _against(hazard: Hazard) -> Proposal:
    keys = {"output": str(hazard.dtype)} if hazard.is_at_output else {}
    return Proposal(keys=keys) | setting_dtype(hazard.layers, hazard.dtype)


def _floats(proposal: Proposal) -> list[str]:
    """The sides that the proposal makes float."""
    return [side for side in ("input", "output") if "float32" in (proposal.keys.get(side), proposal.keys.get("io"))]


def _cures(trial: Assessment, found: Assessment) -> bool:
    gains = (
        _part_in(trial, finding).sqnr_db - finding.part.sqnr_db
        for finding in found.findings
        if finding.part and finding.part.scores and finding.rule in _DECISION_RULES
    )
    return all(finding.rule == "untested" for finding in trial.findings) and all(
        gain >= _LEAST_GAIN_DB for gain in gains
    )


def _look_of(trial: Assessment, finding: Finding) -> Comparison:
    """On the records that showed the fault. A scheme that fits nothing has one look, which covers all of them."""
    return trial.second_look if finding.is_from_second_look and trial.second_look else trial.comparison


def _part_in(trial: Assessment, finding: Finding) -> Part:
    assert finding.part
    return _part_named(_look_of(trial, finding), finding.part.name)


def _part_named(look: Comparison, name: str) -> Part:
    return next(part for part in look.parts if part.name == name)


def _figures_for(trial: Assessment, found: Assessment, finding: Finding) -> str:
    """What the trial makes of the very figure that was found wrong."""
    if finding.rule == "max_mae":
        return f"MAE {words.number(trial.comparison.mae)}"
    if not finding.part:
        return _figures(_part_named(trial.comparison, _worst_part(found).name))
    records = _look_of(trial, finding).records
    others = "" if records == _look_of(found, finding).records else f", on {counted(records, 'record')}"
    return _figures(_part_in(trial, finding), finding.rule) + others


def _worst_part(found: Assessment) -> Part:
    faulty = (finding.part for finding in found.findings if finding.part)
    return next(faulty, None) or min(found.comparison.parts, key=lambda part: part.sqnr_db)


def _figures(part: Part, rule: str = "") -> str:
    """Those that tell most about a part of its kind, and the one that the rule is about."""
    figures = table.figures(part)
    if rule == "spread" and part.scores:  # which were then judged as a regression
        figures += table.figures(part._replace(kind="values"))
    labels = (*(each.label for each in figures[: 2 if part.kind == "values" else 1]), "accuracy", _LABELS.get(rule))
    texts = [f"{label} {text}" for label, text in figures if label in labels]
    return listing(texts + ([] if part.kind in ("values", "indices") else [f"SQNR {words.decibels(part.sqnr_db)}"]))
