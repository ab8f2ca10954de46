"""Runs the command in process."""

import io
import json
import shlex
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from nnexport.cli import main

ROOT = Path(__file__).resolve().parents[1]
INT8 = "digits.ini -q 'int8 | effort=fast' --data digits.npz"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def error(self):
        """The one error line, after nothing but warnings."""
        *warnings, line = self.err.splitlines()
        assert all(warning.startswith("warning: ") for warning in warnings), self.err
        assert line.startswith("error: "), self.err
        return line


def run(line, status=0):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        outcome = Outcome(main(shlex.split(line)), out.getvalue(), err.getvalue())
    assert outcome.status == status, outcome
    return outcome


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
