"""Follows the masks that Keras attaches to tensors, from the layer that makes one to those that read it.

A mask is a layer of ours with its tensor's shape, but for a last axis of size 1. It is 1 for a real step and 0 for
padding. `converters/masking.py` makes and combines them. Keras has changed its rules, so they go by the file's release.
"""

from collections.abc import Callable

from nnexport.errors import NotSupportedError
from nnexport.formats.keras.arguments import compute_dtype
from nnexport.formats.keras.call import Call
from nnexport.formats.keras.network import Network, Ref, Release, Spec, Step, flattened
from nnexport.layers import Connection

Run = Callable[[], list[Connection]]

# At inference they hand on the very tensor that they were given.
_IDLE = {
    *("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise", "ActivityRegularization"),
    *("SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D", "Layer"),
}
_IDLE_WITH = {"Diff": ("n", 0), "MatrixPower": ("n", 1), "Rot90": ("k", 0)}  # functions, with this argument
# Their result has their input's mask too. Keras drops it at any layer that is in none of these lists.
_PASSING = {
    *("Dense", "Activation", "ReLU", "LeakyReLU", "PReLU", "ELU", "ThresholdedReLU"),
    *("BatchNormalization", "SyncBatchNormalization", "LayerNormalization", "UnitNormalization"),
}
_PASSING_IN_KERAS_3 = {"Identity", "GroupNormalization", "Normalization", "Rescaling"}
_MERGING = {"Add", "Subtract", "Average", "Multiply", "Maximum", "Minimum", "Concatenate"}
_TAKING_LISTS = {*_MERGING, "Attention", "AdditiveAttention"}
# Their converters read the mask, and set that of the result.
_READING = {
    *("RNN", "SimpleRNN", "LSTM", "GRU", "Bidirectional", "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D"),
    *(
        "MultiHeadAttention",
        "GroupedQueryAttention",
        "GroupQueryAttention",
        "Attention",
        "AdditiveAttention",
        "GlobalAveragePooling1D",
    ),
}
_REFUSED = {"Softmax", "GroupNormalization", "Lambda"}

SEQUENCE_LAYERS_DROP = (3, 16)  # the first release in which recurrent layers and TimeDistributed pass no mask on
_LISTS_PASS = (3, 4)  # the first release of Keras 3 in which a layer that takes a list passes a mask on
ATTENTION_TAKES = (3, 8)  # the first in which MultiHeadAttention takes the masks off its inputs, for later layers too
_CASTS_PASS = (3, 14)  # the first release of Keras 3 in which an input keeps its mask when a layer casts it
_STATED_PASS = (3, 11)  # the first release of Keras 3 in which a layer passes on the mask that its call states


def in_running_order(network: Network, release: Release, has_masks: bool) -> list[Step]:
    """The steps in the order in which Keras runs them, if that can decide which of them see a mask.

    It goes by a step's distance from the outputs, the furthest first.
    """
    layers = [leaf for layer in network.layers for leaf, _ in layer.leaves()]
    has_masks = has_masks or any(layer.kind == "Masking" or layer.config.get("mask_zero") for layer in layers)
    takes = release >= ATTENTION_TAKES and has_masks and any(layer.kind == "MultiHeadAttention" for layer in layers)
    if not takes and not _gives_a_model_a_mask(network, release):
        return network.steps
    depths: dict[tuple[str, int], int] = {}
    of_layer: dict[Spec, int] = {}
    for layer, number, args, kwargs in reversed(network.steps):
        depth = max(depths.get((layer.name, number), 0), of_layer.get(layer, 0))
        depths[layer.name, number] = of_layer[layer] = depth
        for read in (ref[:2] for ref in flattened([args, kwargs]) if isinstance(ref, Ref)):
            depths[read] = max(depth + 1, depths.get(read, 0))
    ranks = {key: (-depth, index) for index, (key, depth) in enumerate(depths.items())}
    return sorted(network.steps, key=lambda step: ranks[step.layer.name, step.call])


def _gives_a_model_a_mask(network: Network, release: Release) -> bool:
    """In Keras 2, even a None replaces the mask of that model's input."""
    for layer, _, _, kwargs in network.steps:
        is_stated = any(release < (3, 0) or isinstance(x, Ref) for x in flattened(kwargs.get("mask", [])))
        if layer.network and (is_stated or _gives_a_model_a_mask(layer.network, release)):
            return True
    return False


def with_masks(call: Call, run: Run) -> list[Connection]:
    """Convert a layer or a nested model by `run`, and give its results their masks."""
    unseen = _unseen(call)
    if call.major == 2 and call.spec.network:  # it writes the None onto its very inputs
        call.masks.take_off(unseen)
    hidden = {x: call.masks.pop(x) for x in unseen if x in call.masks}
    results = _with_masks(call, run)
    call.masks.update(hidden)
    return results


def _unseen(call: Call) -> list[Connection]:
    """The inputs whose masks the layer does not get: by `mask=None` in Keras 2, and by its cast in early Keras 3."""
    spec, dtypes = call.spec, call.masks.dtypes
    masked = [x for x in call.given if x in call.masks]
    if call.major == 2:
        return masked if "mask" in call.keywords and call.keywords.get("mask") is None else []
    casts = "trainable" in spec.config and spec.kind not in ("LayerNormalization", "Functional", "Model")
    if not casts or call.release >= _CASTS_PASS:
        return []
    return [x for x in masked if dtypes.get(x, "float32") != compute_dtype(spec.config)]


