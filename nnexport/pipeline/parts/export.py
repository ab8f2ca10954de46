"""Decides what the parts of a model are, exports each, and says what could not be quantized or checked."""

from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnexport import flatbuffer, ops
from nnexport.errors import DataError, NotSupportedError, UsageError, counted, listing, place, warn
from nnexport.evaluation.kinds.finding import read_tasks
from nnexport.graph import Graph, Module, Node, Target
from nnexport.pipeline.checks.kernel_rules import verify_for_target
from nnexport.pipeline.data import Data, open_data
from nnexport.pipeline.metadata.describing import describe_for_apps
from nnexport.pipeline.metadata.inputs import for_pixels
from nnexport.pipeline.outputs import prepare_outputs
from nnexport.pipeline.parts import custom_ops, signatures
from nnexport.pipeline.parts.micro_ops import Bridge
from nnexport.pipeline.request import Request
from nnexport.pipeline.sources import Source
from nnexport.report.facts import Check, Facts

if TYPE_CHECKING:
    from nnexport.pipeline.stages import Built

Build = Callable[[Request], "Built"]  # the usual stages, up to a judged file that is not written


def build_in_parts(request: Request, module: Module, files: Sequence[Path], build: Build) -> "Built | None":
    """The whole file, with the main signature's graph and the findings on it. None if the model needs no parting."""
    graph = module.main
    if not (module.others or (request.recipe and custom_ops.final_nodes(graph)) or custom_ops.unrunnable_nodes(graph)):
        return None
    if module.others and request.target is not Target.LITERT:
        raise NotSupportedError(
            f"{request.source.name}: has the signatures {listing(module.keys)}, but Micro can call only one",
            fix="pick it with --signature",
        )
    request = with_options(request, **{key: reusable(getattr(request.options, key)) for key in ("data", "eval_data")})
    prepare_outputs(with_options(request, dump=None), files)
    groups = [[graph] for graph in (module.main, *module.others)]
    if request.recipe:
        with place(request.source.name):
            signatures.require_own_variables(module)
        groups = signatures.same_input_groups(module)
    fitting = _fitting(request, groups, files)

    results: list[Built] = []
    graphs: dict[Graph, Graph] = {}
    notes = []
    for group in sorted(groups, key=lambda group: group not in fitting):
        keys = listing(f"'{graph.named_signature.key}'" for graph in group)
        own = request if group is groups[0] else with_options(request, golden=None)
        own = _without_others_overrides(_as_secondary(own) if results else own, group, module)
        if group not in fitting:
            own = _without_data(own, keys)
        with place(f"{request.source.name}, signature {keys}" if module.others else request.source.name):
            results.append(built := _build_group(own, group, build))
        if built.failure:
            return built
        graphs.update(zip(group, signatures.separated(built.graph, group)))
        if len(results) > 1:
            checks = (
                check._replace(name="signature", detail=f"{keys}: {check.detail}") for check in built.facts.checks
            )
            results[0] = results[0]._replace(facts=with_checks(results[0].facts, *checks))
        if len(group) > 1:
            notes.append(f"the signatures {keys} take the same inputs, so they were quantized and judged together")

    for source, graph in graphs.items():
        own = request if source is module.main else with_options(request, sample_rate=None)
        own = own if any(source in group for group in fitting) else with_options(own, preprocess=None)
        graph.description = describe_for_apps(own, source, Data(results[0].records if source in fitting[0] else None))
        if own.takes_pixels:
            graph.description = for_pixels(graph.description, source, graph, own.options.preprocess)
    whole = Module(graphs[graph] for graph in module.graphs)
    file = flatbuffer.write(whole)
    if module.others:
        notes.insert(0, f"the file has the signatures {listing(module.keys)}; the figures are for the main one")
    facts = results[0].facts._replace(
        source=request.source.name,
        verification=verify_for_target(request, whole.main, file),
        notes=(*notes, *results[0].facts.notes),
    )
    return results[0]._replace(graph=whole.main, file=file, facts=facts)


def _build_group(request: Request, group: list[Graph], build: Build) -> "Built":
    graph = signatures.merged(group)
    unrunnable = custom_ops.unrunnable_nodes(graph)
    custom = list(dict.fromkeys([*unrunnable, *(custom_ops.final_nodes(graph) if request.recipe else ())]))
    golden: tuple[Check, ...] = ()
    if request.options.golden is not None and (custom or len(group) > 1):  # it fits only the signature as it is
        if unrunnable:
            raise UsageError(f"--golden cannot be checked, as LiteRT lacks {unrunnable[0].op.code}", fix="remove it")
        in_float = build(_on(with_options(request._replace(recipe=None, target=Target.LITERT), dump=None), group[0]))
        golden = tuple(check for check in in_float.facts.checks if check.name == "golden")
        request = with_options(request, golden=None)
    built = _build_around(request, graph, custom, bool(unrunnable), build) if custom else build(_on(request, graph))
    return built._replace(facts=with_checks(built.facts, *golden))


