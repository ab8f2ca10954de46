"""Writes the trail of a search in the files of ONE's circle-mpqsolver."""

import re
from pathlib import Path

from nnexport.files import PathLike, write_files, writing
from nnexport.solvers.solution import Trial

OWN_FILES = re.compile(r"(Configuration_\d+|FinalConfiguration)\.mpq\.json|quantized_\d+\.mpq\.tflite|errors\.mpq\.txt")


class Dumper:
    """An observer that leaves each result on disk at once, so that an interrupted search can still be read."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)

    def on_start(self) -> None:
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            for path in self.folder.iterdir():
                if OWN_FILES.fullmatch(path.name):
                    path.unlink()
            (self.folder / "errors.mpq.txt").touch()

    def on_baseline(self, name: str, error: float) -> None:
        self._note(name, error)

    def on_trial(self, trial: Trial, config: str, model: bytes) -> None:
        write_files(
            {
                self.folder / f"Configuration_{trial.step}.mpq.json": [config.encode()],
                self.folder / f"quantized_{trial.step}.mpq.tflite": [model],
            }
        )
        self._note(str(trial.step), trial.error)

    def on_final(self, error: float, config: str) -> None:
        write_files({self.folder / "FinalConfiguration.mpq.json": [config.encode()]})
        self._note("FINAL", error)

    def _note(self, tag: str, error: float) -> None:
        path = self.folder / "errors.mpq.txt"
        with writing(path), path.open("a", encoding="ascii") as stream:
            stream.write(f"{tag} {error:g}\n")