def _with_masks(call: Call, run: Run) -> list[Connection]:
    spec, masks = call.spec, call.masks
    stated = _stated(call) if spec.network or spec.distributed or spec.kind == "BatchNormalization" else {}
    inputs = call.given
    masked = [x for x in inputs if x in masks]
    if spec.distributed:
        return _distributed(call, run, {x: masks[x] for x in masked} | stated)
    if spec.network:  # it attaches them to its very inputs, so later layers see them too
        for x, mask in stated.items():
            masks.update(dict.fromkeys(masks.aliases(x), mask))
        return run()
    if stated and (passed := passed_on(call, inputs[0], stated[inputs[0]])):
        results = run()
        masks[results[0]] = passed
        return results
    if spec.kind == "NotEqual" and call.args[1:] == [0] and inputs[0] in call.masks.spelt:
        results = run()
        call.masks.spelt[results[0]] = call.masks.spelt[inputs[0]]
        return results
    is_idle = spec.kind in _IDLE or bool(inputs and _is_idle_function(call, inputs[0]))
    # An operation, whatever layer has the same name. Keras 3 saves its spatial dropouts without that key too.
    if "trainable" not in spec.config and not is_idle:
        return run()
    is_same = is_idle or spec.kind == "Identity"
    if masked and spec.kind in _TAKING_LISTS and (3, 0) <= call.release < _LISTS_PASS:
        results = run()
        call.masks.pop(results[0], None)
        return results
    if masked and spec.kind == "MultiHeadAttention" and call.release >= ATTENTION_TAKES:
        results = run()
        masks.take_off(call.inputs)
        return results
    if not (masked or is_same) or spec.kind in _READING or spec.is_custom or spec.kind == "Lambda":  # code is traced
        return run()
    # SpectralNormalization gives the very result of its layer, which still has any mask.
    kind = Spec(spec.config["layer"]).kind if spec.kind == "SpectralNormalization" else spec.kind
    passes = is_idle or kind in _PASSING or (kind in _PASSING_IN_KERAS_3 and call.major == 3)
    if spec.kind in _REFUSED and not passes:
        raise _refusal("its input has a mask, which it would read")
    if spec.kind.startswith("Random"):
        raise _refusal("its input has a mask, which some releases of Keras would pass on and others drop")
    if spec.kind in _MERGING:
        from nnexport.formats.keras.converters.masking import merged

        return merged(call, run)
    results = run()
    masks.update({y: masks[x] for x, y in zip(inputs, results) if passes and x in masks})
    if is_same:
        call.masks.originals.update({y: call.masks.originals.get(x, x) for x, y in zip(inputs, results)})
    return results


def passed_on(call: Call, x: Connection, used: Connection | None) -> Connection | None:
    """The mask for the result of a layer that has `used` this one for its input `x`."""
    return call.masks.get(x) if (3, 0) <= call.release < _STATED_PASS else used


def _stated(call: Call) -> dict[Connection, Connection]:
    """Take the argument `mask` out of the call, by input. Before 3.16, it also spells out the masks that they carry."""
    given = flattened(call.keywords.pop("mask", None))
    if all(mask is None for mask in given):
        return {}
    from nnexport.formats.keras.converters.masking import as_mask

    inputs = flattened(call.args[:1] or call.keywords.get("inputs"))
    whole = Call(call.draft, call.spec, call.name)  # the mask of a TimeDistributed spans all its steps
    return {x: as_mask(whole, mask) for x, mask in zip(inputs, given) if mask is not None}


def _is_idle_function(call: Call, x: Connection) -> bool:
    """Whether it has nothing to do, and TensorFlow hands back the very tensor."""
    kind, given = call.spec.kind, call.spec.config
    if kind == "TFOpLambda":
        kind, given = given["function"], dict(zip(("x", "dtype"), call.args)) | call.keywords
    elif "trainable" in given:
        return False
    match kind:
        case "Cast" | "ConvertToTensor" | "Array" | "cast" | "convert_to_tensor":
            return given.get("dtype") in (None, call.masks.dtypes.get(x, "float32"))
        case "Real" | "Conjugate" | "math.real" | "math.conj":
            return x not in call.draft.restricted
        case "Moveaxis":
            return bool(given.get("source") == given.get("destination"))
        case "Swapaxes":
            return bool(given.get("axis1") == given.get("axis2"))
    return kind in _IDLE_WITH and given.get(_IDLE_WITH[kind][0]) == _IDLE_WITH[kind][1]


def _distributed(call: Call, run: Run, masked: dict[Connection, Connection]) -> list[Connection]:
    """A mask over the steps passes around the wrapped layer. One that a wrapped model makes stays within it."""
    if masked and any(map(_reads_masks, (leaf for leaf, _ in call.spec.leaves()))):
        raise _refusal("a mask is handed into TimeDistributed, to a layer that would read it")
    outer = {x: call.masks.pop(x) for x in masked if x in call.masks}
    results = run()
    call.masks.update(outer)
    if any([call.masks.pop(y, None) for y in results]) and call.major == 2:  # noqa: C419 (each has to be dropped)
        raise _refusal("a mask is handed out of TimeDistributed")
    if masked and call.release < SEQUENCE_LAYERS_DROP and (passed := passed_on(call, *next(iter(masked.items())))):
        call.masks[results[0]] = passed
    return results


def _reads_masks(layer: Spec) -> bool:
    return layer.is_custom or layer.kind in _READING | _REFUSED


def _refusal(cause: str) -> NotSupportedError:
    return NotSupportedError(f"{cause}; that is not supported", fix="feed whole sequences, without masking")
