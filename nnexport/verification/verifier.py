"""Reads a file back and holds each op against its description."""

import mmap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from nnexport import flatbuffer, ops
from nnexport.errors import LimitError, UsageError, listing, suggest, warn
from nnexport.files import PathLike, reading, writing
from nnexport.graph import Graph, Module, Op, Target
from nnexport.ops.releases import Release
from nnexport.verification.devices import Device
from nnexport.verification.leeway import caveat
from nnexport.verification.nodes import judge
from nnexport.verification.tensors import Inspector
from nnexport.verification.verdict import Finding, Severity, Verdict

if TYPE_CHECKING:
    from nnexport.schemes import Scheme

MAPPED_ABOVE = 32 * 2**20


def verify(
    model: flatbuffer.Data | flatbuffer.Serialized | PathLike,
    expect: "str | Scheme | None" = None,
    target: str | Target = "litert",
    max_op_versions: Mapping[str, int] | None = None,
    oldest_runtime: Release | None = None,
    with_cmsis_nn: bool = True,
    is_strict: bool = False,
) -> Verdict:
    """Every fault of a TFLite file. Only bytes that do not parse raise `FormatError`.

    `expect` is a quantization scheme that the file must follow, and `max_op_versions` caps versions by operator name.
    Without `with_cmsis_nn`, the target `micro` means only its reference kernels. `is_strict` is for what nnexport
    has written itself, which gets none of the `leeway` of other producers' files.
    """
    scheme, target, caps = _scheme(expect), Target.parse(target), _caps(max_op_versions or {})
    device = Device(oldest_runtime, with_cmsis_nn and target is Target.MICRO)
    if isinstance(model, flatbuffer.Serialized):
        model = model.to_bytes() if model.size <= MAPPED_ABOVE else _spooled(model)
    if isinstance(model, flatbuffer.Data):
        return _verify(model, scheme, target, caps, device, is_strict)
    with reading(Path(model)):
        return _verify(load_bytes(Path(model)), scheme, target, caps, device, is_strict)


def load_bytes(path: Path) -> bytes | mmap.mmap:
    """A large file is mapped, so that it need never be in memory as a whole."""
    with path.open("rb") as stream:
        is_large = path.stat().st_size > MAPPED_ABOVE
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if is_large else stream.read()


def _spooled(file: flatbuffer.Serialized) -> mmap.mmap:
    """The bytes, without a second copy of the weights in memory."""
    import tempfile

    with writing(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as stream:
        stream.writelines(file.chunks())
        stream.flush()
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


def _verify(
    data: flatbuffer.Data,
    scheme: "Scheme | None",
    target: Target,
    caps: Mapping[str, int],
    device: Device,
    is_strict: bool,
) -> Verdict:
    def release() -> None:
        if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):  # Windows has no such call
            data.madvise(mmap.MADV_DONTNEED)

    try:
        contents = flatbuffer.read_contents(data)
        uncalled = _uncalled(contents)
        signatures, static, count = flatbuffer.resolved(contents)
        if len(signatures) == count:  # else they have been left apart, and all are listed
            signatures, static = signatures + uncalled, static + list(map(flatbuffer.with_static_shapes, uncalled))
    except (flatbuffer.StructureError, LimitError) as error:
        return Verdict(Graph(), (Finding("", "", ": ".join([*error.places, error.cause]), Severity.UNSAFE),), ())
    findings, inspector = list(_layout_faults(contents, target)), Inspector(release)
    for stored, resolved in zip(signatures, static):
        findings += _version_faults(stored, target, caps)
        findings += _graph_findings(stored, resolved.graph, target, inspector, is_strict)
        if not any(finding.severity is Severity.UNSAFE for finding in findings):
            findings += device.faults(stored, resolved.graph)
    for tensor in inspector.with_unseen_damage(contents.tensors):
        findings.append(Finding("", "", f"tensor '{tensor.name}' has a scale that is NaN or infinite", Severity.UNSAFE))
    # Micro has no signatures, and runs the first subgraph.
    graph = Module(resolved.graph for resolved in static[: count if target is Target.LITERT else 1]).main
    if scheme and not any(finding.severity is Severity.UNSAFE for finding in findings):
        from nnexport.verification.expectation import unmet

        findings += unmet(scheme, graph, target, len(data))
    faults = tuple(finding for finding in findings if finding.severity is not Severity.UNCHECKED)
    return Verdict(graph, faults, tuple(finding for finding in findings if finding.severity is Severity.UNCHECKED))


