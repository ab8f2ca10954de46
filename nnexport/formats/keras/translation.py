"""Turns a saved Keras model into layers. Nested models are laid out flat, once for each call."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from nnexport.errors import Error, FormatError, NotSupportedError, UsageError, place, warn
from nnexport.formats.keras.arguments import Declaration, compute_dtype
from nnexport.formats.keras.call import Call, Draft, mixes_records
from nnexport.formats.keras.converters import converter_of
from nnexport.formats.keras.cutting import cut_saved
from nnexport.formats.keras.masks import in_running_order, with_masks
from nnexport.formats.keras.network import Network, Ref, Saved, Spec, Step, flattened, mapped, twice_distributed
from nnexport.formats.keras.refusals import joined
from nnexport.formats.keras.settings import SAVE_AGAIN, interpreting
from nnexport.formats.open_shapes import OpenShape, closed_shapes
from nnexport.graph import Array
from nnexport.layers import Connection
from nnexport.layers.input import Input
from nnexport.layers.shape import Reshape
from nnexport.model import Model

_INPUT = Declaration("dtype? batch_shape? batch_input_shape?", "name trainable optional")
_MODEL = Declaration("layers input_layers output_layers", "name trainable dtype build_input_shape")
_MODEL_CALL = Declaration("inputs", "training")


def translate(saved: Saved, input_shape: Any, ends: Sequence[str] = ()) -> Model:
    """With `ends`, the model stops at those layers."""
    saved = cut_saved(saved, ends)
    network = saved.model.network
    assert network
    draft = Draft([*network.inputs, *(layer.name for layer in network.layers)], saved.release)
    draft.is_traced = saved.is_traced
    translation = _Translation(saved, draft)
    with interpreting():
        outputs = translation.run(saved.model, translation.add_inputs(network, input_shape), "", distributed=False)
    for ref, y in zip(network.outputs.values(), outputs):
        if y in draft.restricted and not draft.restricted[y].may_be_output:
            layer, refusal = _layer_of(network, ref), draft.restricted[y].refusal()
            refusal.places.append(str(layer))
            translation.refusals.append((layer, refusal))
    if translation.refusals:
        raise joined(translation.refusals)
    for ref, y in () if draft.keeps_batch_first else zip(network.outputs.values(), outputs):
        if y in draft.scalars or Call(draft, saved.model, "").shape(y)[0] != 1:
            with place(_layer_of(network, ref)):
                raise mixes_records()
    draft.model.set_outputs(dict(zip(network.outputs, outputs)))
    model = draft.model.ending_at(ends)
    for name, y in (model.stated_outputs or {}).items():  # a layer within a nested model has become an output only now
        if y in draft.restricted and not draft.restricted[y].may_be_output:
            with place(f"layer '{name}'"):
                raise draft.restricted[y].refusal()
    return model


def _layer_of(network: Network, ref: Ref) -> Spec:
    return next(layer for layer in network.layers if layer.name == ref.layer)


def _open_shape(layer: Spec) -> OpenShape:
    """Empty if it was never stated."""
    shape = tuple(layer.config.get("batch_shape") or layer.config.get("batch_input_shape") or ())
    if any(size is not None and (type(size) is not int or size < 1) for size in shape):
        raise ValueError(f"{list(shape)} is not a shape")
    return shape


class _Translation:
    def __init__(self, saved: Saved, draft: Draft) -> None:
        self.saved, self.draft = saved, draft
        self._weights = cache(saved.weights)
        self.refusals: list[tuple[Spec, NotSupportedError]] = []
        self._within: list[str] = []  # the nested models that lead to the present layer

    def add_inputs(self, network: Network, input_shape: Any) -> list[Connection]:
        stated = {name: _open_shape(layer) for name, layer in network.inputs.items()}
        if not all(stated.values()):
            raise NotSupportedError("does not state its input's rank", fix="start the model with keras.Input")
        shapes, inputs = closed_shapes(stated, input_shape), []
        for name, layer in network.inputs.items():
            with place(layer):
                if shapes[name][0] != (stated[name][0] or 1):
                    raise UsageError("--input-shape does not set the batch size", fix="use --batch")
                self.draft.model.source_batch = shapes[name][0]
                call = Call(self.draft, layer, self.draft.claim(name))
                _INPUT.check(layer.config)
                dtype = call.settings.get("dtype", "float32")
                if dtype in ("float16", "bfloat16", "float64"):
                    warn(f"input '{name}' is {dtype} in Keras and becomes float32")
                    dtype = "float32"
                self.draft.only_floats &= dtype == "float32"
                inputs.append(call.add(Input, shape=shapes[name][1:], dtype=dtype))
        return inputs

    def run(self, model: Spec, inputs: list[Connection], scope: str, distributed: bool) -> list[Connection]:
        network = model.network
        assert network
        _MODEL.check(model.config)
        results = {(layer.name, 0): [x] for layer, x in zip(network.inputs.values(), inputs, strict=True)}

        def resolve(ref: Ref) -> Connection:
            if ref.output >= len(results[ref[:2]]) and not self.refusals:
                raise FormatError(f"layer '{ref.layer}' has no output {ref.output}", fix=SAVE_AGAIN)
            return results[ref[:2]][min(ref.output, len(results[ref[:2]]) - 1)]

        for step in in_running_order(network, self.saved.release, bool(self.draft.masks)):
            with place(step.layer), interpreting():
                call = Call(self.draft, step.layer, self.draft.claim(step.layer.name, scope))
                args, kwargs = mapped([step.args, step.kwargs], Ref, resolve)
                call.bind(args, kwargs, distributed or step.layer.distributed)
            results[step.layer.name, step.call] = self._step(step, call, distributed) or self._stand_in(call, inputs[0])
            self._note_types(step.layer, results[step.layer.name, step.call])
        return [resolve(ref) for ref in network.outputs.values()]

    def _note_types(self, layer: Spec, results: list[Connection]) -> None:
        """Neither Keras 2 nor a Sequential records a tensor's type, but a layer's policy tells it."""
        if layer.network is None:
            with suppress(KeyError, TypeError):  # a damaged policy is reported where the layer is read
                has_policy = "trainable" in layer.config and "dtype" in layer.config
                dtype = compute_dtype(layer.config) if has_policy else layer.result_dtype
                self.draft.masks.dtypes |= dict.fromkeys(results, dtype)

    def _step(self, step: Step, call: Call, distributed: bool) -> list[Connection] | None:
        """None if it is refused. The rest of the model is still read, so that one message can name all that is."""
        layer = step.layer
        try:
            with place(layer), interpreting():
                if distributed and layer.distributed:
                    raise twice_distributed()
                return with_masks(
                    call, lambda: self._model(call, layer.network) if layer.network else self._layer(call)
                )
        except NotSupportedError as refusal:
            refusal.places[:0] = self._within
            self.refusals.append((layer, refusal))
        except Error:
            if not self.refusals:  # else a stand-in may well be the cause
                raise
        return None

    def _stand_in(self, call: Call, fallback: Connection) -> list[Connection]:
        """For the result of a refused layer: an input of the shape that the file records, else the layer's own."""
        shape = next(iter(call.spec.result_shapes), None)
        with suppress(Error, TypeError, ValueError):
            if shape and None not in shape[1:] and not call.distributed:
                return [call.add(Input, part="refused", shape=shape[1:], dtype=call.spec.result_dtype)]
        plain = (x for x in flattened(call.args) if isinstance(x, Connection) and x not in self.draft.restricted)
        return [next(plain, fallback)]

    def _layer(self, call: Call) -> list[Connection]:
        converter = converter_of(call.spec)
        if converter.settings:
            for restriction in call.restrictions:
                raise restriction.refusal()
            if self.saved.is_traced:
                args, keywords = mapped([call.args, dict(call.keywords)], np.ndarray, partial(_constant, call))
                call.bind(args, keywords, call.distributed)
            call.read_weights = partial(self._weights, call.spec)
        results = converter.run(call)
        call.read_weights()  # any that the converter does not know of are refused
        return results

    def _model(self, call: Call, network: Network) -> list[Connection]:
        call.require_inference()
        _MODEL_CALL.check(call.keywords)
        given = call.args[0] if call.args else call.keywords["inputs"]
        if isinstance(given, dict) and given.keys() >= network.inputs.keys():
            given = [given[name] for name in network.inputs]
        inputs = [
            _conformed(call, x, layer) for x, layer in zip(flattened(given), network.inputs.values(), strict=True)
        ]
        self._within.append(str(call.spec))
        try:
            return self.run(call.spec, inputs, call.name, call.distributed)
        finally:
            self._within.pop()


def _constant(call: Call, values: Array) -> Connection:
    """An array that traced code gives to a layer."""
    from nnexport.formats.keras.symbols import Symbol

    call.draft.only_floats &= values.dtype.kind == "f"
    return Symbol.of(values).beside(Symbol.reading(call, call.any_tensor)).connection()


def _conformed(call: Call, x: Connection, model_input: Spec) -> Connection:
    """A model adds or drops a last axis of size 1 to get the rank that it was built for, and casts to its type."""
    wanted, shape = _open_shape(model_input), call.shape(x)
    dtype = str(model_input.config.get("dtype"))
    if "int" in dtype and "float" in str(call.port(x).dtype):
        raise NotSupportedError(f"casts a float input to {dtype}", fix=f"give the outer model an input of {dtype}")
    if len(shape) == len(wanted) + 1 and shape[-1] == 1:
        return call.add(Reshape, x, part="input", shape=shape[1:-1])
    if len(shape) == len(wanted) - 1 and wanted[-1] == 1:
        return call.add(Reshape, x, part="input", shape=(*shape[1:], 1))
    return x
