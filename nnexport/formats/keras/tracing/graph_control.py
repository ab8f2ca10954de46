"""TensorFlow's control flow, written out while a graph is traced, as `control_flow.py` does for that of Keras."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any
from unittest.mock import patch

from nnexport import limits
from nnexport.formats.keras.tracing.control_flow import require_one_shape


@contextmanager
def inlined(tf: Any) -> Iterator[None]:
    """Within the block, `tf.function`, `tf.cond`, `tf.map_fn` and `tf.scan` add their ops to the graph itself."""
    each = tf.nest.map_structure

    def slices(elems: Any) -> list[Any]:
        """`tf.vectorized_map` repeats an operand that has only one."""
        tensors = each(tf.convert_to_tensor, elems)
        limits.UNROLLED_STEPS.check(count := max(x.shape[0] for x in tf.nest.flatten(tensors)))
        return [each(lambda x, at=at: x[at if x.shape[0] > 1 else 0], tensors) for at in range(count)]

    def either(pred: Any, first: Any, second: Any) -> Any:
        first, second = map(tf.convert_to_tensor, (first, second))
        require_one_shape(first.shape, second.shape)
        return tf.where(tf.reshape(pred, ()), first, second)

    def stacked(results: list[Any]) -> Any:
        return each(lambda *ys: tf.stack(ys), *results)

    def cond(pred: Any, true_fn: Any, false_fn: Any, name: Any = None) -> Any:
        if (known := tf.get_static_value(pred)) is not None:
            return true_fn() if known else false_fn()
        return each(partial(either, pred), true_fn(), false_fn())

    def map_fn(fn: Any, elems: Any, *_: Any, **__: Any) -> Any:
        """The other arguments only state the result's type, or tune the speed."""
        return stacked(list(map(fn, slices(elems))))

    def scan(fn: Any, elems: Any, initializer: Any = None, *, reverse: bool = False, **_: Any) -> Any:
        """The other keywords only tune the speed or the gradient."""
        way, state, results = -1 if reverse else 1, initializer, []
        for x in slices(elems)[::way]:
            state = x if state is None else fn(state, x)
            results.append(state)
        return stacked(results[::way])

    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        with patch.multiple(tf, cond=cond, map_fn=map_fn, vectorized_map=map_fn, scan=scan):
            yield
    finally:
        tf.config.run_functions_eagerly(was_eager)


def unrolling(tf: Any, layer: Any) -> dict[str, Any]:
    """The attributes with which a recurrent layer writes out its steps, and still computes what it does without them.

    Unrolled, Keras zeroes a backward layer's outputs by a mask that it has not reversed. So that is done here instead.
    """
    switches = ("go_backwards", "zero_output_for_mask", "return_sequences")
    if layer.unroll or not all(getattr(layer, switch, False) for switch in switches):
        return {"unroll": True}
    call, time_axis = layer.call, 0 if getattr(layer, "time_major", False) else 1

    @wraps(call)
    def zeroing(*args: Any, **kwargs: Any) -> Any:
        results = call(*args, **kwargs)
        if (mask := tf.nest.flatten(kwargs.get("mask"))[0]) is None:
            return results
        is_real = tf.reverse(tf.cast(mask, tf.bool), [time_axis])

        def zeroed(y: Any) -> Any:
            return tf.where(tf.reshape(is_real, [*y.shape[:2], *[1] * (y.shape.rank - 2)]), y, tf.zeros_like(y))

        outputs, *states = results if layer.return_state else [results]
        outputs = tf.nest.map_structure(zeroed, outputs)
        return type(results)([outputs, *states]) if layer.return_state else outputs

    return {"unroll": True, "zero_output_for_mask": False, "call": zeroing}
