"""An export from top to bottom. Stages that only a quantized export runs import what they need themselves."""

from functools import partial
from pathlib import Path
from time import process_time
from typing import TYPE_CHECKING, NamedTuple

from nnexport import flatbuffer, ops, passes
from nnexport.analysis.learnt import fake_quants
from nnexport.errors import CheckError, UsageError, place
from nnexport.flatbuffer import Serialized
from nnexport.formats.oracle import Oracle
from nnexport.formats.qdq import pairs_as_fake_quant
from nnexport.formats.tflite import is_quantized
from nnexport.graph import Graph, Module, Target
from nnexport.passes.optimizing.layout import describe_transposes
from nnexport.pipeline.checks.float_file import Checked, check_float_file, record_baseline
from nnexport.pipeline.checks.kernel_rules import verify_for_target
from nnexport.pipeline.data import Data, Split, check_against_model, open_data, split_data
from nnexport.pipeline.metadata.describing import describe_for_apps
from nnexport.pipeline.metadata.labels import stated_labels
from nnexport.pipeline.metadata.mediapipe import mediapipe_notes
from nnexport.pipeline.options import require_data, require_float_runs_on
from nnexport.pipeline.outputs import Dump, Files, prepare_outputs, write_failure, write_outputs
from nnexport.pipeline.recurrence import allowed_forms
from nnexport.pipeline.request import Request
from nnexport.pipeline.sizes.wishes import asks_for_sizes
from nnexport.pipeline.speed import measure_speed
from nnexport.pipeline.targeting import default_kernels, narrow_for_micro, prepare_float, suggest_arena
from nnexport.report.describe import describe
from nnexport.report.facts import Facts, FileFacts, Method, Search, Trial
from nnexport.runtime import Runner

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from nnexport.datasets import Dataset
    from nnexport.evaluation import Hints, Metric
    from nnexport.solvers.solution import Solution


class Lowered(NamedTuple):
    """The source model as a graph of ops."""

    graph: Graph  # of the main signature
    module: Module
    files: list[Path]  # that it was read from
    is_quantized: bool
    channels_moved: bool  # to the last axis, by --layout
    notes: tuple[str, ...]  # on how its inputs and outputs changed
    oracle: Oracle | None


class Built(NamedTuple):
    """A file, the graph that it holds, and what has been found out about it."""

    graph: Graph
    file: Serialized
    facts: Facts
    failure: CheckError | None = None  # why the file must not be written
    records: "Dataset | None" = None  # that fit its inputs
    reference: Graph | None = None  # the float model, if `graph` is its quantized form
    float_file: Checked | None = None  # which is `file` unless a later stage has made another


def run_export(request: Request, layers: Files) -> Built:
    """Read, optimize, check, quantize, judge and write. Whatever fails raises, and no model is written.

    `layers` are the files of any INI output, which are written with the rest.
    """
    if asks_for_sizes(request.source.batch, request.source.input_shape):
        from nnexport.pipeline.sizes.export import build_for_sizes

        built = build_for_sizes(request, build_file)
    else:
        built = build_file(request)
    facts = built.facts._replace(file=describe_file(request, built), speed=measure_speed(request, built))
    if built.failure:
        raise write_failure(request, facts, built.failure)
    if request.target is Target.LITERT and (request.recipe or not is_quantized(built.graph)):  # else -q is no remedy
        facts = facts._replace(notes=(*mediapipe_notes(built.graph), *facts.notes))
    return built._replace(facts=write_outputs(request, built.graph, built.file, facts, layers, built.records))


def build_file(request: Request) -> Built:
    model = read_model(request)
    labels = stated_labels(request, model.module)
    if model.module.others or any(isinstance(node.op, ops.Opaque) for node in model.graph.nodes):
        from nnexport.pipeline.parts.export import build_in_parts

        if whole := build_in_parts(request, model.module, model.files, build_file):
            return whole
    data = open_data(request.options, model.graph, model.channels_moved, labels)
    if not request.is_part:
        model.graph.description = describe_for_apps(request, model.graph, data)
    dump = prepare_outputs(request, [*model.files, *data.files])
    dump("lowered", model.graph)

    baseline = record_baseline(request, model.graph, data)
    if request.recipe:  # a float file does not depend on the data
        check_against_model(data, model.graph)
    if model.is_quantized:  # it is carried over as it is, but for what the device's kernels lack
        passes.legalize_integers(model.graph, request.target, request.options.oldest_runtime)
    else:
        optimize(request, model.graph, dump)
    kernels = choose_kernels(request, model.graph, data)
    file = serialize(request, model.graph)
    checked = check_float_file(request, model.graph, file, baseline, model.oracle, data.golden, kernels)

    scheme = str(request.recipe.scheme) if request.recipe else "as in the source" if model.is_quantized else "float32"
    notes = model.notes + (describe_transposes(model.graph) if request.source.is_tflite else ())
    facts = Facts("export", source=request.source.name, target=str(request.target), scheme=scheme, notes=notes)
    facts = facts._replace(checks=checked.checks, verification=checked.verification)
    built = Built(model.graph, file, facts._replace(class_names=labels or data.class_names), float_file=checked)
    if request.recipe:
        try:
            if request.takes_pixels:
                from nnexport.pipeline.checks.pixels import switch_to_pixels

                graph, data, baseline = switch_to_pixels(request, built.graph, data)
                built = built._replace(graph=graph)
            built = quantize_and_judge(request, built, data, kernels, dump)
        except CheckError as error:  # no quantized file came about, so the report can only say why
            raise write_failure(request, built.facts, error) from None
        if baseline and not data.any_records:
            from nnexport.pipeline.checks.unmeasured import warn_of_collapse

            warn_of_collapse(baseline, Runner(built.file, kernels))

    return built._replace(records=data.any_records)


