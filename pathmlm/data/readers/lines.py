"""A text file as numbered lines, with a position that can be returned to."""

import codecs
import gzip
import logging
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from io import BufferedReader, TextIOWrapper
from pathlib import Path

from pathmlm.errors import InputError, first_line

log = logging.getLogger(__name__)
info_once, warn_once = cache(log.info), cache(log.warning)  # a file is opened again for each epoch

MAX_ROW = 2**24
"""Characters in one row. A long novel has a fifth of that."""
SAMPLE = 2**22
MOJIBAKE = re.compile("[ÂÃ][\xa0-\xbf]|â€")
"""What UTF-8's accents, signs and quotation marks read as in Windows-1252."""


class Lines:
    """Iterates with line ends kept. `start` is a `position()` of an earlier reading, which `resume` jumps to."""

    def __init__(self, file: TextIOWrapper, name: str, start: list[int] | None = None) -> None:
        self.file, self.name, self.start, self.number = file, name, start, 0

    def __iter__(self) -> Iterator[str]:
        while line := self.file.readline(MAX_ROW + 1):  # iterating the file itself would disable `tell`
            self.number += 1
            if len(line) > MAX_ROW:
                raise InputError(f"{self.name}, row {self.number} is over {MAX_ROW} characters. Split it into rows.")
            yield self.checked(line)

    def checked(self, text: str) -> str:
        try:
            text.encode()
        except UnicodeEncodeError as error:  # from a byte that could not be decoded
            number = self.number + text.count("\n", 0, error.start)
            raise InputError(f"{self.name}, row {number} is not UTF-8 text. Save the file as UTF-8.") from None
        if self.file.encoding == "cp1252" and (found := MOJIBAKE.search(text)):
            number = self.number + text.count("\n", 0, found.start())
            raise InputError(f"{self.name} is Windows-1252, but row {number} is UTF-8. Convert the others to UTF-8.")
        if "\0" in text:
            raise InputError(f"{self.name}, row {self.number} has a zero byte. Save the file as UTF-8 text.")
        return text

    def position(self) -> list[int]:
        return [self.file.tell(), self.number]

    def seek(self, position: list[int]) -> None:
        self.file.seek(position[0])
        self.number = position[1]

    def resume(self) -> None:
        if self.start:
            self.seek(self.start)


def open_bytes(path: Path) -> gzip.GzipFile | BufferedReader:
    """Unpacked, if the name ends in .gz."""
    return gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")


@contextmanager
def open_lines(path: Path, start: list[int] | None = None) -> Iterator[Lines]:
    """UTF-8, UTF-16 with its byte-order mark, or Windows-1252; gzipped if the name ends in .gz."""
    try:
        with open_bytes(path) as raw:
            encoding = _encoding(raw.read(SAMPLE), path)
            raw.seek(0)
            with TextIOWrapper(raw, encoding, errors="surrogateescape", newline="") as file:
                yield Lines(file, str(path), start)
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read: {first_line(error)}") from error


def _encoding(sample: bytes, path: Path) -> str:
    """Name the sample's encoding. It is Windows-1252 only where next to nothing reads as UTF-8.

    charset-normalizer and chardet rule out UTF-8 at one damaged byte, which turns every accent into other letters.
    """
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-32" if sample.startswith(codecs.BOM_UTF32_LE) else "utf-16"
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(sample, final=len(sample) < SAMPLE)
    undecodable = len(text) - len(text.encode(errors="ignore").decode())
    if undecodable <= 10 * (len(text) - len(text.encode("ascii", "ignore")) - undecodable):
        return "utf-8-sig"
    warn_once("%s is not UTF-8. Reading it as Windows-1252; if it is something else, save it as UTF-8.", path)
    return "cp1252"
