"""Which checks the float file gets, and on what inputs. A quantized export makes them too, before it quantizes."""

from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from nnexport import limits
from nnexport.errors import DataError, FormatError, NotSupportedError, place
from nnexport.flatbuffer import Serialized
from nnexport.formats.oracle import Oracle
from nnexport.formats.qdq import pairs_as_fake_quant
from nnexport.formats.tflite import is_quantized
from nnexport.graph import Graph, Target
from nnexport.graph.memory import memory_profile
from nnexport.pipeline.checks.kernel_rules import verify_for_target
from nnexport.pipeline.checks.passes import Baseline, check_passes, run_baseline
from nnexport.pipeline.checks.probes import CAUTIOUS_INTEGERS, make_probes
from nnexport.pipeline.checks.reading import ask_oracle, check_reading
from nnexport.pipeline.data import Data
from nnexport.pipeline.recurrence import allowed_forms
from nnexport.pipeline.request import Request
from nnexport.pipeline.targeting import default_kernels, legalize_float
from nnexport.report.facts import Check, Verification
from nnexport.runtime import Runner
from nnexport.runtime.interpreters import Operators
from nnexport.verification import Verdict

if TYPE_CHECKING:
    from nnexport.datasets import Golden

# Runs on real records that the passes are checked with. A wrong rewrite shows on nearly any input, so more runs would
# mostly add time.
_CHECKED_RUNS = 4


class Checked(NamedTuple):
    file: Serialized
    checks: tuple[Check, ...]
    verification: Verification | None  # if the file ships
    on_xnnpack: Operators | None  # if it was run there


def record_baseline(request: Request, graph: Graph, data: Data) -> Baseline | None:
    """Run the graph before any pass changes it, on real records if there are any. None with --no-check."""
    if not request.options.check:
        return None
    with place(request.source.name):
        limits.CHECKED_BYTES.check(max(memory_profile(graph), default=0), "use a smaller --batch, or --no-check")
    records = data.any_records
    feeds = list(records.sample(_CHECKED_RUNS * records.batch).feeds()) if records else None
    with place(request.source.name):
        try:
            runnable, kernels = _runnable(graph), _baseline_kernels(request, graph)
            return (
                run_baseline(runnable, feeds, "real input", kernels)
                if feeds
                else _run_on_probes(graph, runnable, kernels)
            )
        except (DataError, FormatError, NotSupportedError) as error:
            error.fix = f"{error.fix}; or give real records with --data, or export it unchecked with --no-check"
            raise


def _baseline_kernels(request: Request, graph: Graph) -> str:
    """Integer kernels round differently from each other, so a quantized source runs on those that its copy will."""
    if not is_quantized(graph):
        return "xnnpack"
    kernels = request.options.runtime or default_kernels(graph, request.target)
    return default_kernels(graph, Target.MICRO) if kernels == "micro" else kernels  # it is not yet legalized for Micro


def _run_on_probes(graph: Graph, runnable: Graph, kernels: str) -> Baseline:
    try:
        return run_baseline(runnable, make_probes(graph), "random input", kernels)
    except DataError:
        for integers in CAUTIOUS_INTEGERS:
            with suppress(DataError):
                return run_baseline(runnable, make_probes(graph, integers=integers), "random input", kernels)
        raise


def check_float_file(
    request: Request,
    graph: Graph,
    file: Serialized,
    baseline: Baseline | None,
    oracle: Oracle | None,
    golden: "Golden | None",
    kernels: str,
) -> Checked:
    """Compare `file` with the baseline, the source framework and the golden outputs. If it ships, verify it too."""
    ships = request.recipe is None
    checks = [] if baseline else [Check("passes", "skipped", "the float file was not run (--no-check)")]
    # Asked first, so that its copy of the weights is gone before the runner makes one.
    expected = ask_oracle(oracle, baseline) if oracle and baseline else None
    runner = Runner(file, kernels if ships else "xnnpack") if baseline or golden else None
    verification = verify_for_target(request, graph, file, _verdict_for_target(request, runner)) if ships else None
    if runner and baseline:
        original = cache(lambda: _read_again(request))
        with place(request.source.name):
            runner.reset()
            results = [runner.run(feed) for feed in baseline.feeds]
            checks.append(check_passes(baseline, runner, results, original))
            if isinstance(expected, Check):
                checks.append(expected)
            elif oracle and expected:
                checks.append(check_reading(oracle, expected, results, runner.graph, original))
    if runner and golden:
        from nnexport.pipeline.checks.golden import check_golden

        with place(request.options.golden_path or "golden"):
            checks.append(check_golden(golden, runner))
    on_xnnpack = runner.operators() if runner and runner.kernels == "xnnpack" else None
    return Checked(file, tuple(checks), verification, on_xnnpack)


def _verdict_for_target(request: Request, runner: Runner | None) -> Verdict | None:
    """A runner has verified its bytes by LiteRT's rules. Where those are the target's, that saves doing it again.

    An unchecked op may have had leeway there, which an export does not get.
    """
    if runner is None or runner.verdict.unchecked:
        return None
    by_litert_rules = request.target is Target.LITERT and not (
        request.options.max_op_versions or request.options.oldest_runtime
    )
    return runner.verdict if runner.kernels != "micro" and by_litert_rules else None


def _read_again(request: Request) -> Graph:
    graph = request.source.graph(allowed_forms(request))
    pairs_as_fake_quant(graph)
    return _runnable(graph)


def _runnable(graph: Graph) -> Graph:
    """The graph as it is, except that any float op that LiteRT has no kernel for is rewritten, in a copy."""
    if not is_quantized(graph):
        legalize_float(graph := graph.copy(), Target.LITERT)
    return graph
