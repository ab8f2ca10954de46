"""What a tracer has seen, and the network that it makes."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from nnexport.errors import NotSupportedError
from nnexport.formats.keras.interface import Interface, plain, release_of
from nnexport.formats.keras.live import LiveLayers, is_container
from nnexport.formats.keras.masks import ATTENTION_TAKES
from nnexport.formats.keras.network import Network, Ref, Saved, Spec, Step, flattened, mapped
from nnexport.formats.keras.parsing import named_ends
from nnexport.graph import Array

# They find their inputs' masks on the tensors rather than among their arguments, where a trace would see them.
_FINDING_MASKS = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate", "MultiHeadAttention")
_FEW = 64  # integers, which are then given as lists, as axes and shapes are in a file


class Traced(NamedTuple):
    """A tensor that depends on the model's inputs."""

    key: Hashable


class Event(NamedTuple):
    """One call of a layer or an operation. Its arguments hold `Traced` tensors, arrays and Python's values."""

    spec: Spec
    args: list[Any]
    kwargs: dict[str, Any]
    results: list[Hashable]

    @property
    def reads(self) -> list[Hashable]:
        return [x.key for x in flattened([self.args, self.kwargs]) if isinstance(x, Traced)]


def operation_spec(kind: str, scope: str, config: dict[str, Any]) -> Spec:
    name = f"{scope}/{kind.rpartition('.')[2].lower()}"
    return Spec({"class_name": kind, "name": name, "config": config, "module": "keras"})


def not_repeatable(reader: Event) -> NotSupportedError:
    """`reader` is the first to take a value that changes from run to run."""
    error = NotSupportedError(
        "its code draws random numbers or keeps state, even at inference",
        fix="do that only if `training` is true, or make the noise or the state an input",
    )
    error.places.append(str(reader.spec))
    return error


class Recording:
    def __init__(self, model: Any, interface: Interface, opened: set[int]) -> None:
        self.model, self.interface, self._opened = model, interface, opened
        self._layers = LiveLayers(release_of(model))
        self.objects = self._layers.objects
        self.inputs: list[Hashable] = []
        self.events: list[Event] = []  # in the order in which they ran
        self.ends: list[tuple[str, Hashable]] = []  # the name and the result of each opened layer, inner ones first
        self.outputs: Any = None  # the model's result, with `Traced` tensors

    def spec_of(self, layer: Any, arguments: Any) -> Spec | None:
        """None if the layer has to be opened. One that makes a mask is, so that masks are tensors like any other."""
        kind = type(layer).__name__
        masked = any(getattr(x, "_keras_mask", None) is not None for x in flattened(plain(arguments)))
        if id(layer) in self._opened or is_container(layer) or kind == "Masking" or (masked and kind in _FINDING_MASKS):
            return None
        spec = self._layers.readable(layer)
        if spec and id(self.objects[spec]) in self._opened:  # the layer within a TimeDistributed
            return None
        if spec and kind == "Embedding":
            spec.config["mask_zero"] = False  # Keras computes that mask outside the call, where it is traced
        return spec

    def index_inputs(self) -> set[str]:
        """The inputs that are positions in a table."""
        tables = [event for event in self.events if event.spec.kind in ("Embedding", "CategoryEncoding", "Take")]
        reads = {
            key
            for event in tables
            if not isinstance(event.args[0], Traced) or event.spec.kind != "Take"
            for key in event.reads
        }
        return {x.name for x, key in zip(self.interface.inputs, self.inputs) if key in reads}

    def needed(self) -> list[Event]:
        wanted, events = {y.key for y in flattened(self.outputs) if isinstance(y, Traced)}, []
        for event in reversed(self.events):
            if wanted.intersection(event.results):
                events.append(event)
                wanted.update(event.reads)
        return events[::-1]

    def saved(self) -> Saved:
        events = self._named(self.needed())
        inputs = {
            x.name: Spec(
                {"class_name": "InputLayer", "name": x.name, "config": {"batch_shape": x.shape, "dtype": x.dtype}}
            )
            for x in self.interface.inputs
        }
        refs = {key: Ref(name, 0, 0) for key, name in zip(self.inputs, inputs)}
        steps = []

        def ref(x: Traced) -> Ref:
            return refs[x.key]

        for number, (spec, args, kwargs, results) in enumerate(events, start=1):
            if spec not in self.objects:
                args, kwargs, spec.config = mapped([args, kwargs, spec.config], np.ndarray, _as_saved)
            steps.append(Step(spec, number, *mapped([args, kwargs], Traced, ref)))
            refs.update({key: Ref(spec.name, number, output) for output, key in enumerate(results)})
        if not all(isinstance(y, Traced) for y in flattened(self.outputs)):
            raise NotSupportedError("has an output that no input changes", fix="leave it out")
        outputs = named_ends(mapped(self.outputs, Traced, ref))
        if len(names := getattr(self.model, "output_names", None) or ()) == len(set(names)) == len(outputs):
            outputs = outputs if isinstance(self.outputs, dict) else dict(zip(names, outputs.values()))
        root = Spec({"class_name": "Functional", "name": self.model.name, "config": {}})
        root.network = Network([*inputs.values(), *(step.layer for step in steps)], steps, inputs, outputs, len(steps))
        return Saved(root, release_of(self.model), self._layers.weights, is_traced=True)

    def _named(self, events: list[Event]) -> list[Event]:
        """An opened layer gives its name to the operation that makes its result, or else to a step that adds no op."""
        makers = {key: event.spec for event in events for key in event.results}
        renamed = set(self.objects)
        for name, key in self.ends:
            if key in makers and makers[key] not in renamed:
                makers[key].name = name
                renamed.add(makers[key])
            elif key in makers:
                events.append(Event(operation_spec("Copy", "", {}), [Traced(key)], {}, []))
                events[-1].spec.name = name
        return events


def _as_saved(values: Array) -> Any:
    return values.tolist() if values.ndim == 0 or (values.dtype.kind in "iu" and values.size <= _FEW) else values


def with_leaves(structure: Any, change: Callable[[Any], Any]) -> Any:
    """A copy in lists and dictionaries, with each other value changed, even within a slice."""

    def leaf(value: Any) -> Any:
        if isinstance(value, slice):
            return slice(
                *(
                    _as_saved(np.asarray(change(bound))) if bound is not None else None
                    for bound in (value.start, value.stop, value.step)
                )
            )
        return change(value)

    return mapped(plain(structure), object, leaf)


def effective_keywords(layer: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Attention of a release that takes the masks off its inputs overwrites `query_mask` with that of its query."""
    if type(layer).__name__ != "MultiHeadAttention" or release_of(layer) < ATTENTION_TAKES:
        return kwargs
    return kwargs | {"query_mask": getattr(args[0] if args else kwargs["query"], "_keras_mask", None)}
