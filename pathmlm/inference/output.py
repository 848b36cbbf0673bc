"""Lines of results, to standard output or to a file that takes its name once it is whole."""

import glob
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from pathmlm.data.readers.shards import refuse_as_output
from pathmlm.errors import InputError
from pathmlm.files import exclusive, whole_lines, writing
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


class OutputFile(NamedTuple):
    """Where lines go, as `open_output` gives it."""

    path: Path | None = None
    file: IO[str] | None = None
    """None for standard output."""
    done: int = 0
    """How many lines an earlier run has written."""

    def write(self, line: str) -> None:
        with writing(self.path or "standard output"):
            print(line, file=self.file, flush=True)


@contextmanager
def open_output(path: Path | None, identity: str | None, overwrite: bool) -> Iterator[OutputFile]:
    """Unfinished lines are in NAME.KEY.partial. A run with the same `identity` continues them."""
    if not path:
        yield OutputFile()
        return
    partial = path.with_name(f"{path.name}.{seed_at(identity or os.getpid()) % 16**8:08x}.partial")
    with exclusive(lock := path.with_name(f".{path.name}.lock"), f"writing {path}", "--output"), ExitStack() as stack:
        stack.callback(lock.unlink, missing_ok=True)
        for other in set(path.parent.glob(f"{glob.escape(path.name)}.{'?' * 8}.partial")) - {partial}:
            if not overwrite:
                raise InputError(
                    f"{other} holds the start of this output for another model, input or settings. "
                    "Restore them to continue it, or add --overwrite."
                )
            other.unlink()
        if done := sum(1 for _ in whole_lines(partial)) if identity and partial.exists() else 0:
            log.info("Continuing after row %d.", done)
        file = partial.open("a" if done else "w", encoding="utf-8", newline="")
        try:
            yield OutputFile(path, file, done)
            with writing(path), file:
                os.fsync(file.fileno())
        except BaseException:
            with suppress(OSError):  # after a failed write, closing fails again on what is left in the buffer
                file.close()
            if partial.stat().st_size:
                log.warning("The rows so far are in %s.%s", partial, " The same command continues." * bool(identity))
            else:
                partial.unlink()
            raise
        partial.replace(path)
