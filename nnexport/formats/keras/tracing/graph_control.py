"""TensorFlow's control flow, written out while a graph is traced, as `control_flow.py` does for that of Keras."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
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
