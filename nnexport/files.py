"""File access that fails with our own errors and never leaves half a file."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from nnexport.errors import FormatError, place

PathLike = str | os.PathLike[str]
Chunks = Iterable[bytes | bytearray | memoryview]


@contextmanager
def _accessing(path: Path, failure: str, remedy: str) -> Iterator[None]:
    """Name `path` in any error raised within the block, those of the operating system included."""
    with place(path):
        try:
            yield
        except OSError as error:
            raise FormatError(f"{failure} ({error.strerror or error})", fix=remedy) from None


def reading(path: Path) -> AbstractContextManager[None]:
    return _accessing(path, "cannot be read", "check the path and the file")


def writing(path: Path) -> AbstractContextManager[None]:
    return _accessing(path, "cannot be written", "choose a writable file on a disk with room")


def read_text(path: Path) -> str:
    with reading(path):
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise FormatError(f"byte {error.start} is not UTF-8 text", fix="save the file as UTF-8") from None


def require_writable(path: Path) -> None:
    """Fail before the work is done rather than after."""
    with writing(path):
        if not path.parent.is_dir():
            raise FormatError("its folder does not exist", fix="create the folder first")
        with suppress(FileNotFoundError):
            mode = path.stat().st_mode
            if not stat.S_ISREG(mode):
                raise FormatError("is a folder" if stat.S_ISDIR(mode) else "is a pipe or a device", fix="name a file")
            if not mode & 0o222:  # moving a file over it would succeed all the same
                raise FormatError("is read-only", fix="choose another name, or make it writable")
        if not os.access(path.parent, os.W_OK):
            raise FormatError("its folder is not writable", fix="choose another folder")


def write_files(contents: Mapping[Path, Chunks]) -> None:
    """Write every file beside its destination, and only then move them all into place."""
    drafts: dict[Path, Path] = {}
    try:
        for path, chunks in contents.items():
            require_writable(path)
            draft = path.resolve().with_name(f".nnexport-{os.urandom(6).hex()}.tmp")
            with writing(path), draft.open("xb") as stream:
                drafts[path] = draft
                with suppress(FileNotFoundError):  # a private file stays private
                    draft.chmod(stat.S_IMODE(path.stat().st_mode))
                stream.writelines(chunks)
        for path, draft in drafts.items():
            with writing(path):
                draft.replace(path.resolve())
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
