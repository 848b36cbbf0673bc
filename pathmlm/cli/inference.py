"""The flags that `generate` and `eval` share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import IO, Any, TypeVar

from pathmlm.cli.parser import Parser
from pathmlm.data.rows import Columns
from pathmlm.decoding.settings import Decoding
from pathmlm.errors import InputError
from pathmlm.files import atomic

Settings = TypeVar("Settings")


def inference_parser(verb: str, description: str) -> Parser:
    parser = Parser(prog=f"pathmlm {verb}", description=description)
    parser.add_argument("model", help="A model folder, or a masked LM's hub id.")
    parser.add_argument("--input", help="A file, or a hub set as owner/name[:configuration][@split].")
    parser.add_argument("--output", help="The file to write.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the output file if it exists.")
    parser.add_argument("--device", default="auto", help="A torch device, or auto for a GPU where there is one.")
    parser.add_argument("--precision", default="fp32", help="fp32, or bf16: faster where the hardware has it.")
    parser.add_class_arguments(Decoding, as_group=False)
    parser.add_class_arguments(Columns, "columns")
    return parser


def settings_of(kind: type[Settings], parsed: Any) -> Settings:
    return kind(**{field.name: parsed[field.name] for field in fields(kind)})  # type: ignore[arg-type]


@contextmanager
def output_file(parsed: Any) -> Iterator[IO[str] | None]:
    """The file `--output`, if given. It is opened before the work starts, and takes its name once it is whole."""
    if parsed.output is None:
        yield None
        return
    path = Path(parsed.output)
    if path.exists() and not path.is_file():
        raise InputError(f"--output {path} is not a plain file. Name a file.")
    if path.exists() and parsed.input and Path(parsed.input).exists() and path.samefile(parsed.input):
        raise InputError(f"--output {path} is the input file. Name another.")
    if path.exists() and not parsed.overwrite:
        raise InputError(f"{path} already exists. Name another --output, or add --overwrite.")
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        yield file
