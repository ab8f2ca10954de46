"""Traces a model as a TensorFlow graph. What depends on no input's values is computed, and so is a constant."""

import inspect
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any
from unittest.mock import patch

import numpy as np

from nnexport.errors import NotSupportedError, place
from nnexport.formats.keras.interface import Interface, keras_of, plain
from nnexport.formats.keras.live import is_container
from nnexport.formats.keras.network import Spec, flattened, mapped
from nnexport.formats.keras.tracing.graph_control import inlined, unrolling
from nnexport.formats.keras.tracing.recording import (
    Event,
    Recording,
    Traced,
    effective_keywords,
    not_repeatable,
    operation_spec,
    with_leaves,
)

_OF_SHAPES = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")  # they read no values
_RESULT_TYPES = ("DstT", "output_type", "index_type")  # an op's other types follow from its inputs
_IDLE = ("N", "grad_a", "grad_b", "grad_x", "grad_y")  # attributes that cannot change an op's result
_SCOPE = "traced_layer_"


def trace_graph(model: Any, interface: Interface, opened: set[int]) -> Recording:
    return _Tracer(Recording(model, interface, opened)).run()


class _Constant:
    """A tensor that is yet to be computed."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor


class _Tracer:
    def __init__(self, recording: Recording) -> None:
        import tensorflow  # the model has imported it already

        self.tf, self.recording = tensorflow, recording
        self.scopes: list[str] = []  # the names of the opened layers, by the number in a name scope
        self.calls: dict[str, tuple[Spec, Any]] = {}  # by the name of the op that ends each
        self.is_within_step = False

    def run(self) -> Recording:
        tf, recording, results = self.tf, self.recording, []

        def function(*inputs: Any) -> None:
            recording.inputs = [x.name for x in inputs]
            results.append(recording.interface.call(recording.model, inputs))

        with inlined(tf), ExitStack() as stack:
            for layer in recording.model._flatten_layers():
                if hasattr(layer, "unroll") and not recording.spec_of(layer, []):  # with a cell of the user's own
                    stack.enter_context(patch.dict(vars(layer), unrolling(tf, layer)))
                stack.enter_context(patch.dict(vars(layer), call=self._watching(layer, layer.call)))
            # TFLite has one op for each, while TensorFlow makes them of several.
            keras_ops = getattr(keras_of(recording.model), "ops", None)
            for module, name in [(tf.nn, "gelu"), *[(keras_ops, "argmax"), (keras_ops, "argmin")] * bool(keras_ops)]:
                stack.enter_context(patch.object(module, name, self._whole(getattr(module, name))))
            specs = [tf.TensorSpec(x.shape, x.dtype) for x in recording.interface.inputs]
            traced = tf.compat.v1.wrap_function(function, specs)
        self._follow(traced, results[0])
        return recording

    def _watching(self, layer: Any, call: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(call)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if self.is_within_step or is_container(layer):
                return call(*args, **kwargs)
            if not self._has_computed_weights(layer) and (spec := self.recording.spec_of(layer, [args, kwargs])):
                return self._step(spec, call, args, effective_keywords(layer, args, kwargs))
            self.scopes.append(layer.name)
            with self.tf.name_scope(f"{_SCOPE}{len(self.scopes) - 1}"), place(f"layer '{layer.name}'"):
                results = call(*args, **kwargs)
            firsts = flattened(plain(results))[:1]
            self.recording.ends += [(layer.name, y.name) for y in firsts if self.tf.is_symbolic_tensor(y)]
            return results

        return self.tf.autograph.experimental.do_not_convert(watched)  # type: ignore[no-any-return]

    def _has_computed_weights(self, layer: Any) -> bool:
        """Whether a wrapper has put a tensor in the place of a variable, as one that rounds or normalizes it does."""
        parts = layer._flatten_layers()
        return any(self.tf.is_symbolic_tensor(value) for part in parts for value in vars(part).values())

    def _whole(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Notes a call of it as the operation of that name in `keras.ops`."""

        def watched(*args: Any, **kwargs: Any) -> Any:
            if self.is_within_step:
                return function(*args, **kwargs)
            (bound := inspect.signature(function).bind(*args, **kwargs)).apply_defaults()
            (_, x), *settings = bound.arguments.items()
            spec = operation_spec(function.__name__, "", dict(settings))
            return self._step(spec, lambda _: function(*args, **kwargs), [x], {})

        return watched

    def _step(self, spec: Spec, call: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """One IdentityN hides the ops that the call adds."""
        self.is_within_step = True
        try:
            results = call(*args, **kwargs)
        finally:
            self.is_within_step = False
        inner = self.tf.nest.flatten(results)
        outer = self.tf.identity_n(inner)
        for before, after in zip(inner, outer):
            if hasattr(before, "_keras_mask"):
                after._keras_mask = before._keras_mask
        self.calls[outer[0].op.name] = spec, plain([args, kwargs])
        return self.tf.nest.pack_sequence_as(results, outer)

    def _follow(self, traced: Any, results: Any) -> None:
        """Turns the graph into events, and computes the constants that they read."""
        tf, recording, ops = self.tf, self.recording, traced.graph.get_operations()
        variable, unsteady = set(recording.inputs), {op.inputs[0].name for op in ops if op.type.startswith("Assign")}

        def value(x: Any) -> Any:
            if tf.is_symbolic_tensor(x):
                return Traced(x.name) if x.name in variable else _Constant(x)
            return np.array(x) if tf.is_tensor(x) or hasattr(x, "numpy") else x

        for op in ops:
            reads, names = {x.name for x in op.inputs}, [y.name for y in op.outputs]
            if op.type not in _OF_SHAPES and (reads & unsteady or (op.op_def.is_stateful and "Random" in op.type)):
                unsteady.update(names)
            if op.type in _OF_SHAPES or not reads & variable:
                continue
            variable.update(names)
            spec, arguments = self.calls.get(op.name) or (self._spec(op), [self._operands(op), {}])
            if spec not in recording.objects:
                spec.name = f"{self._scope(op)}/{spec.name.partition('/')[2]}"
            recording.events.append(Event(spec, *with_leaves(arguments, value), names))  # type: ignore[call-arg]
        recording.outputs = with_leaves(results, value)

        events = recording.needed()
        wanted = {
            x.tensor.name: x.tensor for event in events for x in flattened(list(event[1:3])) if isinstance(x, _Constant)
        }
        if any(x.dtype in (tf.variant, tf.resource) for x in wanted.values()):
            raise NotSupportedError("its code has a loop of TensorFlow's", fix="use Python's `for`, or tf.scan")
        for event in events:
            if any(isinstance(x, _Constant) and x.tensor.name in unsteady for x in flattened(list(event[1:3]))):
                raise not_repeatable(event)
        inputs = [traced.graph.get_tensor_by_name(name) for name in recording.inputs]
        computed = traced.prune(inputs, wanted)(*(tf.zeros(x.shape, x.dtype) for x in inputs)) if wanted else {}
        arrays = {name: np.asarray(y, np.float32 if y.dtype.is_floating else None) for name, y in computed.items()}
        recording.events = [
            Event(
                event.spec,
                *mapped([event.args, event.kwargs], _Constant, lambda x: arrays[x.tensor.name]),
                event.results,
            )  # type: ignore[call-arg]
            for event in events
        ]

    def _operands(self, op: Any) -> list[Any]:
        """A look-up takes its table as a variable, which has to be read to become a constant."""
        if op.type != "ResourceGather":
            return list(op.inputs)
        with op.graph.as_default():
            return [self.tf.raw_ops.ReadVariableOp(resource=op.inputs[0], dtype=op.outputs[0].dtype), op.inputs[1]]

    def _scope(self, op: Any) -> str:
        numbers = re.findall(rf"{_SCOPE}(\d+)", op.name)
        return self.scopes[int(numbers[-1])] if numbers else str(self.recording.model.name)

    def _spec(self, op: Any) -> Spec:
        def saved(value: Any) -> Any:
            return (
                value.decode(errors="replace")
                if isinstance(value, bytes)
                else value.name
                if isinstance(value, self.tf.DType)
                else value
            )

        kept = [attr.name for attr in op.op_def.attr if "type" not in attr.type or attr.name in _RESULT_TYPES]
        return operation_spec(
            f"raw.{op.type}", "", {name: saved(op.get_attr(name)) for name in kept if name not in _IDLE}
        )
