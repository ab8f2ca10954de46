"""Runs the float file against the graph as it was before the passes. That proves the passes and the writer, no more."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nnexport import ops
from nnexport.analysis.joins import final_joins, part_numbers
from nnexport.analysis.learnt import fake_quants
from nnexport.analysis.subgraphs import exposing
from nnexport.errors import AccuracyError, DataError, NotSupportedError, counted, warn
from nnexport.graph import Array, DType, Feed, Graph
from nnexport.pipeline.checks.probes import make_probes, nudge
from nnexport.report.facts import Check
from nnexport.runtime import Runner

# The difference allowed, as a share of an output's largest value. Rounding moves an output by about 1e-6 of that, and a
# wrong rewrite by 1e-2 or more, so this lies between false alarms and misses.
_TOLERANCE = 2e-4
_DENORMAL_SLACK = 1e-30  # some kernels flush numbers near the denormals to zero, and others keep them
# A model that amplifies rounding may differ by this many times the noise measured on it. The noise is the largest of a
# few samples, so a lower margin would raise false alarms; a higher one would hide small faults.
_NOISE_MARGIN = 10
_STEP_MARGIN = 3  # likewise for the steps of learnt ranges. Two runs may each be off by that noise, opposite ways.
_NOISE_SAMPLES = 4  # each costs a run for each feed
_SIGNAL_MARGIN = 4  # an output must move by this many tolerances between feeds for a match to prove anything
_MOST_PARTS = 32  # of one output. More are steps or single values, whose own size says little about their rounding.
_SMALL_VALUES = (-0.1, 0.1)  # input that leaves even a confident classifier undecided, so that its outputs move


class Baseline(NamedTuple):
    """What the graph computed before the passes, so that the graph itself can be let go."""

    feeds: list[Feed]
    outputs: list[list[Array]]
    origin: str  # what the report calls one feed, such as "real input"


def run_baseline(graph: Graph, feeds: Sequence[Feed], origin: str, kernels: str) -> Baseline:
    """Run `feeds`, and one more of small values if they leave some output unmoved, as a saturated softmax is."""
    runner = Runner(graph, kernels)
    baseline = Baseline(list(feeds), [runner.run(feed) for feed in feeds], origin)
    if not _informative(baseline, _tolerances(baseline)).any(axis=0).all():
        with suppress(DataError):  # a model with indices or a narrow domain may reject made-up values
            (small,) = make_probes(graph, [_SMALL_VALUES])
            return Baseline([*feeds, small], [*baseline.outputs, runner.run(small)], "input")
    return baseline


class Match(NamedTuple):
    """How a file's results compare with a baseline."""

    fault: tuple[int, float, float] | None  # an output that is wrong: its index, its difference, and what is allowed
    unproved: list[int]  # the outputs on which agreement proves nothing
    largest: float  # of the differences that do prove something

    @property
    def nearness(self) -> str:
        return f"within {self.largest:.1e} of" if self.largest else "equal to"


def compare(
    baseline: Baseline,
    results: list[list[Array]],
    written: Graph,
    original: Callable[[], Graph],
    tolerance: float,
    slack: float = 0,
) -> Match:
    """An output may differ by `tolerance` of its largest value, by `slack`, and as far as rounding moves the graph
    that `original` makes. Where the file's graph, `written`, joins an output from parts, each has its own largest
    value: a detector's boxes would otherwise hide any fault in its scores."""
    parts = _parts(written, [*baseline.outputs, *results])
    owners = [output for output, _ in parts]

    def parted(runs: list[list[Array]]) -> list[list[Array]]:
        return [[run[output] if mask is None else run[output][mask] for output, mask in parts] for run in runs]

    baseline, results = baseline._replace(outputs=parted(baseline.outputs)), parted(results)
    differences = np.array([list(map(_difference, *pair)) for pair in zip(baseline.outputs, results)])
    allowed = _tolerances(baseline, tolerance) + slack
    if (differences > allowed).any():
        graph = original()
        if fake_quants(graph):
            allowed += _STEP_MARGIN * _step_noise(baseline.feeds, graph)[owners]
        else:
            allowed += _NOISE_MARGIN * _rounding_noise(baseline.feeds, graph)[:, owners]
    faults = [
        (owners[at[1]], float(differences[at]), float(allowed[at])) for at in zip(*np.nonzero(differences > allowed))
    ]
    informative = _informative(baseline, allowed)
    unproved = sorted(set(owners) - {owners[part] for part in np.flatnonzero(informative.any(axis=0))})
    return Match(next(iter(faults), None), unproved, float(differences[informative].max(initial=0)))


def check_passes(
    baseline: Baseline, runner: Runner, results: list[list[Array]], original: Callable[[], Graph]
) -> Check:
    """Raises `AccuracyError` for a difference that rounding cannot explain.

    `results` are the runner's on the baseline's feeds. `original` remakes the baseline's graph.
    """
    match, names = compare(baseline, results, runner.graph, original, _TOLERANCE), runner.graph.output_names
    if match.fault:
        output, difference, allowed = match.fault
        raise AccuracyError(
            f"output '{names[output]}' of the file differs by {difference:.3g} from the graph before the passes, "
            f"where rounding explains {allowed:.3g}",
            fix="nnexport or the kernels are at fault: try another --runtime, and report it with --dump's files",
        )
    inputs = counted(len(results), baseline.origin)
    if match.unproved:
        detail = f"output '{names[match.unproved[0]]}' is constant, not finite or swamped by rounding on {inputs}"
        warn(f"the check of the passes is inconclusive: {detail}; try other records, with --data or --golden")
        return Check("passes", "inconclusive", detail)
    detail = f"float file {match.nearness} the graph before the passes, on {inputs} ({runner.kernels})"
    return Check("passes", "passed", detail, match.largest)