def _uncalled(contents: flatbuffer.Contents) -> list[flatbuffer.Subgraph]:
    """The subgraphs that no signature and no op names. Micro prepares those too."""
    named = {index for index, _ in contents.signatures}
    for stored in contents.subgraphs:
        for op in (node.op for node in stored.graph.nodes if isinstance(node.op, ops.Opaque)):
            named.update(value for option, value in op.values if "subgraph" in option and isinstance(value, int))
    return [stored for index, stored in enumerate(contents.subgraphs) if index not in named]


def _graph_findings(
    stored: flatbuffer.Subgraph, graph: Graph, target: Target, inspector: Inspector, is_strict: bool
) -> Iterator[Finding]:
    has_placeholders = any(any(stored.open_axes.get(tensor, ())) for tensor in stored.graph.inputs)
    for node in graph.nodes:
        for severity, message in judge(graph, node, target, inspector, has_placeholders, is_strict):
            yield Finding(node.name, node.op.code, message, severity)
    # A device still has to run the shape arithmetic that was folded. Vela drops it if only the batch is open.
    is_dropped = target is Target.ETHOS_U and not any(map(any, stored.open_axes.values()))
    if target is not Target.LITERT and not is_dropped and len(graph) < len(stored.graph):
        kept = {node.name for node in graph.nodes}
        for node in stored.graph.nodes:
            if node.name not in kept and (reason := node.op.unsupported(node, target, node.dtype)):
                doubt = None if is_strict else caveat(node, target)
                yield Finding(node.name, node.op.code, doubt or reason, Severity.UNCHECKED if doubt else Severity.WRONG)
    for tensor in dict.fromkeys((*graph.inputs, *graph.outputs)):
        if tensor in stored.stand_ins:
            yield Finding("", "", stored.stand_ins[tensor], Severity.UNCHECKED)
        elif not (graph.producer(tensor) or graph.readers(tensor)) and (fault := inspector.parameter_fault(tensor)):
            yield Finding("", "", f"tensor '{tensor.name}' {fault}", Severity.UNSAFE)


def _layout_faults(contents: flatbuffer.Contents, target: Target) -> Iterator[Finding]:
    if contents.uses_offsets and target is not Target.LITERT:
        message = "the weights are stored by offset, as in a file above 2 GB, which TFLite Micro misreads"
        yield Finding("", "", message, Severity.UNSAFE)
    for stored in contents.subgraphs if target is not Target.LITERT else ():
        for node in stored.graph.nodes:
            if node.op.code == "STABLEHLO_COMPOSITE":  # the other rules see only its decomposition
                yield Finding(node.name, node.op.code, f"{target} has no kernel for this op", Severity.WRONG)
        for node in flatbuffer.growing_lists(stored.graph):
            message = f"its parts change their sizes as the loop runs, but {target} plans its memory once"
            yield Finding(node.name, node.op.code, message, Severity.UNSAFE)
    if contents.misaligned:
        yield Finding("", "", f"the data of {listing(contents.misaligned)} is not aligned", Severity.UNSAFE)


def _version_faults(stored: flatbuffer.Subgraph, target: Target, caps: Mapping[str, int]) -> Iterator[Finding]:
    for node, version in stored.versions.items():
        op = node.op
        known = None if isinstance(op, ops.Opaque) else op.known_versions()
        if version > caps.get(op.code, version):
            message = f"it has version {version}, but at most {caps[op.code]} is allowed"
            fix = f"allow --max-op-version '{op.code}={version}', or choose another scheme"
            yield Finding(node.name, op.code, message, Severity.WRONG, fix)
        elif target is Target.LITERT and known and version not in known:
            message = f"it has version {version}, but LiteRT knows {known[0]} to {known[-1]}"
            yield Finding(node.name, op.code, message, Severity.WRONG)


def _scheme(expect: "str | Scheme | None") -> "Scheme | None":
    if not isinstance(expect, str):
        return expect
    from nnexport.schemes import parse_scheme
    from nnexport.verification.expectation import VISIBLE_KEYS

    scheme = parse_scheme(expect)
    if hidden := sorted(scheme.stated - VISIBLE_KEYS):
        warn(f"a file does not show {listing(hidden)}, so that part of '{scheme}' is not verified")
    return scheme


def _caps(max_op_versions: Mapping[str, int]) -> dict[str, int]:
    caps = {code.upper(): version for code, version in max_op_versions.items()}
    for code in caps:
        if code not in Op.registry and code not in (codes := flatbuffer.builtin_codes()):
            raise UsageError(f"no operator is called '{code}'", fix=suggest(code, codes))
    return caps
