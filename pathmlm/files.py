"""Writing files and folders so that a crash never leaves half of one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`; what is written there takes the name `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    _remove(scratch)
    try:
        yield scratch
        for file in scratch.iterdir() if scratch.is_dir() else [scratch]:
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        _remove(scratch)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file atomically."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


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


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