def _build_around(request: Request, graph: Graph, custom: list[Node], is_unrunnable: bool, build: Build) -> "Built":
    from nnexport.pipeline.stages import Built

    calibrates = bool(request.recipe and request.recipe.scheme.needs_data)
    bridge = Bridge.across(graph, custom) if calibrates and request.options.data is not None else None
    detached = bridge.detached if bridge else custom_ops.detach(graph, custom, calibrates or not is_unrunnable)
    reads_input = any(tensor in graph.inputs for node in detached.aside for tensor in node.inputs)
    if request.takes_pixels and (reads_input or detached.fed):
        raise NotSupportedError("input=pixels works only if the custom ops come last", fix="use input=float32")
    codes, later = listing(dict.fromkeys(node.op.code for node in custom)), len(detached.aside) - len(custom)
    kind = "custom op" if any(isinstance(node.op, ops.Opaque) and node.op.custom for node in custom) else "op"
    what = f"the {kind} {codes}" + (f" and {counted(later, 'op')} that cannot run without it" if later else "")
    if bridge:
        data = open_data(request.options, graph, channels_moved=False)
        records, held_out = (given and bridge.records(given) for given in (data.records, data.eval_records))
        request = with_options(request, data=records, eval_data=held_out, preprocess=None, label_column=None)
    elif detached.fed and any(map(request.options.is_set, ("data", "eval_data"))):
        warn(f"the data is not used, since {codes} cannot be run on it")
        request = with_options(request, data=None, eval_data=None, preprocess=None)
    if detached.rest.outputs:
        inner = [name for name in detached.rest.output_names if name not in graph.output_names]
        if request.recipe:  # what the op reads is no score, whatever it looks like
            stated = read_tasks(request.options.task, detached.rest.output_names)
            request = with_options(request, task=dict.fromkeys(inner, "values") | stated)
        built = build(_on(request, detached.rest))
        graph = detached.rejoined(built.graph)
    elif request.recipe:
        raise NotSupportedError(f"nothing can be quantized apart from {what}", fix="export it in float")
    else:
        built = Built(graph, flatbuffer.write(graph), Facts("export", target=str(request.target), scheme="float32"))
    if bridge:
        warn(f"{codes} stays as it is; what follows it is calibrated and judged on the float model's values there")
    elif request.recipe:
        weighted = [node.label for node in detached.aside if isinstance(node.op, ops.WeightedOp)]
        cause = f". So does {listing(weighted)} after it, which only float16 and dynamic can shrink" if weighted else ""
        has_data = any(map(request.options.is_set, ("data", "eval_data")))
        judged = f"accuracy is judged on what {codes} reads, and the op" if has_data else codes
        warn(f"{judged} stays in float32{cause}")
    unchecked = Check("custom ops", "skipped", f"copied as in the source, and not checked: {what}")
    return built._replace(graph=graph, facts=with_checks(built.facts, unchecked))


def _fitting(request: Request, groups: list[list[Graph]], files: Sequence[Path]) -> list[list[Graph]]:
    """The groups whose inputs the data fits. It has to fit one."""
    fitting, errors = [], []
    for group in groups:
        try:
            data = open_data(with_options(request, golden=None).options, group[0], channels_moved=False)
        except DataError as error:
            errors.append(error)
        else:
            prepare_outputs(with_options(request, dump=None), [*files, *data.files])
            fitting.append(group)
    if not fitting:
        raise errors[0]
    return fitting


def _without_data(request: Request, keys: str) -> Request:
    request = with_options(request, data=None, eval_data=None, preprocess=None)
    if not (request.recipe and request.recipe.scheme.needs_data):
        return request
    warn(
        f"the data does not fit the inputs of signature {keys}, so that stays in float32, with its own copy of any "
        "shared weights; leave it out with --signature, or export it by itself with data that fits"
    )
    return request._replace(recipe=None)


def _as_secondary(request: Request) -> Request:
    """Options that name outputs or ops, or that write files, are for the part that comes first."""
    recipe = request.recipe and request.recipe._replace(config=type(request.recipe.config)(request.recipe.scheme))
    return with_options(request._replace(recipe=recipe), dump=None, task=(), observer=None)


def _without_others_overrides(request: Request, group: list[Graph], module: Module) -> Request:
    """One that names no layer of any signature is kept, and so refused."""
    if request.recipe is None:
        return request

    def applies(pattern: str, graphs: list[Graph]) -> bool:
        layers = (layer for graph in graphs for node in graph.nodes for layer in (*node.layers, *graph.input_names))
        return any(layer == pattern or fnmatchcase(layer.lower(), pattern.lower()) for layer in layers)

    own = request.recipe.own_overrides
    kept = tuple(one for one in own if applies(one.pattern, group) or not applies(one.pattern, module.graphs))
    return request._replace(recipe=request.recipe._replace(own_overrides=kept))


def _on(request: Request, graph: Graph) -> Request:
    return request._replace(source=Source(graph), is_part=True)


def with_options(request: Request, **options: Any) -> Request:
    return request._replace(options=request.options._replace(**options))


def with_checks(facts: Facts, *checks: Check) -> Facts:
    """The accuracy check stays last, since its figures are listed under it."""
    return facts._replace(checks=tuple(sorted((*facts.checks, *checks), key=lambda check: check.name == "accuracy")))


def reusable(records: Any) -> Any:
    """Each part opens the data again, which an iterator would not bear."""
    return list(records) if isinstance(records, Iterator) else records
