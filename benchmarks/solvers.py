"""What the solvers' files reach on the test records, what they cost, and how long a solve takes."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from benchmarks.bench import Bench, Subject, table
from benchmarks.plain import PlainModel, mae, top1
from benchmarks.processes import run_process

_RATIOS = (0.5, 0.25)
_BYTE_BUDGETS = (70_000, 55_000)


class Solved(NamedTuple):
    outputs: Any
    wide_share: float
    size: int
    seconds: float


def run(bench: Bench) -> str:
    rows, shares = [], []
    for subject in (bench.subjects[title] for title in ("ResNet-8", "MobileNetV1", "MobileNetV3")):
        expected = PlainModel(bench.float_file(subject).read_bytes()).outputs(subject.test)
        wide, narrow = (mae(expected, _solve(bench, subject, f"qerror_ratio={end}").outputs) for end in (0, 1))
        for ratio in _RATIOS:
            both = [_solve(bench, subject, f"qerror_ratio={ratio} | solver={s}") for s in ("sensitivity", "bisection")]
            shares.append([solved.wide_share for solved in both])
            cells = [
                (
                    f"{(mae(expected, solved.outputs) - wide) / (narrow - wide):.2f}",
                    f"{solved.wide_share:.0%}",
                    f"{top1(solved.outputs, expected.argmax(axis=1)):.1%}",
                    f"{solved.seconds:.0f}",
                )
                for solved in both
            ]
            rows.append([subject.title, ratio, *(f"{ours} ({theirs})" for ours, theirs in zip(*cells))])
    ours, theirs = np.sum(shares, axis=0)
    return "\n\n".join(
        [
            table(["Model", "`qerror_ratio`", "Ratio reached", "Work in int16", "Top-1 agreement", "Seconds"], rows),
            f"Bisection's figures are in brackets. In all six, work in int16 is {ours / theirs:.2f} of bisection's.",
            _byte_budgets(bench, bench.subjects["ResNet-8"]),
        ]
    )


def _byte_budgets(bench: Bench, subject: Subject) -> str:
    found = {budget: _solve(bench, subject, f"max_bytes={budget}") for budget in _BYTE_BUDGETS}
    rows = (
        [f"{budget:,}", f"{solved.size:,}", f"{top1(solved.outputs, subject.labels):.2%}", f"{solved.seconds:.0f}"]
        for budget, solved in found.items()
    )
    return table([f"{subject.title}: `max_bytes`", "Bytes", "Top-1", "Seconds"], rows)


def _solve(bench: Bench, subject: Subject, settings: str) -> Solved:
    seconds = run_process(bench.export(subject, f"mixed | {settings}")).seconds
    model = PlainModel(bench.output.read_bytes())
    return Solved(model.outputs(subject.test), _wide_share(model), model.size, seconds)


def _wide_share(model: PlainModel) -> float:
    """Of the multiply-accumulates in convolutions and dense ops, by the interpreter's own account of the file."""
    tensors = {tensor["index"]: tensor for tensor in model.interpreter.get_tensor_details()}
    macs = {np.int8: 0, np.int16: 0}
    for op in model.interpreter._get_ops_details():
        if op["op_name"] in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
            weights, result = tensors[op["inputs"][1]], tensors[op["outputs"][0]]
            macs[result["dtype"]] += prod(map(int, result["shape"][:-1])) * prod(map(int, weights["shape"]))
    return macs[np.int16] / sum(macs.values())
