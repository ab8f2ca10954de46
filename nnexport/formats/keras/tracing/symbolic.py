"""Traces Keras 3 with its own symbolic tensors. What depends on none of them runs at once, and so is a constant."""

import inspect
import sys
from collections.abc import Callable
from contextlib import nullcontext
from math import prod
from typing import Any
from unittest.mock import patch

import numpy as np

from nnexport.errors import place
from nnexport.formats.keras.interface import Interface, keras_of, plain, release_of
from nnexport.formats.keras.live import is_container
from nnexport.formats.keras.masks import ATTENTION_TAKES
from nnexport.formats.keras.network import flattened, is_keras_module
from nnexport.formats.keras.tracing.backend_calls import symbols_accepted
from nnexport.formats.keras.tracing.control_flow import Unroller
from nnexport.formats.keras.tracing.recording import (
    Event,
    Recording,
    Traced,
    effective_keywords,
    not_repeatable,
    operation_spec,
    with_leaves,
)

_OF_SHAPES: dict[str, Callable[[Any], int]] = {"Ndim": len, "Size": prod}  # code branches on these, so they are numbers


def trace_symbols(model: Any, interface: Interface, opened: set[int]) -> Recording:
    """It runs twice, since random numbers and counters would pass for constants. No variable keeps a change."""
    keras = keras_of(model)
    # Keras would note each symbolic call on the layer as a `Node`, which also refuses a constant or None as a result.
    with keras.StatelessScope(), patch(f"{keras.layers.Layer.__module__}.Node", lambda **_: None, create=True):
        first, second = (_Tracer(Recording(model, interface, opened)).run() for _ in range(2))
    for events in zip(first.needed(), second.needed()):
        for one, other in zip(*(flattened([event.args, event.kwargs, event.spec.config]) for event in events)):
            if isinstance(one, np.ndarray | float) and not np.array_equal(one, other, equal_nan=True):
                raise not_repeatable(events[0])
    return first


