"""Error, size and latency of the quantized files, beside the converter's and ai-edge-quantizer's."""

from statistics import geometric_mean

from benchmarks.bench import Bench, table
from benchmarks.plain import PlainModel, latencies, mae, top1


def run(bench: Bench) -> str:
    errors, accuracies, files, ratios = [], [], [], []
    for subject in bench.keras_subjects:
        float_file, out = bench.float_file(subject), bench.output
        commands = [
            bench.export(subject, "int8"),
            bench.peer("int8", subject.source, out, subject.calibration),
            bench.peer("aeq", float_file, out, subject.calibration),
            bench.export(subject, "int8 | effort=fast"),
            bench.export(subject, "int16"),
        ]
        models = [PlainModel(content) for content in (float_file.read_bytes(), *map(bench.made_by, commands))]
        expected, *outputs = (model.outputs(subject.test) for model in models)
        found = [mae(expected, output) for output in outputs]
        ratios.append(found[0] / found[1])
        errors.append([subject.title, *(f"{error:.3g}" for error in found), f"{ratios[-1]:.2f}"])
        if subject.labels is not None:
            accuracies.append([subject.title, *(f"{top1(y, subject.labels):.1%}" for y in (*outputs, expected))])
        ours, theirs = models[1:3]
        our_seconds, their_seconds = latencies([ours, theirs])
        shares = ours.size / theirs.size, our_seconds / their_seconds
        files.append([subject.title, f"{ours.size:,}", *(f"{share:.2f}" for share in shares)])
    tools = ["`int8`", "Converter", "ai-edge-quantizer", "`effort=fast`", "`int16`"]
    errors.append(["Geometric mean", *[""] * len(tools), f"{geometric_mean(ratios):.2f}"])
    return "\n\n".join(
        [
            table(["MAE", *tools, "`int8` ÷ converter"], errors),
            table(["Top-1", *tools, "Float"], accuracies),
            table(["The `int8` file", "Bytes", "Size ÷ converter's", "Latency ÷ converter's"], files),
        ]
    )
