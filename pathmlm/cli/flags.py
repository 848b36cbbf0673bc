"""The flags that the verbs of inference share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import TypeVar

from jsonargparse import Namespace

from pathmlm.data.schema.columns import Columns
from pathmlm.decoding.config import LISTS, Decoding
from pathmlm.inference.loading import Placement, choose_placement
from pathmlm.inference.output import writable
from pathmlm.inference.resuming import kept_precision
from pathmlm.parser import Parser

Settings = TypeVar("Settings")


def inference_parser(verb: str, description: str) -> Parser:
    parser = Parser(prog=f"pathmlm {verb}", description=description)
    parser.add_argument("model", help="A model folder, a run folder, a checkpoint, or a hub id.")
    parser.add_argument(
        "--input", help="A file, a pattern of files, or a hub set as owner/name[:configuration][@split]."
    )
    parser.add_argument(
        "--output", help="The file to write. With it, the same command continues after an interruption."
    )
    parser.add_argument("--overwrite", action="store_true", help="Replace the output file if it exists.")
    parser.add_argument("--examples", help="A file like --input, with the examples for --shots.")
    parser.add_argument("--shots", type=int, help="Examples before each input. Default: none, or a task's own.")
    parser.add_argument("--devices", type=int, default=1, help="Share the rows among this many GPUs, or CPU processes.")
    add_device_flags(parser)
    add_decoding_flags(parser)
    parser.add_class_arguments(Columns, "columns")
    return parser


def add_device_flags(parser: Parser) -> None:
    parser.add_argument("--device", default="auto", help="A torch device, or auto for a GPU where there is one.")
    parser.add_argument(
        "--precision",
        default="auto",
        help="fp32, bf16, int8 (on a CPU), or auto: bf16 on a GPU that has it, else fp32.",
    )
    parser.add_argument("--compile", action="store_true", help="Decode through torch.compile and CUDA graphs.")


def add_decoding_flags(parser: Parser) -> None:
    parser.add_class_arguments(Decoding, as_group=False, skip=set(LISTS))
    parser.add_argument("--stop", action="append", default=[], help=r"End a text before this string; \n is a newline.")
    parser.add_argument("--include", action="append", default=[], help="A phrase that the text must hold.")
    parser.add_argument("--exclude", action="append", default=[], help="A word that the text must not hold.")


def settings_of(kind: type[Settings], parsed: Namespace) -> Settings:
    values = {field.name: parsed[field.name] for field in fields(kind)}  # type: ignore[arg-type]
    if "stop" in values:
        values["stop"] = tuple(stop.replace("\\n", "\n") for stop in values["stop"])
    return kind(**values)


def output_path(name: str | None, parsed: Namespace) -> Path | None:
    return None if name is None else writable(Path(name), [parsed.input, parsed.examples], parsed.overwrite)


@contextmanager
def placed(parsed: Namespace, output: Path | None) -> Iterator[Placement]:
    """Where the model runs. `parsed` gets the chosen device and precision in place of `auto`."""
    placement = choose_placement(parsed.device, parsed.precision, parsed.compile, parsed.devices)
    with kept_precision(placement.precision, output if parsed.precision == "auto" else None) as precision:
        parsed.device, parsed.precision = str(placement.device), precision
        yield replace(placement, precision=precision)
