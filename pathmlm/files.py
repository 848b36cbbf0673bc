"""Writing files and folders so that a crash never leaves half of one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from pathmlm.errors import InputError, first_line


class WriteError(InputError):
    """A file could not be written."""


@contextmanager
def writing(path: Path | str, *others: type[Exception]) -> Iterator[None]:
    """A failed write becomes a message that names the file. `others` are a library's own errors for one."""
    failures: tuple[type[Exception], ...] = (OSError, *others)
    try:
        yield
    except BrokenPipeError:  # the reader has left, as after `| head`
        raise
    except failures as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        advice = "Get permission to write there" if isinstance(error, PermissionError) else "Make room for it"
        raise WriteError(f"cannot write {path}: {reason}. {advice}, and the same command continues.") from error


@contextmanager
def atomic(path: Path, shared: bool = False) -> Iterator[Path]:
    """Yield a scratch path beside `path`; what is written there takes the name `path` once it is whole.

    If `shared`, several processes may be writing the same file.
    """
    scratch = path.with_name(f".{path.name}{uuid4().hex * shared}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove(scratch)
        try:
            scratch.touch()
            mode = scratch.stat().st_mode & 0o666  # that of a new file
            scratch.unlink()
            yield scratch
            for file in filter(Path.is_file, scratch.rglob("*") if scratch.is_dir() else [scratch]):
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
                with suppress(PermissionError):  # some file systems have no modes
                    file.chmod(mode)  # safetensors and SQLite choose their own
            _replace(path, scratch)
        finally:
            _remove(scratch)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file atomically."""
    with atomic(path, shared=True) as scratch:
        scratch.write_text(text, encoding="utf-8")


def exclusive(lock: Path, activity: str, flag: str) -> AbstractContextManager[object]:
    """Take a lock that dies with the process. `flag` names the place where another one's `activity` goes on."""
    try:
        return FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise InputError(f"another process is {activity}. Stop it, or choose another {flag}.") from None


def shipped_folder(name: str) -> Path:
    """`configs` or `data`: inside the package once it is installed, and beside it in a checkout."""
    installed = Path(__file__).parent / "shipped" / name
    return installed if installed.is_dir() else Path(__file__).parent.parent / name


def whole_lines(path: Path) -> Iterator[bytes]:
    """A file's lines. A last one that a crash left without its end is cut off the file."""
    with path.open("rb+") as file:
        for line in file:
            if line.endswith(b"\n"):
                yield line
            else:
                file.truncate(file.tell() - len(line))


def _replace(path: Path, new: Path) -> None:
    """A folder cannot be renamed onto one that holds files, so that one steps aside first."""
    if not (new.is_dir() and path.is_dir()):
        new.replace(path)
        return
    earlier = path.with_name(f".{path.name}.earlier")
    _remove(earlier)
    path.rename(earlier)
    new.rename(path)
    _remove(earlier)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
