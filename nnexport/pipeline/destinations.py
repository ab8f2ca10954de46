"""Where results go, and the rule that they never land on an input."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from nnexport.errors import UsageError
from nnexport.files import PathLike

_COMPANIONS = {".cc": ".h", ".ini": ".bin"}


def default_output(model: Path, scheme: str | None) -> Path:
    """Beside the model. A .tflite source gets the scheme in its name, since it may not be replaced."""
    stem = model.resolve() if model.name in ("", "..") else model
    if model.suffix.lower() != ".tflite":
        return stem.parent / f"{stem.name if model.is_dir() else stem.stem}.tflite"
    word = "".join(filter(str.isalnum, (scheme or "exported").partition("|")[0])).lower()
    return model.with_name(f"{model.stem}_{word}.tflite")


def output_paths(output: Path | None) -> list[Path]:
    """The named file, and the one that its format puts beside it."""
    if output is None:
        return []
    companion = _COMPANIONS.get(output.suffix.lower())
    return [output, output.with_suffix(companion)] if companion else [output]


def report_paths(report: PathLike | None) -> list[Path]:
    if report is not None and Path(report).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{report}: the report is a web page", fix="end its name in .html, or use --json")
    return [] if report is None else [Path(report)]


def protect_inputs(outputs: Sequence[Path], inputs: Iterable[Path], remedy: str = "choose another name") -> None:
    """Files are compared by identity, so no link or other spelling gets round this."""
    existing = {_identity(path): path for path in outputs if path.exists()}
    for path in inputs if existing else ():
        if path.exists() and (output := existing.get(_identity(path))):
            raise UsageError(f"{output}: is an input of this command, and would be replaced", fix=remedy)


def is_same_file(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
