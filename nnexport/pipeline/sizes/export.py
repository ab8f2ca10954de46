"""Exports at one size through the usual stages, and carries the result over to the others."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from nnexport import flatbuffer
from nnexport.analysis.any_size import for_any_size
from nnexport.errors import DataError, Error, NotSupportedError, UsageError, listing, place, withhold_warnings
from nnexport.graph import Feed, Graph, Module, Target
from nnexport.lowering.forms import FormsByLayer, unrolled
from nnexport.passes.resizing import Outline, SizeBound, opened, resized
from nnexport.pipeline.checks.kernel_rules import verify_for_target
from nnexport.pipeline.checks.probes import make_probes
from nnexport.pipeline.data import open_data
from nnexport.pipeline.parts.export import Build, reusable, with_checks, with_options
from nnexport.pipeline.pixels import as_pixel_records
from nnexport.pipeline.request import Request
from nnexport.pipeline.sizes.trials import (
    KERNELS,
    Trial,
    fitted_feed,
    float_graph,
    own_errors,
    require_match,
    run_trial,
    shown,
    stacked_trial,
)
from nnexport.pipeline.sizes.wishes import OpenSizes, Size, read_wishes
from nnexport.pipeline.sources import Loaded, Source
from nnexport.report.facts import Check
from nnexport.runtime import Runner

if TYPE_CHECKING:
    from nnexport.pipeline.stages import Built

_BATCHES = (1, 2, 3)
_SPANS = ((0.05, 1), (-2, 2), (0, 2))  # unlike each other, so that records which change places show
_FIXED_INSTEAD = (
    "list the sizes that you need, as --batch 1,4,8 or --input-shape '96:96:3; 128:128:3': each becomes a signature, "
    "and they share their weights"
)


class _Unrolled(Source):
    """A runtime resizes neither a fused LSTM's state nor the body of a loop, so recurrent layers are unrolled."""

    def load(self, forms: FormsByLayer = unrolled) -> Loaded:
        loaded = super().load(_for_resizing(forms))
        _require_one_signature(loaded)
        return loaded

    def lower(self, loaded: Loaded, forms: FormsByLayer = unrolled) -> Graph:
        return super().lower(loaded, _for_resizing(forms))


def _for_resizing(forms: FormsByLayer) -> FormsByLayer:
    return lambda layer: forms(layer)._replace(is_resized=True)


def build_for_sizes(request: Request, build: Build) -> "Built":
    wishes = read_wishes(request.source.batch, request.source.input_shape)
    if isinstance(wishes, dict) and len(wishes) == 1:
        return build(_at(request, *wishes.values()))
    if request.target is not Target.LITERT:
        raise NotSupportedError(
            f"{request.target} plans its memory for one size, so it takes neither `any` nor a list of sizes",
            fix="give one size, and export a file for each that you need",
        )
    request = with_options(request, **{key: reusable(getattr(request.options, key)) for key in ("data", "eval_data")})
    if isinstance(wishes, dict):
        with for_any_size(bool(request.recipe) and len({str(size.input_shape) for size in wishes.values()}) > 1):
            return _build_signatures(request, wishes, build)
    request = request._replace(source=_Unrolled(*request.source))
    wishes = _with_batch_apart(request, wishes).fitted_to(_records(request))
    try:
        with for_any_size(bool(wishes.axes)):
            return _build_open(request, wishes, build)
    except SizeBound as error:
        cause = f"{request.source.name}: cannot have open sizes: {error.cause}"
        raise NotSupportedError(cause, error.fix or _FIXED_INSTEAD) from None


