"""Whole commands against the peers', from a cold start to the written file."""

import sys
from collections.abc import Iterator

import numpy as np

from benchmarks.bench import HERE, Bench, Subject, table
from benchmarks.processes import alternate, run_process


def run(bench: Bench) -> str:
    headers = ["Speed-up (our seconds)", "Float", "`effort=fast`", "`int8`", "`effort=fast` over ai-edge-quantizer"]
    return "\n\n".join(
        [
            table(headers, (_exports(bench, subject) for subject in bench.subjects.values())),
            table(["Ours ÷ the peer's", "Ratio"], [*_large_model(bench), *_start_up(bench)]),
            table(
                ["`evaluate` ÷ a bare loop (our seconds)", "Test records", "Ten times as many"],
                (_evaluation(bench, subject) for subject in bench.subjects.values()),
            ),
        ]
    )


def _exports(bench: Bench, subject: Subject) -> list[str]:
    """The converter reads no TFLite file, so a model that is only there as one meets ai-edge-quantizer alone."""
    out = bench.output
    commands = {
        "float": bench.ours("export", subject.source, "-o", out),
        "converter float": bench.peer("float", subject.source, out),
        "fast": bench.export(subject, "int8 | effort=fast"),
        "converter int8": bench.peer("int8", subject.source, out, subject.calibration),
        "full": bench.export(subject, "int8"),
        "aeq": bench.peer("aeq", bench.float_file(subject), out, subject.calibration),
    }
    commands = {name: command for name, command in commands.items() if subject.is_keras or "converter" not in name}
    seconds = {name: usage.seconds for name, usage in zip(commands, alternate([*commands.values()], bench.rounds))}
    pairs = (("float", "converter float"), ("fast", "converter int8"), ("full", "converter int8"), ("fast", "aeq"))
    cells = (
        f"{f'{seconds[peer] / seconds[ours]:.1f}x' if peer in seconds else '-'} ({seconds[ours]:.2f})"
        for ours, peer in pairs
    )
    return [subject.title, *cells]


def _large_model(bench: Bench) -> Iterator[tuple[str, str]]:
    source, out = bench.scratch / "resnet50.h5", bench.output
    run_process(bench.peer("resnet50", source))
    ours, theirs = alternate([bench.ours("export", source, "-o", out), bench.peer("float", source, out)], bench.rounds)
    yield "ResNet50 in float: time ÷ the converter's", f"1/{theirs.seconds / ours.seconds:.1f}"
    yield "ResNet50 in float: peak memory ÷ the converter's", f"{ours.mebibytes / theirs.mebibytes:.2f}"


def _start_up(bench: Bench) -> Iterator[tuple[str, str]]:
    commands = [[sys.executable, "-c", f"import {package}"] for package in ("numpy", "nnexport")]
    numpy, *ours = alternate([*commands, bench.ours("--help")], 5 * bench.rounds)
    for name, usage in zip(("import nnexport", "nnexport --help"), ours):
        yield f"`{name}` ÷ `import numpy`", f"{usage.seconds / numpy.seconds:.2f}"


def _evaluation(bench: Bench, subject: Subject) -> list[str]:
    """With the test records ten times over as well, since most of a small evaluation is start-up."""
    run_process(bench.export(subject, "int8 | effort=fast"))
    files, tenfold = (bench.float_file(subject), bench.output), bench.scratch / "tenfold.npy"
    np.save(tenfold, np.concatenate([np.load(subject.test)] * 10))
    cells = []
    for data in (subject.test, tenfold):
        commands = [bench.ours("evaluate", *files, "--data", data), [sys.executable, HERE / "plain.py", *files, data]]
        ours, bare = alternate(commands, bench.rounds)
        cells.append(f"{ours.seconds / bare.seconds:.2f} ({ours.seconds:.2f})")
    return [subject.title, *cells]
