"""Lines of results, to standard output or to a file that takes its name once it is whole."""

import glob
import logging
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Self

from filelock import FileLock, Timeout

from pathmlm.data.readers.shards import refuse_as_output
from pathmlm.errors import InputError
from pathmlm.files import whole_lines, writing
from pathmlm.randomness import seed_at

log = logging.getLogger(__name__)


def writable(path: Path, inputs: Iterable[str | None], overwrite: bool) -> Path:
    """A file that may be written, found out before the work starts."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file. Name a file to write.")
    refuse_as_output(path, *inputs)
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Name another file, or add --overwrite.")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()
    return path


class OutputFile:
    """Unfinished lines are in NAME.KEY.partial. A run with the same `identity` continues them after `done`."""

    def __init__(self, path: Path | None, identity: str | None, overwrite: bool) -> None:
        self.path, self.identity, self.overwrite = path, identity, overwrite
        self.done = 0
        self.file: IO[str] = sys.stdout

    def __enter__(self) -> Self:
        if not (path := self.path):
            return self
        self.lock = FileLock(path.with_name(f".{path.name}.lock"))
        try:
            self.lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"another process is writing {path}. Stop it, or name another --output.") from None
        self.partial = path.with_name(f"{path.name}.{seed_at(self.identity or os.getpid()) % 16**8:08x}.partial")
        others = [
            file for file in path.parent.glob(f"{glob.escape(path.name)}.{'?' * 8}.partial") if file != self.partial
        ]
        if others and not self.overwrite:
            self._unlock()
            raise InputError(
                f"{others[0]} holds the start of this output for another model, input or settings. "
                "Restore them to continue it, or add --overwrite."
            )
        for other in others:
            other.unlink()
        if self.identity and self.partial.exists():
            self.done = sum(1 for _ in whole_lines(self.partial))
            log.info("Continuing after row %d.", self.done)
        self.file = self.partial.open("a" if self.done else "w", encoding="utf-8", newline="")
        return self

    def write(self, line: str) -> None:
        with writing(self.path or "standard output"):
            print(line, file=self.file, flush=True)

    def __exit__(self, kind: object, *_: object) -> None:
        if not self.path:
            return
        try:
            # After a failed write, closing would fail again on what is left in the buffer.
            with writing(self.path) if kind is None else suppress(OSError), self.file:
                os.fsync(self.file.fileno())
            if kind is None:
                self.partial.replace(self.path)
            elif not self.partial.stat().st_size:
                self.partial.unlink()
            else:
                log.warning(
                    "The rows so far are in %s.%s", self.partial, " The same command continues." * bool(self.identity)
                )
        finally:
            self._unlock()

    def _unlock(self) -> None:
        Path(self.lock.lock_file).unlink(missing_ok=True)
        self.lock.release()
