"""Runs the code of a live Keras model on one record without values, and notes what it does.

A layer that a converter reads becomes one step. Any other is opened: its `call` runs, and the operations and layers
within it become steps. Keras 3 is traced with its symbolic tensors, on any backend. Code that uses TensorFlow itself,
which all of Keras 2 does, is traced as a TensorFlow graph.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice
from typing import Any

from nnexport.errors import Error, NotSupportedError, UsageError
from nnexport.formats.keras.interface import Interface, interface_of, keras_of, release_of
from nnexport.formats.keras.network import NeedsCode
from nnexport.formats.keras.refusals import Refusals, gist, joined
from nnexport.formats.keras.tracing.recording import Recording
from nnexport.formats.keras.translation import translate
from nnexport.formats.open_shapes import closed_shapes
from nnexport.model import Model

Tracer = Callable[[Any, Interface, set[int]], Recording]

_MOST_GUESSES = 15  # at which inputs are integers. Each is a trace, and these cover a model of four inputs.


def trace_model(model: Any, input_shape: Any, outputs: Sequence[str]) -> Model:
    interface, failures = _closed(interface_of(model), input_shape), list[Error]()
    for tracer in _tracers(model):
        try:
            return _translated(tracer, model, interface, outputs)
        except Error as failure:
            failures.append(failure)
    raise next((failure for failure in failures if not isinstance(failure, _Untraceable)), failures[-1])


class _Untraceable(NotSupportedError):
    """The code raised an error while it was traced."""


def _tracers(model: Any) -> list[Tracer]:
    from nnexport.formats.keras.tracing.graph import trace_graph
    from nnexport.formats.keras.tracing.symbolic import trace_symbols

    if release_of(model) < (3, 0):
        return [trace_graph]
    return [trace_symbols, trace_graph] if keras_of(model).backend.backend() == "tensorflow" else [trace_symbols]


def _closed(interface: Interface, input_shape: Any) -> Interface:
    """For one record. The sizes of a model's first call hold only where no others are asked for."""
    stated = {x.name: (None, *x.shape[1:]) for x in interface.inputs}
    if input_shape is not None and not interface.is_declared:
        named = (
            input_shape
            if isinstance(input_shape, dict)
            else str(input_shape).replace("|", " ").replace("=", " ").split()
        )
        stated |= {name: (None,) * len(shape) for name, shape in stated.items() if name in named or len(stated) == 1}
    shapes = closed_shapes(stated, input_shape)
    if any(shape[0] != 1 for shape in shapes.values()):
        raise UsageError("--input-shape does not set the batch size", fix="use --batch")
    return interface._replace(inputs=[x._replace(shape=shapes[x.name]) for x in interface.inputs])


def _translated(tracer: Tracer, model: Any, interface: Interface, outputs: Sequence[str]) -> Model:
    """A built-in layer that its converter refuses, such as for a mask, is opened too, in case its code can be read."""
    opened: set[int] = set()
    first: Refusals | None = None
    while True:
        try:
            recording = _recorded(tracer, model, interface, opened)
            return translate(recording.saved(), None, outputs)
        except Refusals as refusals:
            first = first or refusals
            refused = {id(recording.objects[layer]) for layer, _ in refusals.refused if layer in recording.objects}
            if refused <= opened:
                raise _to_report(first, refusals) from None
            opened |= refused
        except Error as error:
            raise _to_report(first, error) if first else error from None


def _to_report(first: Refusals, last: Error) -> Error:
    """To be told that a layer's code is needed is of no use once that code has run. The other refusals still stand."""
    if not isinstance(first, NeedsCode):
        return first
    standing = [(layer, refusal) for layer, refusal in first.refused if not isinstance(refusal, NeedsCode)]
    if not standing or not isinstance(last, NotSupportedError) or isinstance(last, _Untraceable):
        return last
    return joined([*standing, *(last.refused if isinstance(last, Refusals) else [(first.refused[0][0], last)])])


def _recorded(tracer: Tracer, model: Any, interface: Interface, opened: set[int]) -> Recording:
    """Keras 3 does not note the types of a subclassed model's inputs. They are float32 unless they are indices."""

    def attempt(integers: set[str]) -> Recording:
        inputs = [x._replace(dtype=x.dtype or ("int32" if x.name in integers else "float32")) for x in interface.inputs]
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return tracer(model, interface._replace(inputs=inputs), opened)
        except Error as error:
            while type(error.__context__) is type(error):  # Keras raises a copy at each layer, with its arguments
                error = error.__context__
            raise error from None
        except Exception as error:
            allowed = (
                "keras.ops or TensorFlow's ops" if keras_of(model).backend.backend() == "tensorflow" else "keras.ops"
            )
            fix = f"write it with {allowed}, without Python branches on a tensor's values"
            raise _Untraceable(f"its code cannot be traced ({gist(error)})", fix=fix) from error

    unknown = {x.name for x in interface.inputs if x.dtype is None}
    failures = []
    for integers in _subsets(unknown):  # the fewest first, since features in int32 would lose their fractions
        try:
            recording = attempt(integers)
        except _Untraceable as failure:
            failures.append(failure)
            continue
        indices = unknown & recording.index_inputs()
        return recording if indices <= integers else attempt(integers | indices)
    raise failures[0]


def _subsets(names: set[str]) -> Iterator[set[str]]:
    """The smallest ones, and the whole."""
    smaller = (set(some) for count in range(len(names)) for some in combinations(sorted(names), count))
    yield from islice(smaller, _MOST_GUESSES)
    yield names