def quantize_and_judge(request: Request, reference: Built, data: Data, kernels: str, dump: Dump) -> Built:
    """From the checked float model to a verified quantized file, with the accuracy gate's judgement of it."""
    from nnexport.evaluation import open_executor
    from nnexport.pipeline.checks.accuracy import Quantized, judge_accuracy, prepare_gate
    from nnexport.pipeline.checks.remedies import Rebuilder

    assert request.recipe
    options = request.options
    split = split_data(data, request.recipe.scheme)
    hints = prepare_gate(request, reference.graph, split)
    with open_executor(options.jobs, options.scheduler) as opened:
        executor = options.executor or opened
        started = process_time()
        build = partial(quantize, graph=reference.graph, hints=hints, kernels=kernels, executor=executor)
        solution = build(request, split)
        dump("quantized", solution.graph)
        file = serialize(request, solution.graph)
        verification = verify_for_target(request, solution.graph, file)
        quantized = Quantized(file, solution.hazards, Rebuilder(build, data, process_time() - started))
        judged = judge_accuracy(request, reference.graph, quantized, split, hints, data.golden, kernels, executor)

    trials = tuple(Trial(str(step), float(error), float(cost), size) for step, error, cost, size in solution.trials)
    facts = reference.facts._replace(
        verification=verification,
        checks=reference.facts.checks + judged.checks,
        accuracy=judged.comparison,
        layer_errors=judged.layer_errors,
        methods=tuple(Method(*method) for method in solution.methods),
        search=Search(solution.target_error, trials) if trials else None,
        notes=reference.facts.notes + tuple(solution.notes),
    )
    return Built(solution.graph, file, facts, judged.failure, reference=reference.graph)


def read_model(request: Request) -> Lowered:
    """The layers are not returned, so that weights which a pass replaces can be freed."""
    source, forms = request.source, allowed_forms(request)
    loaded = source.load(forms)
    graph = source.lower(loaded, forms)
    if request.recipe:
        pairs_as_fake_quant(graph)
    quantized = is_quantized(graph)
    if request.recipe and quantized:
        raise UsageError(f"{source.name}: is already quantized", fix="quantize the float model that it came from")
    if request.recipe and not fake_quants(graph):
        require_data(request.options, request.recipe.scheme)
    if not request.recipe and not quantized:
        require_float_runs_on(request.target)
    if request.target is Target.MICRO:
        with place(source.name):
            narrow_for_micro(graph)
    files, moved = source.files(loaded), source.moves_channels(loaded)
    module = loaded if isinstance(loaded, Module) else Module([graph])
    return Lowered(graph, module, files, quantized, moved, source.notes(loaded), source.oracle(loaded))


def optimize(request: Request, graph: Graph, dump: Dump) -> None:
    """Rewrite `graph` in place. The quantizer legalizes for the target itself, so its input need only run on LiteRT."""
    with place(request.source.name):
        if request.recipe:
            prepare_float(graph, after_pass=dump)
        else:
            prepare_float(graph, request.target, request.options.max_op_versions, dump, request.options.oldest_runtime)
    dump("legalized", graph)


def choose_kernels(request: Request, graph: Graph, data: Data) -> str:
    """The kernels that run the final file. Finding the default loads an interpreter, so only if something will run."""
    will_run = request.options.check or data.golden or data.any_records
    return request.options.runtime or (default_kernels(graph, request.target) if will_run else "xnnpack")


def serialize(request: Request, graph: Graph) -> Serialized:
    with place(request.source.name):
        return flatbuffer.write(graph)


def quantize(
    request: Request, split: Split, graph: Graph, hints: "Hints", kernels: str, executor: "Executor | None"
) -> "Solution":
    """A new, quantized graph in its running order. `graph` is left as it is, since the result is judged against it."""
    from nnexport import solvers

    assert request.recipe
    options = request.options
    observer = options.observer
    if observer is None and options.dump is not None and request.recipe.scheme.name == "mixed":
        observer = solvers.Dumper(options.dump)
    metric, notes = _as_error(request, graph, split)
    solution = solvers.find_solution(
        graph,
        request.recipe,
        split.calibration,
        split.held_out,
        kernels=kernels,
        executor=executor,
        observer=observer,
        metric=metric,
        hints=hints,
        source=request.source.name,
    )
    passes.schedule(solution.graph)
    return solution._replace(notes=(*notes, *solution.notes))


def _as_error(request: Request, graph: Graph, split: Split) -> "tuple[Metric | None, list[str]]":
    """The user's metric in the form that a solver minimizes, and a note if that turns it round."""
    from nnexport.evaluation.direction import Negated, is_higher_better
    from nnexport.runtime import Runner

    metric, is_score = request.options.metric, request.options.higher_is_better
    if metric is None or not callable(metric) or split.calibration is None:
        return metric, []
    if is_higher_better(metric, Runner(graph), split.calibration) if is_score is None else is_score:
        return Negated(metric), ["higher is better for the metric, so the search's errors are its negatives"]
    return metric, []


def describe_file(request: Request, built: Built) -> FileFacts:
    for_micro = request.target is Target.MICRO or request.writes_c
    facts = describe(built.graph, built.file.size, suggest_arena(built.graph, built.file) if for_micro else None)
    return facts._replace(oldest_runtime=str(built.file.oldest_runtime))  # which counts every signature