class _Tracer:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.keras = recording, keras_of(recording.model)
        self.scopes = [recording.model]
        self.tensors: dict[int, Any] = {}  # those that were traced, kept so that no other gets their id
        self.is_inferring = False  # Keras is running a layer to find the shape of its result

    def run(self) -> Recording:
        keras, recording = self.keras, self.recording
        inputs = [keras.KerasTensor(x.shape, x.dtype) for x in recording.interface.inputs]
        recording.inputs = self._keep(inputs)
        self.unroller = Unroller(keras, inputs[0], self._note)

        def symbolic_call(operation: Any, *args: Any, **kwargs: Any) -> Any:
            return (
                operation.compute_output_spec(*args, **kwargs)
                if self.is_inferring
                else self._call(operation, args, kwargs)
            )

        def equal(x: Any, other: Any) -> Any:
            """A real tensor compares its values, while Keras relies on a symbolic one comparing its identity."""
            is_keras = is_keras_module(sys._getframe(1).f_globals.get("__name__"))
            return x is other if is_keras or other is None else keras.ops.equal(x, other)

        looping = keras.layers.RNN.call

        def recurrence(layer: Any, sequences: Any, *args: Any, **kwargs: Any) -> Any:
            is_plain = not layer.stateful and is_keras_module(layer.inner_loop.__module__)
            run = self.unroller.recurrence if is_plain and isinstance(sequences, keras.KerasTensor) else looping
            return run(layer, sequences, *args, **kwargs)

        with (
            patch.object(keras.Operation, "symbolic_call", symbolic_call),
            patch.object(keras.layers.Layer, "symbolic_call", symbolic_call),
            patch.object(keras.layers.Layer, "add_loss", lambda *_: None),  # which takes no symbolic tensor
            patch.object(keras.KerasTensor, "__eq__", equal),
            patch.dict(vars(keras.ops), self.unroller.functions()),
            patch.object(keras.layers.RNN, "call", recurrence),
            symbols_accepted(keras),
        ):
            recording.outputs = with_leaves(recording.interface.call(recording.model, inputs), self._value)
        return recording

    def _call(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        is_attention = isinstance(operation, self.keras.layers.MultiHeadAttention)  # its masks are among its keywords
        if isinstance(operation, self.keras.layers.Layer):
            spec = self.recording.spec_of(operation, [] if is_attention else [args, kwargs])
        elif is_keras_module(type(operation).__module__):
            if (measure := _OF_SHAPES.get(type(operation).__name__)) is not None:
                return measure(args[0].shape)
            if unrolled := self.unroller.method(operation):
                return unrolled(*args, **kwargs)
            spec = operation_spec(type(operation).__name__, self.scopes[-1].name, self._settings(operation))
            if is_container(self.scopes[-1]):
                spec.name = operation.name
        else:
            spec = None
        if spec is None:
            return self._open(operation, args, kwargs)
        kwargs = effective_keywords(operation, args, kwargs)
        results = self._results_like(operation, args, kwargs)
        if is_attention and release_of(operation) >= ATTENTION_TAKES:
            # Its code, which is not run here, would take the masks off its inputs. Later layers then see none.
            for x in [*args[:3], *(kwargs[name] for name in ("query", "value", "key") if name in kwargs)]:
                if isinstance(x, self.keras.KerasTensor):
                    x._keras_mask = None
        args, kwargs = with_leaves([args, kwargs], self._value)
        # Some operations hand back their operand, which would then stand for two values.
        results = self.keras.tree.map_structure(
            lambda y: None if y is None else self.keras.KerasTensor(y.shape, y.dtype), results
        )
        for y in flattened(plain(results))[: not spec.result_shapes and spec not in self.recording.objects]:
            spec.result_shapes, spec.result_dtype = [list(y.shape)], y.dtype
        self.recording.events.append(Event(spec, args, kwargs, self._keep(results)))
        return results

    def _results_like(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Tensors with the shapes and types of its results."""
        keras = self.keras
        self.is_inferring = True
        try:
            results = operation.compute_output_spec(*args, **kwargs)
        finally:
            self.is_inferring = False
        is_open = any(y is not None and None in y.shape for y in flattened(plain(results)))
        if not (is_open and isinstance(operation, keras.layers.Layer)):
            return results
        # Some layers, such as EinsumDense, state the open sizes that they were built with. A real call closes them.
        args, kwargs = keras.tree.map_structure(
            lambda x: keras.ops.zeros(x.shape, x.dtype) if isinstance(x, keras.KerasTensor) else x, (args, kwargs)
        )
        return operation.call(*args, **kwargs)

    def _note(self, kind: str, args: list[Any], like: list[Any]) -> list[Any]:
        results = [self.keras.KerasTensor(x.shape, x.dtype) for x in like]
        spec = operation_spec(kind, self.scopes[-1].name, {})
        self.recording.events.append(Event(spec, with_leaves(args, self._value), {}, self._keep(results)))
        return results

    def _open(self, layer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self.scopes.append(layer)
        if type(layer) is self.keras.layers.TimeDistributed and kwargs.get("mask") is None:  # its own code unrolls
            reshape, [x] = self.keras.ops.reshape, args
            y = layer.layer(reshape(x, (-1, *x.shape[2:])))
            results = reshape(y, (*x.shape[:2], *y.shape[1:]))
        else:
            with nullcontext() if is_container(layer) else place(f"layer '{layer.name}'"):
                results = layer.call(*args, **kwargs)
        self.scopes.pop()
        if not is_container(layer):
            self.recording.ends += [(layer.name, id(y)) for y in flattened(plain(results))[:1] if id(y) in self.tensors]
        return results

    def _settings(self, operation: Any) -> dict[str, Any]:
        """Its constructor's arguments. `get_config` gives up on any that is an array."""
        try:
            config = operation.get_config()
        except NotImplementedError:
            names = [name for name in inspect.signature(type(operation)).parameters if name not in ("args", "kwargs")]
            config = {name: getattr(operation, name) for name in names}
        settings: dict[str, Any] = with_leaves(config, self._value)
        if any(isinstance(value, Traced) for value in flattened(settings)):
            raise TypeError(f"{type(operation).__name__} has a tensor among its settings")
        return settings

    def _keep(self, tensors: Any) -> list[Any]:
        found = {id(x): x for x in flattened(plain(tensors)) if x is not None}
        self.tensors |= found
        return list(found)

    def _value(self, value: Any) -> Any:
        if isinstance(value, self.keras.KerasTensor):
            if id(value) not in self.tensors:
                raise TypeError("it uses a symbolic tensor from outside the call")
            return Traced(id(value))
        if isinstance(value, self.keras.Variable | np.ndarray | np.generic) or self.keras.ops.is_tensor(value):
            array = np.array(self.keras.ops.convert_to_numpy(value))
            return array if array.dtype.kind in "biuc" else array.astype(np.float32, copy=False)
        return value