def _build_open(request: Request, wishes: OpenSizes, build: Build) -> "Built":
    """A batch of 1 gives the very weights of an ordinary export, but a pass may rely on that 1. Then 2 is tried."""
    usual = _at(request, wishes.at(wishes.batch, {}))
    reference = float_graph(usual)
    if reference.is_stateful:
        node = next(node for node in reference.nodes if node.op.keeps_state)
        raise SizeBound(f"layer {node} keeps a state of one size", fix="export a file for each size")
    feeds = _feeds(usual, reference)
    trials = [run_trial(reference, feeds), *_other_trials(request, wishes, reference, feeds)]
    try:
        return _open_from(usual, reference, trials, feeds, build)
    except SizeBound as error:
        if not wishes.has_open_batch:
            raise
        if not all(trial.outline.nodes for trial in trials):
            error.fix = "the source fixes its batch size, so save it with an open one; then, if need be, list sizes"
            raise
    paired = _at(request, wishes.at(_BATCHES[1], {}))
    reference = float_graph(paired)
    pairs = [fitted_feed(reference, [*feeds[at:], *feeds[:at]]) for at in range(len(feeds))]
    return _open_from(paired, reference, trials, pairs, build)


def _other_trials(request: Request, wishes: OpenSizes, reference: Graph, feeds: Sequence[Feed]) -> Iterator[Trial]:
    for batch in _BATCHES[1:] if wishes.has_open_batch else ():
        try:
            graph = float_graph(_at(request, wishes.at(batch, {})))
        except Error:  # the source states its batch size
            yield stacked_trial(reference, feeds, batch)
        else:
            yield run_trial(graph, feeds)
    refusals, tried = [], 0
    for steps in wishes.trial_steps():
        try:
            trial = run_trial(float_graph(_at(request, wishes.at(wishes.batch, steps))), feeds)
        except Error as error:  # many models take only some sizes
            refusals.append(error)
        else:
            tried += trial.outline.inputs != Outline.of(reference).inputs
            yield trial
    if refusals and tried < 2:  # any formula fits two sizes, so it takes a third to test one
        places = [where for where in refusals[0].places if where != request.source.name]
        raise SizeBound(": ".join(["at another size", *places, refusals[0].cause]))


def _open_from(request: Request, reference: Graph, trials: list[Trial], feeds: Sequence[Feed], build: Build) -> "Built":
    own = Outline.of(reference)
    # The float graph comes first: it is held to a far tighter bound, and a refusal then costs no quantizing.
    in_float = _checked_open(reference, own, trials, None)
    built = build(request)
    if built.failure:
        return built
    errors = own_errors(built.graph, reference, feeds) if request.recipe else None
    graph = _checked_open(built.graph, own, trials, errors)
    file = flatbuffer.write(graph)
    sizes = listing((shown(trial.outline.inputs) for trial in trials[1:]), len(trials))
    check = Check("resized", "passed", f"to {sizes}: {'near' if errors else 'matches'} the source at each size")
    facts = with_checks(built.facts, check)._replace(verification=verify_for_target(request, graph, file))
    return built._replace(graph=graph, file=file, facts=facts, reference=in_float if request.recipe else None)


def _checked_open(graph: Graph, own: Outline, trials: list[Trial], errors: Sequence[float] | None) -> Graph:
    result = opened([resized(graph, own, trial.outline) for trial in trials])
    file = flatbuffer.write(result)
    for kernels in KERNELS:
        try:
            results = Runner(file, kernels).run_resized([trial.feed for trial in trials])
        except (DataError, NotSupportedError) as error:
            raise SizeBound(error.cause) from None
        for trial, outputs in zip(trials, results):
            require_match(graph, own, trial, kernels, outputs, errors)
    return result


