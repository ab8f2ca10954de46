"""The control flow of `keras.ops`, written out: a loop runs each of its steps, and a branch computes every side.

Only a `while_loop` whose condition depends on the inputs stays a loop.
"""

from collections.abc import Callable
from typing import Any

from nnexport import limits


class Unroller:
    """Each public method stands in for the `call` of Keras's operation of that name."""

    def __init__(self, keras: Any, tensor: Any, note: Callable[[str, list[Any], list[Any]], list[Any]]) -> None:
        """`tensor` is an input of the model. `note` records an operation, and gives tensors like those it gets last."""
        self.keras, self.tensor, self.note = keras, tensor, note
        self.ops, self.each, self.flatten = keras.ops, keras.tree.map_structure, keras.tree.flatten

    def method(self, operation: Any) -> Callable[..., Any] | None:
        methods: dict[str, Callable[..., Any]] = {
            "Cond": self.cond,
            "Switch": self.switch,
            "ForiLoop": self.fori_loop,
            "WhileLoop": lambda own, loop_vars: self.while_loop(own.cond, own.body, loop_vars, own.maximum_iterations),
            "Scan": self.scan,
            "AssociativeScan": self.associative_scan,
            "Map": lambda _, f, xs: self._stacked(list(map(f, self._slices(xs)))),
            "VectorizedMap": lambda own, elements: self._stacked(list(map(own.function, self._slices(elements)))),
        }
        return methods.get(type(operation).__name__)

    def cond(self, _: Any, pred: Any, true_fn: Any, false_fn: Any) -> Any:
        return self._either(pred, true_fn(), false_fn())

    def switch(self, _: Any, index: Any, branches: Any, *operands: Any) -> Any:
        result = branches[0](*operands)
        for number, branch in enumerate(branches[1:], start=1):
            result = self._either(index >= number, branch(*operands), result)
        return result

    def fori_loop(self, own: Any, init_val: Any) -> Any:
        limits.UNROLLED_STEPS.check(own.upper - own.lower)
        for index in range(own.lower, own.upper):
            init_val = own.body_fun(index, init_val)
        return init_val

    def while_loop(self, cond: Any, body: Any, loop_vars: Any, maximum_iterations: Any = None) -> Any:
        is_tuple = isinstance(loop_vars, tuple | list)

        def goes_on(count: Any, *values: Any) -> Any:
            wanted = cond(*values)
            return wanted if maximum_iterations is None else self.ops.logical_and(wanted, count < maximum_iterations)

        def advance(count: Any, *values: Any) -> list[Any]:
            return [count + 1, *(body(*values) if is_tuple else [body(*values)])]

        state = [0, *self.each(self._variable, loop_vars if is_tuple else [loop_vars])]
        while not isinstance(condition := goes_on(*state), self.keras.KerasTensor) and condition:
            limits.UNROLLED_STEPS.check(state[0])
            state = advance(*state)
        if isinstance(condition, self.keras.KerasTensor):
            state = self._loop([self.ops.array(state[0], "int32"), *state[1:]], goes_on, advance)
        return tuple(state[1:]) if is_tuple else state[1]

    def _variable(self, value: Any) -> Any:
        """A counter keeps its value. Other constants become symbolic: TensorFlow's cannot be added to one that is."""
        if isinstance(value, self.keras.KerasTensor):
            return value
        x = self.ops.convert_to_tensor(value)
        return x if not len(x.shape) and "float" not in str(x.dtype) else self.note("Copy", [x], [x])[0]

    def _loop(self, state: list[Any], goes_on: Any, advance: Any) -> Any:
        def packed(values: list[Any]) -> Any:
            return self.keras.tree.pack_sequence_as(state, values)

        initial = self.flatten(state)
        results = self.note("LoopStart", [self.tensor, initial], initial * 2)
        carried, current = results[: len(initial)], packed(results[len(initial) :])
        return packed(self.note("LoopEnd", [goes_on(*current), carried, self.flatten(advance(*current))], initial))

    def scan(self, own: Any, f: Any, init: Any, xs: Any = None) -> Any:
        way, results = -1 if own.reverse else 1, []
        limits.UNROLLED_STEPS.check(own.length or 0)
        for x in ([None] * own.length if xs is None else self._slices(xs))[::way]:
            init, y = f(init, x)
            results.append(y)
        return init, self._stacked(results[::way])

    def associative_scan(self, own: Any, f: Any, elems: Any) -> Any:
        way, results = -1 if own.reverse else 1, list[Any]()
        for x in self._slices(elems, own.axis)[::way]:
            results.append(f(results[-1], x) if results else x)
        return self._stacked(results[::way], own.axis)

    def _either(self, condition: Any, first: Any, second: Any) -> Any:
        return self.each(lambda a, b: self.ops.where(condition, a, b), first, second)

    def _slices(self, xs: Any, axis: int = 0) -> list[Any]:
        limits.UNROLLED_STEPS.check(count := self.flatten(xs)[0].shape[axis])
        return [self.each(lambda x, at=at: self.ops.take(x, self.ops.array(at), axis), xs) for at in range(count)]

    def _stacked(self, results: list[Any], axis: int = 0) -> Any:
        return self.each(lambda *ys: None if ys[0] is None else self.ops.stack(ys, axis), *results)
