"""Runs verified bytes on real or stored values."""

import os
from collections.abc import Sequence
from mmap import mmap
from pathlib import Path
from typing import Any

import numpy as np

from nnexport import flatbuffer
from nnexport.errors import DataError, NotSupportedError, UsageError, suggest, warn
from nnexport.files import PathLike, reading
from nnexport.graph import Array, Constant, Graph, Module, Target, Tensor
from nnexport.runtime.interpreters import KERNELS, Interpreter, LiteRT, Operators, program_for, start
from nnexport.verification import Severity, Verdict, verify
from nnexport.verification.verdict import summary
from nnexport.verification.verifier import load_bytes

Source = Graph | Module | flatbuffer.Serialized | bytes | PathLike


class Runner:
    """A model on one set of kernels. Threads may share it: each run takes an interpreter that is not in use.

    Any fault in a graph is an error. Bytes may be anyone's, so they still run, with a warning, if their faults only
    spoil the results. Of several signatures, the main one runs.

    A model with variables keeps them from run to run until `reset`, and so serves only one thread.
    """

    def __init__(self, model: Source, kernels: str = "xnnpack") -> None:
        if kernels not in KERNELS:
            raise UsageError(f"no kernels are called '{kernels}'", fix=suggest(str(kernels), KERNELS))
        self.kernels = kernels
        self._idle: list[Interpreter] = []
        if isinstance(model, Graph | Module):
            model = flatbuffer.write(model)
        if isinstance(model, flatbuffer.Serialized):
            self._open(data := model.to_bytes(), data, is_ours=True)
        elif isinstance(model, str | os.PathLike):
            with reading(path := Path(model)):
                stored = load_bytes(path)
                self._open(stored, stored if isinstance(stored, bytes) else path.resolve(), is_ours=False)
        else:
            self._open(data := bytes(model), data, is_ours=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (bytes(self.data), self.kernels)

    def reset(self) -> None:
        """Give the model's variables their initial values. Only a new interpreter does that."""
        if self.graph.is_stateful:
            self._idle.clear()
            if self._index_check:
                self._index_check.reset()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Real values in and out, whatever types the model stores them in."""
        return self._real(self.run_stored(self.as_stored(inputs)))

    def run_many(self, stacks: Sequence[Array]) -> list[Array]:
        """As `run`, for arrays with one more leading axis that counts the runs. It saves the overhead of each."""
        stored = self.as_stored(stacks)
        if len({stack.shape[:1] for stack in stored}) != 1 or stored[0].shape[:1] in ((), (0,)):
            raise DataError("the inputs must hold the same number of records, and at least one")
        feeds = [[stack[index, ...] for stack in stored] for index in range(len(stored[0]))]
        results = list(zip(*self._invoke(feeds)))
        for tensor, values in zip(self.graph.outputs, results):
            if len({value.shape for value in values}) > 1:
                raise DataError(f"output '{tensor.name}' changes its shape from record to record")
        return self._real([np.array(values) for values in results])

    def run_stored(self, inputs: Sequence[Array]) -> list[Array]:
        self._require_count(inputs)
        return self._invoke([inputs])[0]

    def run_resized(self, feeds: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """As `run` for each feed, on one LiteRT interpreter that is resized as an app would: along open axes only."""
        interpreter, results = LiteRT(self._program), []
        for feed in feeds:
            interpreter.resize([values.shape for values in feed])
            results.append(self._real(interpreter(self.as_stored(feed))))
        return results

    def operators(self) -> Operators | None:
        """What LiteRT has made of the file. None unless an interpreter is at hand in this process."""
        return self._idle[0].operators() if self._idle and isinstance(self._idle[0], LiteRT) else None

    def _invoke(self, feeds: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """The feeds are all alike in shape and type."""
        for tensor, values in zip(self.graph.inputs, feeds[0]):
            if values.shape != tensor.shape or values.dtype != tensor.dtype.numpy:
                raise DataError(
                    f"input '{tensor.name}' takes {tensor.dtype} {list(tensor.shape)}, "
                    f"not {values.dtype} {list(values.shape)}"
                )
        if self._index_check:
            self._index_check._invoke(feeds)
        try:
            interpreter = self._idle.pop()
        except IndexError:
            interpreter = self._start()
        outputs = [interpreter(feed) for feed in feeds]
        self._idle.append(interpreter)  # one that failed is dropped, whatever state it is in
        return outputs

    def as_stored(self, inputs: Sequence[Array]) -> list[Array]:
        self._require_count(inputs)
        return [_as_stored(tensor, np.asarray(values)) for tensor, values in zip(self.graph.inputs, inputs)]

    def _real(self, outputs: Sequence[Array]) -> list[Array]:
        return [
            tensor.quantization.dequantize(values) if tensor.quantization else values
            for tensor, values in zip(self.graph.outputs, outputs)
        ]

    def _open(self, data: bytes | mmap, model: bytes | Path, is_ours: bool) -> None:
        self.data = data
        target = Target.MICRO if self.kernels == "micro" else Target.LITERT
        self.verdict = verify(data, target=target, with_cmsis_nn=False)  # Python's Micro has the reference kernels
        self.graph = graph = self.verdict.graph
        _admit(self.verdict, is_ours)
        if self.kernels == "reference" and any(t.quantization and t.quantization.block for t in graph.tensors):
            raise NotSupportedError("the reference kernels miscompute weights in blocks", fix="use --runtime builtin")
        self._program = program_for(graph, model, self.kernels)
        self._idle.append(self._start())
        # Micro reads wherever an index points. LiteRT checks it, so it sees each input first.
        is_exposed = self.kernels == "micro" and any(
            not isinstance(indices, Constant) for node in graph.nodes for indices in node.op.index_bounds(node)
        )
        self._index_check: Runner | None = Runner(model, "builtin") if is_exposed else None

    def _start(self) -> Interpreter:
        is_plain = self.kernels in ("reference", "micro")
        may_abort = is_plain and any(node.op.may_abort(node, node.dtype) for node in self.graph.nodes)
        if not (self.verdict.unchecked or self.verdict.faults or may_abort):
            return start(self._program)
        from nnexport.runtime.child import Child

        return Child(self._program)

    def _require_count(self, inputs: Sequence[Array]) -> None:
        if len(inputs) != len(self.graph.inputs):
            raise DataError(f"the model takes {len(self.graph.inputs)} inputs, not {len(inputs)}")


def _admit(verdict: Verdict, is_ours: bool) -> None:
    refused = tuple(fault for fault in verdict.faults if is_ours or fault.severity is Severity.UNSAFE)
    verdict._replace(faults=refused).require()
    if verdict.faults:
        warn(f"the model has faults, so its results may be wrong: {summary(verdict.faults)}")


def _as_stored(tensor: Tensor, real: Array) -> Array:
    if real.dtype == tensor.dtype.numpy and not tensor.quantization:
        return real
    if real.dtype.kind not in "biuf":
        raise DataError(f"input '{tensor.name}' takes numbers, not {real.dtype}")
    if tensor.quantization:
        if np.isnan(real).any():
            raise DataError(f"input '{tensor.name}' holds NaN, which {tensor.dtype} cannot store")
        with np.errstate(over="ignore"):
            return tensor.quantization.quantize(real.astype(np.float32, copy=False), tensor.dtype)
    with np.errstate(all="ignore"):
        stored = real.astype(tensor.dtype.numpy)
    if stored.dtype.kind in "biu" and not np.array_equal(stored, real):
        raise DataError(f"input '{tensor.name}' holds values that are not {tensor.dtype}")
    return stored
