"""Turns a saved Keras model into layers. Nested models are laid out flat, once for each call."""

from functools import cache, partial
from typing import Any

from nnexport.errors import FormatError, NotSupportedError, UsageError, place, warn
from nnexport.formats.keras.call import Call, Draft
from nnexport.formats.keras.converters import converter_of
from nnexport.formats.keras.network import Network, Ref, Saved, Spec, flattened, mapped, twice_distributed
from nnexport.formats.keras.settings import SAVE_AGAIN, Settings, interpreting, unsupported
from nnexport.formats.open_shapes import OpenShape, closed_shapes
from nnexport.layers import Connection
from nnexport.layers.input import Input
from nnexport.layers.shape import Reshape
from nnexport.model import Model


def translate(saved: Saved, input_shape: Any) -> Model:
    network = saved.model.network
    assert network
    translation = _Translation(saved, Draft([*network.inputs, *(layer.name for layer in network.layers)]))
    with interpreting():
        outputs = translation.run(saved.model, translation.add_inputs(network, input_shape), "", distributed=False)
    translation.draft.model.set_outputs(dict(zip(network.outputs, outputs)))
    return translation.draft.model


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
                call = Call(self.draft, layer, self.draft.claim(name), self.saved.major)
                call.settings.ignore("name", "trainable", "batch_shape", "batch_input_shape", "optional")
                dtype = call.settings.get("dtype", "float32")
                if dtype in ("float16", "bfloat16", "float64"):
                    warn(f"input '{name}' is {dtype} in Keras and becomes float32")
                    dtype = "float32"
                call.settings.require_all_read()
                inputs.append(call.add(Input, shape=shapes[name][1:], dtype=dtype))
        return inputs

    def run(self, model: Spec, inputs: list[Connection], scope: str, distributed: bool) -> list[Connection]:
        network = model.network
        assert network
        settings = Settings(model.config)
        settings.ignore("name", "trainable", "dtype", "layers", "input_layers", "output_layers", "build_input_shape")
        settings.require_all_read()
        results = {(layer.name, 0): [x] for layer, x in zip(network.inputs.values(), inputs, strict=True)}

        def resolve(ref: Ref) -> Connection:
            if ref.output >= len(results[ref[:2]]):
                raise FormatError(f"layer '{ref.layer}' has no output {ref.output}", fix=SAVE_AGAIN)
            return results[ref[:2]][ref.output]

        for layer, number, args, kwargs in network.steps:
            with place(layer), interpreting():
                if distributed and layer.distributed:
                    raise twice_distributed()
                call = Call(self.draft, layer, self.draft.claim(layer.name, scope), self.saved.major)
                call.bind(mapped(args, Ref, resolve), mapped(kwargs, Ref, resolve), distributed or layer.distributed)
                results[layer.name, number] = self._model(call, layer.network) if layer.network else self._layer(call)
        return [resolve(ref) for ref in network.outputs.values()]

    def _layer(self, call: Call) -> list[Connection]:
        converter = converter_of(call.spec)
        if converter.is_layer:
            call.settings.read_common()
            call.read_weights = partial(self._weights, call.spec)
        result = converter.convert(call)
        call.keywords.ignore("training")
        _require_honoured(call.settings, call.keywords)
        call.read_weights()  # any that the converter does not know of are refused
        return [result] if isinstance(result, Connection) else result

    def _model(self, call: Call, network: Network) -> list[Connection]:
        call.require_inference()
        given = call.args[0] if call.args else call.keywords["inputs"]
        _require_honoured(call.keywords)
        if isinstance(given, dict) and given.keys() >= network.inputs.keys():
            given = [given[name] for name in network.inputs]
        inputs = [
            _conformed(call, x, layer) for x, layer in zip(flattened(given), network.inputs.values(), strict=True)
        ]
        return self.run(call.spec, inputs, call.name, call.distributed)


def _require_honoured(*settings: Settings) -> None:
    for one in settings:
        if any(mask is not None for mask in flattened(one.get("mask"))):
            raise unsupported("mask", "a tensor", "call the layer without masking")
        one.require_all_read()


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
