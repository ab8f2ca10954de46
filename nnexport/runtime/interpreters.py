"""The interpreters behind one interface: stored inputs in, stored outputs out. Each serves one thread at a time."""

import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from nnexport.errors import DataError, Error, NotSupportedError
from nnexport.graph import Array, Graph, Shape, Signature
from nnexport.runtime.quiet import filtered_stderr

KERNELS = ("xnnpack", "builtin", "reference", "micro", "tensorflow")

Interpreter = Callable[[Sequence[Array]], list[Array]]
# The numbers of the input and output tensors of each op in the first subgraph, delegates included.
Operators = list[tuple[list[int], list[int]]]

_RESOLVERS = {"builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "reference": "BUILTIN_REF"}
_PACKAGES = {"micro": ("tflite_micro", "tflite-micro"), "tensorflow": ("tensorflow", "'nnexport[tensorflow]'")}
_FAILURES = (RuntimeError, ValueError, MemoryError, struct.error)


class Program(NamedTuple):
    """All that it takes to start an interpreter, in this process or another."""

    model: bytes | Path
    kernels: str
    outputs: int
    clears_tensors: bool  # the variable tensors of a fused recurrent op, before each run
    arena_bytes: int
    signature: Signature


def program_for(graph: Graph, model: bytes | Path, kernels: str) -> Program:
    """`graph` is what `model` holds. The arena is ample: it has room for every tensor at once, and for scratch."""
    tensors = graph.tensors
    arena = 0
    if kernels == "micro":
        widest = max((tensor.size for tensor in tensors), default=0)
        arena = sum(tensor.nbytes + 512 for tensor in tensors) + 8 * widest + 2**20
    # Micro cannot clear those without clearing the resource variables too.
    clears = any(tensor.is_variable for tensor in tensors) and not graph.is_stateful
    return Program(model, kernels, len(graph.outputs), clears, arena, graph.named_signature)


def start(program: Program) -> Interpreter:
    return _Micro(program) if program.kernels == "micro" else LiteRT(program)


def package(kernels: str) -> Any:
    module, requirement = _PACKAGES.get(kernels, ("ai_edge_litert.interpreter", "ai-edge-litert"))
    try:
        with filtered_stderr():  # TensorFlow logs as it loads
            return import_module(module)
    except ImportError as error:
        raise NotSupportedError(
            f"the {kernels} kernels cannot be loaded ({error})", fix=f"pip install {requirement}"
        ) from None


class LiteRT:
    def __init__(self, program: Program) -> None:
        self._program = program
        module = package(program.kernels)
        arguments: dict[str, Any] = {
            "model_path" if isinstance(program.model, Path) else "model_content": program.model
        }
        if resolver := _RESOLVERS.get(program.kernels):
            arguments["experimental_op_resolver_type"] = module.OpResolverType[resolver]
        try:
            with filtered_stderr():
                if program.kernels == "tensorflow":
                    with warnings.catch_warnings():
                        warnings.simplefilter("ignore")  # it announces its own deprecation
                        self._interpreter = module.lite.Interpreter(**arguments)
                else:
                    self._interpreter = module.Interpreter(**arguments)
                self._interpreter.allocate_tensors()
            has_choice = len(self._interpreter.get_signature_list()) > 1
            self._by_name = self._interpreter.get_signature_runner(program.signature.key) if has_choice else None
            self._inputs = [int(tensor["index"]) for tensor in self._interpreter.get_input_details()]
            self._outputs = [int(tensor["index"]) for tensor in self._interpreter.get_output_details()]
        except _FAILURES as error:
            raise _refusal(program.kernels, str(error)) from None

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        interpreter = self._interpreter
        try:
            if self._program.clears_tensors:
                interpreter.reset_all_variables()
            if self._by_name:
                results = self._by_name(**dict(zip(self._program.signature.inputs, inputs)))
                return [results[name] for name in self._program.signature.outputs]
            for index, values in zip(self._inputs, inputs):
                interpreter.set_tensor(index, values)
            interpreter.invoke()
            return [interpreter.get_tensor(index) for index in self._outputs]
        except _FAILURES as error:
            raise _failure(self._program.kernels, str(error)) from None

    def resize(self, shapes: Sequence[Shape]) -> None:
        try:
            with filtered_stderr():
                for index, shape in zip(self._inputs, shapes):
                    self._interpreter.resize_tensor_input(index, shape, strict=True)
                self._interpreter.allocate_tensors()
        except _FAILURES as error:
            raise _refusal(self._program.kernels, str(error)) from None

    def operators(self) -> Operators:
        return [(list(op["inputs"]), list(op["outputs"])) for op in self._interpreter._get_ops_details()]


class _Micro:
    def __init__(self, program: Program) -> None:
        self._program = program
        runtime = package("micro").runtime
        self._model = program.model.read_bytes() if isinstance(program.model, Path) else program.model
        with _explained(_refusal):
            self._interpreter = runtime.Interpreter.from_bytes(self._model, arena_size=program.arena_bytes)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        with _explained(_failure):
            if self._program.clears_tensors:
                self._interpreter.reset()
            for index, values in enumerate(inputs):
                self._interpreter.set_input(values, index)
            self._interpreter.invoke()
            return [self._interpreter.get_output(index) for index in range(self._program.outputs)]


@contextmanager
def _explained(our_error: Callable[[str, str], Error]) -> Iterator[None]:
    """Micro prints the reason for a failure, and raises without it."""
    with filtered_stderr() as log:
        try:
            yield
        except _FAILURES as error:
            log.seek(0)
            reason = log.read(400).decode(errors="replace")
            log.truncate(0)
            raise our_error("micro", reason or str(error)) from None


def _refusal(kernels: str, reason: str) -> Error:
    lacks_op = "find op for builtin opcode" in reason and kernels == "reference"
    fix = "choose --runtime builtin, which has every op" if lacks_op else "choose other kernels, or change the model"
    return NotSupportedError(f"the {kernels} kernels refuse the model ({_short(reason)})", fix=fix)


def _failure(kernels: str, reason: str) -> Error:
    return DataError(
        f"the {kernels} kernels failed on this input ({_short(reason)})",
        fix="check that its values, indices above all, are ones that the model can take",
    )


def _short(reason: str) -> str:
    return " ".join(reason.split(" An older version")[0].split())[:300].rstrip(".")
