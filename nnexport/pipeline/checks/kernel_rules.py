"""Applies the verifier to the bytes that will be written, and puts its verdict into the report's terms."""

from nnexport.errors import counted, listing, place, warn
from nnexport.flatbuffer import Serialized
from nnexport.formats.tflite import is_quantized
from nnexport.graph import Graph
from nnexport.pipeline.request import Request
from nnexport.report.facts import Finding, Verification
from nnexport.verification import Verdict, verify


def verify_for_target(request: Request, graph: Graph, file: Serialized, known: Verdict | None = None) -> Verification:
    """Raises `VerificationError` for any fault. `known` is a verdict already reached on these bytes by these rules."""
    if known is None:
        known = verdict_for(request, file, is_copied=request.recipe is None and is_quantized(graph))
    with place(request.source.name):
        known.require(graph)
    warn_unchecked(known)
    return findings(known)


def verdict_for(request: Request, file: Serialized, is_copied: bool = False) -> Verdict:
    """Only a source that was already quantized, and so `is_copied` as it is, is judged as another producer's file."""
    options = request.options
    return verify(file, None, request.target, options.max_op_versions, options.oldest_runtime, is_strict=not is_copied)


def findings(verdict: Verdict) -> Verification:
    faults, unchecked = (
        tuple(Finding(found.name, found.code, found.message) for found in kind)
        for kind in (verdict.faults, verdict.unchecked)
    )
    return Verification(len(verdict.graph), faults, unchecked)


def warn_unchecked(verdict: Verdict) -> None:
    if verdict.unchecked:
        kinds = dict.fromkeys(found.code or found.message for found in verdict.unchecked)
        warn(
            f"the verifier cannot judge {counted(len(verdict.unchecked), 'op')} ({listing(kinds)}); test on the device"
        )