def _build_signatures(request: Request, sizes: Mapping[str, Size], build: Build) -> "Built":
    requests = {key: _at(request, size) for key, size in sizes.items()}
    with withhold_warnings():
        _require_one_signature(next(iter(requests.values())).source.load())
    fitting = [key for key, own in requests.items() if _fits_data(own)] or list(requests)[:1]
    if request.recipe:
        built, graphs = _quantized_once(requests, fitting, build)
    else:
        apart = {"data": None, "preprocess": None, "label_column": None, "golden": None, "dump": None}
        each = {key: build(own if key == fitting[0] else with_options(own, **apart)) for key, own in requests.items()}
        built, graphs = each[fitting[0]], {key: one.graph for key, one in each.items()}
    if built.failure:
        return built
    if built.graph.is_stateful:
        raise NotSupportedError(f"{request.source.name}: keeps a state of one size", "export a file for each size")
    for key, graph in graphs.items():
        graph.signature = graph.named_signature._replace(key=key)
    module = Module(graphs.values())
    file = flatbuffer.write(module)
    check = Check("signatures", "passed", f"{listing(graphs, len(graphs))}; the sizes below are those of the first")
    facts = with_checks(built.facts, check)._replace(verification=verify_for_target(request, module.main, file))
    reference = float_graph(next(iter(requests.values()))) if request.recipe else None
    return built._replace(graph=module.main, file=file, facts=facts, reference=reference)


def _quantized_once(
    requests: Mapping[str, Request], fitting: list[str], build: Build
) -> "tuple[Built, dict[str, Graph]]":
    """Quantizing each size by itself would round the weights differently, and so store them several times."""
    outlines = {key: Outline.of(float_graph(own)) for key, own in requests.items()}
    # The largest, since constants can be cut from it, and no pass has relied on a size of 1.
    key = max(fitting, key=lambda key: outlines[key].inputs)
    request, own = requests[key], outlines[key]
    built = build(request)
    if built.failure:
        return built, {}
    reference = float_graph(request)
    feeds = _feeds(request, reference)
    errors = own_errors(built.graph, reference, feeds)
    graphs = {}
    for name, other in requests.items():
        trial = run_trial(float_graph(other), feeds)
        try:
            for graph, allowed in ((reference, None), (built.graph, errors)):
                graphs[name] = resized(graph, own, trial.outline)
                require_match(graph, own, trial, "xnnpack", Runner(graphs[name]).run(trial.feed), allowed)
        except SizeBound as error:
            raise NotSupportedError(
                f"{request.source.name}: {name} cannot share quantized weights with {key}: {error}",
                fix="export a file for each size, or export in float",
            ) from None
    return built, graphs


def _with_batch_apart(request: Request, wishes: OpenSizes) -> OpenSizes:
    """`any:any:any:3` is `--batch any` with `any:any:3`. Only the model knows whether a shape includes the batch."""
    leading = {name: words[1:] for name, words in wishes.shapes.items() if words[0] == "any" and len(words) > 1}
    if leading and wishes.batch is None:
        apart = wishes._replace(has_open_batch=True, shapes={**wishes.shapes, **leading})
        with suppress(Error), withhold_warnings():
            ranks = {tensor.rank for tensor in _at(request, apart.at(None, {})).source.graph().inputs}
            if all(len(words) + 1 in ranks for words in leading.values()):
                return apart
    return wishes


def _feeds(request: Request, graph: Graph) -> list[Feed]:
    """A quantized file is only as good as its calibration, so it is tried on real records where there are any."""
    if request.recipe and _records(request) is not None:
        with withhold_warnings():
            source = request.source.graph() if request.takes_pixels else graph
            records = open_data(request.options._replace(golden=None), source, False, request.labels).any_records
        assert records
        if request.takes_pixels:
            records = as_pixel_records(records, graph)
        return list(records.sample(len(_SPANS) * records.batch).feeds())
    with place(request.source.name):
        return make_probes(graph, _SPANS)


def _fits_data(request: Request) -> bool:
    if _records(request) is None and request.options.golden is None:
        return True
    try:
        with withhold_warnings():
            open_data(request.options, request.source.graph(), request.source.layout != "source", request.labels)
    except DataError:
        return False
    return True


def _records(request: Request) -> Any:
    return request.options.eval_data if request.options.data is None else request.options.data


def _require_one_signature(loaded: Loaded) -> None:
    if isinstance(loaded, Module) and loaded.others:
        raise UsageError(f"the model has the signatures {listing(loaded.keys)}", fix="pick one with --signature")


def _at(request: Request, size: Size) -> Request:
    return request._replace(source=request.source._replace(batch=size.batch, input_shape=size.input_shape))
