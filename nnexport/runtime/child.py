"""An interpreter in a process of its own, so that a crash in its kernels becomes an error in ours."""

import os
import pickle
import subprocess
import sys
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from nnexport.errors import Error, FormatError
from nnexport.graph import Array
from nnexport.runtime.interpreters import Program, start

# Not multiprocessing: forking is unsafe among threads, and spawning runs the user's main script again.
_COMMAND = "import sys; sys.path[:] = sys.argv[1:]; from nnexport.runtime.child import serve; serve()"


class Child:
    def __init__(self, program: Program) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _COMMAND, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._stop = weakref.finalize(self, _stop, self._process)
        self._kernels = program.kernels
        self._ask(program)

    def restart(self, program: Program) -> None:
        """Another interpreter in the same process, which saves starting Python again."""
        self._ask(program)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        return list(self._ask(list(inputs)))

    def _ask(self, request: object) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self._stop()
            status = self._process.returncode
            raise FormatError(
                f"the model crashed the {self._kernels} kernels ({'signal' if status < 0 else 'status'} {abs(status)})",
                fix="try other kernels, and look at the ops that `nnexport verify` lists",
            ) from None
        except BaseException:  # an answer that is still on its way would be taken for the next one
            self._stop()
            raise
        if isinstance(answer, Error):
            raise answer
        return answer


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with suppress(OSError), process:  # closes the pipes, and waits
        pass


def serve() -> None:
    """Answer a program by starting its interpreter, and inputs with its outputs, until the pipe closes."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the kernels print must stay out of the answers
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        request = pickle.load(requests)
        answer: object = None
        try:
            if isinstance(request, Program):
                interpreter = start(request)
            else:
                answer = interpreter(request)
        except Error as error:
            answer = error
        pickle.dump(answer, answers)
        answers.flush()