def _parts(graph: Graph, runs: list[list[Array]]) -> list[tuple[int, Array | None]]:
    """What is judged by itself: an output's index, and a mask of one part of it, or None for the whole."""
    parts: list[tuple[int, Array | None]] = []
    has_joins = bool(final_joins(graph))
    for index, output in enumerate(graph.outputs):
        masks: list[Array | None] = [None]
        if has_joins and all(run[index].shape == output.shape for run in runs):
            numbers = part_numbers(graph, output)
            if 1 < len(distinct := np.unique(numbers)) <= _MOST_PARTS:
                masks = [numbers == number for number in distinct]
        parts += [(index, mask) for mask in masks]
    return parts


def _tolerances(baseline: Baseline, tolerance: float = _TOLERANCE) -> Array:
    """The difference allowed for each feed (rows) and output (columns)."""
    return np.array([[tolerance * _magnitude(y) + _DENORMAL_SLACK for y in outputs] for outputs in baseline.outputs])


def _informative(baseline: Baseline, allowed: Array) -> Array:
    """For each feed and output, whether a match proves anything. An output that never moves would match by luck."""
    return np.asarray(_SIGNAL_MARGIN * allowed < _responses(baseline))


def _difference(expected: Array, found: Array) -> float:
    """The largest difference where `expected` is finite; infinite if `found` is not finite there."""
    if expected.shape != found.shape:
        return np.inf
    finite = np.isfinite(expected)
    gaps = np.abs(expected[finite].astype(np.float64) - found[finite])
    return float(np.where(np.isnan(gaps), np.inf, gaps).max(initial=0))


def _magnitude(output: Array) -> float:
    return float(np.abs(output[np.isfinite(output)].astype(np.float64)).max(initial=0))


def _responses(baseline: Baseline) -> Array:
    """How far each output of each feed is from that of some other feed; for a lone feed, from zero."""
    if len(baseline.outputs) == 1:
        return np.array([[_magnitude(output) for output in baseline.outputs[0]]])

    def distance(one: Array, other: Array) -> float:
        return _difference(one, np.where(np.isfinite(other), other, 0))

    return np.array(
        [np.max([list(map(distance, own, other)) for other in baseline.outputs], axis=0) for own in baseline.outputs]
    )


def _step_noise(feeds: Sequence[Feed], graph: Graph) -> Array:
    """How far the rounding of its FAKE_QUANT ops moves the graph's outputs, at most, on any feed.

    Float rounding can tip a value into the next step, and that tips others, until two correct runs differ by as much.
    """
    finer = graph.copy()
    for node in fake_quants(finer):
        assert isinstance(node.op, ops.FakeQuant)
        node.op = ops.FakeQuant(min=node.op.bounds[0], max=node.op.bounds[1], num_bits=16)
    coarse, fine = Runner(graph), Runner(finer)
    noise = [list(map(_difference, fine.run(feed), coarse.run(feed))) for feed in feeds]
    steps = {node.output: node.op.scale for node in graph.nodes if isinstance(node.op, ops.FakeQuant)}
    return np.asarray(np.max([*noise, [steps.get(tensor, 0) / 2 for tensor in graph.outputs]], axis=0))


def _rounding_noise(feeds: Sequence[Feed], graph: Graph) -> Array:
    """How far the original graph's own outputs move under other kernels and under nudged inputs.

    Deep networks with random weights amplify rounding without bound, so no fixed tolerance suits every model.
    """
    usual = other = Runner(graph)
    with suppress(NotSupportedError):  # some custom ops exist only in XNNPACK
        other = Runner(graph, "builtin")
    usual_outputs = [usual.run(feed) for feed in feeds]
    nudged = [[nudge(feed, seed) for feed in feeds] for seed in range(_NOISE_SAMPLES)]
    noise = np.zeros((len(feeds), len(graph.outputs)))
    for runner, own_feeds in [(other, feeds), *((usual, moved) for moved in nudged)]:
        runner.reset()
        for row, feed, expected in zip(noise, own_feeds, usual_outputs):
            np.maximum(row, list(map(_difference, expected, runner.run(feed))), out=row)
    # Kernels disagree on what a clamp makes of NaN, so a feed outside an op's domain says nothing about the
    # outputs that depend on that op.
    traced = exposing(graph, (t for node in graph.nodes for t in node.outputs if t.dtype is DType.FLOAT32))
    if traced.outputs:
        tracer = Runner(traced, other.kernels)
        for row, feed in zip(noise, feeds):
            tainted = {tensor for tensor, values in zip(traced.outputs, tracer.run(feed)) if np.isnan(values).any()}
            for node in graph.nodes:
                if not tainted.isdisjoint(node.inputs):
                    tainted.update(node.outputs)
            row[[tensor in tainted for tensor in graph.outputs]] = np.inf
    return noise
