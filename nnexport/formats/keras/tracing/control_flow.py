"""The control flow of `keras.ops`, written out: a loop runs each of its steps, and a branch computes every side.

Only a `while_loop` whose condition depends on the inputs stays a loop.
"""

from collections.abc import Callable
from typing import Any

from nnexport import limits
from nnexport.errors import NotSupportedError

_FUNCTIONS = ("cond", "switch", "fori_loop", "while_loop", "scan", "associative_scan", "map", "vectorized_map")


def require_one_shape(first: Any, second: Any) -> None:
    """Of the results of two branches. A selection between them would broadcast the smaller one."""
    if tuple(first) != tuple(second):
        raise NotSupportedError(
            f"its code has branches whose results have the shapes {tuple(first)} and {tuple(second)}",
            fix="give them one shape",
        )


class Unroller:
    """Its methods stand in for the functions of `keras.ops`, whose names and arguments they have."""

    def __init__(self, keras: Any, tensor: Any, note: Callable[[str, list[Any], list[Any]], list[Any]]) -> None:
        """`tensor` is an input of the model. `note` records an operation, and gives tensors like those it gets last."""
        self.keras, self.tensor, self.note = keras, tensor, note
        self.ops, self.each, self.flatten = keras.ops, keras.tree.map_structure, keras.tree.flatten

    def functions(self) -> dict[str, Callable[..., Any]]:
        """For `keras.ops`, which would run one on the backend if only the closure of its body has symbolic tensors."""
        return {name: getattr(self, name) for name in _FUNCTIONS}

    def method(self, operation: Any) -> Callable[..., Any] | None:
        """For the `call` of an operation, whose settings are the function's other arguments."""
        methods: dict[str, Callable[..., Any]] = {
            "Cond": self.cond,
            "Switch": self.switch,
            "ForiLoop": lambda init_val: self.fori_loop(operation.lower, operation.upper, operation.body_fun, init_val),
            "WhileLoop": lambda xs: self.while_loop(operation.cond, operation.body, xs, operation.maximum_iterations),
            "Scan": lambda f, init, xs=None: self.scan(f, init, xs, operation.length, operation.reverse),
            "AssociativeScan": lambda f, elems: self.associative_scan(f, elems, operation.reverse, operation.axis),
            "Map": self.map,
            "VectorizedMap": lambda elements: self.map(operation.function, elements),
        }
        return methods.get(type(operation).__name__)

    def cond(self, pred: Any, true_fn: Any, false_fn: Any) -> Any:
        if not isinstance(pred, self.keras.KerasTensor):
            return true_fn() if self.ops.convert_to_numpy(pred) else false_fn()
        return self._either(pred, true_fn(), false_fn())

    def switch(self, index: Any, branches: Any, *operands: Any) -> Any:
        result = branches[0](*operands)
        for number, branch in enumerate(branches[1:], start=1):
            result = self._either(index >= number, branch(*operands), result)
        return result

    def fori_loop(self, lower: Any, upper: Any, body_fun: Any, init_val: Any) -> Any:
        limits.UNROLLED_STEPS.check(int(upper) - int(lower))
        for index in range(int(lower), int(upper)):
            init_val = body_fun(index, init_val)
        return init_val

    def map(self, f: Any, xs: Any) -> Any:
        return self._stacked([f(x) for x in self._slices(xs)])

    def vectorized_map(self, function: Any, elements: Any) -> Any:
        return self.map(function, elements)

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
        """A counter keeps its value, in numpy, and other constants become symbolic.

        A tensor of TensorFlow's could not be the left operand of a symbolic one, as in `count < length`.
        """
        if isinstance(value, self.keras.KerasTensor):
            return value
        x = self.ops.convert_to_tensor(value)
        is_counter = not len(x.shape) and "float" not in str(x.dtype)
        return self.ops.convert_to_numpy(x)[()] if is_counter else self.note("Copy", [x], [x])[0]

    def _loop(self, state: list[Any], goes_on: Any, advance: Any) -> Any:
        def packed(values: list[Any]) -> Any:
            return self.keras.tree.pack_sequence_as(state, values)

        initial = self.flatten(state)
        results = self.note("LoopStart", [self.tensor, initial], initial * 2)
        carried, current = results[: len(initial)], packed(results[len(initial) :])
        return packed(self.note("LoopEnd", [goes_on(*current), carried, self.flatten(advance(*current))], initial))

    def scan(
        self, f: Any, init: Any, xs: Any = None, length: Any = None, reverse: bool = False, unroll: Any = 1
    ) -> Any:
        way, results = -1 if reverse else 1, []
        limits.UNROLLED_STEPS.check(length or 0)
        for x in ([None] * length if xs is None else self._slices(xs))[::way]:
            init, y = f(init, x)
            results.append(y)
        return init, self._stacked(results[::way])

    def associative_scan(self, f: Any, elems: Any, reverse: bool = False, axis: int = 0) -> Any:
        way, results = -1 if reverse else 1, list[Any]()
        for x in self._slices(elems, axis)[::way]:
            results.append(f(results[-1], x) if results else x)
        return self._stacked(results[::way], axis)

    def recurrence(
        self, layer: Any, sequences: Any, initial_state: Any = None, mask: Any = None, training: Any = False
    ) -> Any:
        """Stands in for the `call` of an `RNN`, whose own loop takes only the backend's tensors."""
        ops, mask, way = self.ops, self.flatten(mask)[0], -1 if layer.go_backwards else 1
        given = layer.get_initial_state(sequences.shape[0]) if initial_state is None else initial_state
        states = list(given) if isinstance(given, list | tuple) else [given]
        steps, outputs = self._slices(sequences, axis=1), list[Any]()
        flags = [None] * len(steps) if mask is None else self._slices(ops.cast(mask, "bool"), axis=1)
        keywords = {"training": training} if getattr(layer.cell, "_call_has_training_arg", False) else {}
        # With unroll=True, JAX zeroes no output. The others zero them last, by a mask that they have not reversed.
        is_jax = self.keras.backend.backend() == "jax"
        zeros = layer.zero_output_for_mask and not (is_jax and layer.unroll)
        zeros_last = zeros and layer.unroll and layer.return_sequences
        zeros_each = zeros and not zeros_last
        for x, is_real in list(zip(steps, flags))[::way]:
            y, new = layer.cell(x, states, **keywords)
            new = self.keras.tree.pack_sequence_as(states, self.flatten(new))
            if is_real is not None:
                skipped = outputs[-1] if outputs and not zeros_each else self.each(ops.zeros_like, y)
                if is_jax and not (layer.unroll or layer.zero_output_for_mask):
                    # Its loop takes the first state, of the last cell if they are stacked, for the previous output.
                    skipped = self.flatten(states[-1] if self.keras.tree.is_nested(states[0]) else states)[0]
                y, new = self._by_record(is_real, y, skipped), self._by_record(is_real, new, states)
            outputs.append(y)
            states = new
        if zeros_last and mask is not None:
            outputs = [self._by_record(is_real, y, self.each(ops.zeros_like, y)) for is_real, y in zip(flags, outputs)]
        result = self._stacked(outputs, axis=1) if layer.return_sequences else outputs[-1]
        return (result, *states) if layer.return_state else result

    def _by_record(self, flag: Any, first: Any, second: Any) -> Any:
        def either(a: Any, b: Any) -> Any:
            return self.ops.where(self.ops.reshape(flag, (-1, *[1] * (len(a.shape) - 1))), a, b)

        return self.each(either, first, second)

    def _either(self, condition: Any, first: Any, second: Any) -> Any:
        def either(a: Any, b: Any) -> Any:
            require_one_shape(*(getattr(x, "shape", ()) for x in (a, b)))
            return self.ops.where(condition, a, b)

        return self.each(either, first, second)

    def _slices(self, xs: Any, axis: int = 0) -> list[Any]:
        limits.UNROLLED_STEPS.check(count := self.flatten(xs)[0].shape[axis])
        return [self.each(lambda x, at=at: self.ops.take(x, self.ops.array(at), axis), xs) for at in range(count)]

    def _stacked(self, results: list[Any], axis: int = 0) -> Any:
        return self.each(lambda *ys: None if ys[0] is None else self.ops.stack(ys, axis), *results)
