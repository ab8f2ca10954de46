"""Which of a candidate's inputs and outputs stand for which of the reference's."""

from collections.abc import Sequence
from typing import NamedTuple

from nnexport.datasets.slots import channel_orders, squeezed
from nnexport.errors import ShapeError, counted, listing
from nnexport.graph import Graph, Tensor


class Pairing(NamedTuple):
    """For each of the reference's inputs and outputs, the position of the candidate's."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def pair(reference: Graph, candidate: Graph) -> Pairing:
    """By name if both models have the same names, else by position. Raises if they cannot be compared."""
    inputs = _positions("input", reference.input_names, candidate.input_names)
    outputs = _positions("output", reference.output_names, candidate.output_names)
    for name, tensor, position in zip(reference.input_names, reference.inputs, inputs):
        _require_alike(f"input '{name}'", tensor, candidate.inputs[position])
    for name, tensor, position in zip(reference.output_names, reference.outputs, outputs):
        _require_alike(f"output '{name}'", tensor, candidate.outputs[position])
    return Pairing(inputs, outputs)


def _positions(role: str, wanted: Sequence[str], found: Sequence[str]) -> tuple[int, ...]:
    if len(wanted) != len(found):
        raise ShapeError(
            f"the reference has {counted(len(wanted), role)} ({listing(wanted)}), "
            f"but the candidate has {len(found)} ({listing(found)})",
            fix="compare two forms of one model",
        )
    by_name = {name: position for position, name in enumerate(found)}
    if len(by_name) == len(found) and by_name.keys() == set(wanted):
        return tuple(by_name[name] for name in wanted)
    return tuple(range(len(found)))


def _require_alike(what: str, wanted: Tensor, found: Tensor) -> None:
    if squeezed(wanted.shape) != squeezed(found.shape):
        cause = f"{what} has shape {list(wanted.shape)} in the reference, but {list(found.shape)} in the candidate"
        batched = wanted.rank > 2 and wanted.shape[:1] == found.shape[:1]
        if orders := channel_orders(squeezed(found.shape[batched:]), squeezed(wanted.shape[batched:])):
            raise ShapeError(
                f"{cause}: the candidate's layout is {orders[0]}, the reference's {orders[1]}",
                fix="export both with the same --layout",
            )
        same_records = wanted.rank > 1 and wanted.shape[1:] == found.shape[1:]
        same_batch = "give that --batch here too, or export both with the same --batch"
        raise ShapeError(cause, fix=same_batch if same_records else "compare two forms of one model")
    kinds = [tensor.dtype.numpy.kind if not tensor.quantization else "f" for tensor in (wanted, found)]
    if "c" in kinds:
        raise ShapeError(f"{what} is complex, and only real values can be compared")
    if what.startswith("output") and kinds.count("f") == 1:
        raise ShapeError(
            f"{what} is {wanted.dtype} in the reference, but {found.dtype} in the candidate, with no scale",
            fix="compare two forms of one model",
        )
