"""The flags that the verbs of inference share."""

from collections.abc import Collection, Iterable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jsonargparse import Namespace

from pathmlm.data.schema.columns import Columns
from pathmlm.decoding.config import LISTS, Decoding
from pathmlm.errors import InputError
from pathmlm.parser import Parser
from pathmlm.settings import Settings, descriptions

if TYPE_CHECKING:
    from pathmlm.inference.loading import Placement


def inference_parser(verb: str, description: str) -> Parser:
    parser = Parser(prog=f"pathmlm {verb}", description=description)
    parser.add_argument("model", help="A model folder, a run folder, a checkpoint, or a hub id.")
    parser.add_argument("--input", help="A file, a pattern of files, or a hub set: owner/name[:configuration][@split].")
    parser.add_argument("--output", help="The file to write. With it, an interrupted command can be continued.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the output file if it exists.")
    parser.add_argument("--examples", help="A file like --input, with the examples for --shots.")
    parser.add_argument("--shots", type=int, help="Examples before each input. Default: none, or a task's own.")
    parser.add_argument("--devices", type=int, default=1, help="Share the rows among this many GPUs, or CPU processes.")
    add_device_flags(parser)
    add_settings_flags(parser, Decoding)
    parser.add_class_arguments(Columns, "columns")
    return parser


def add_device_flags(parser: Parser) -> None:
    parser.add_argument("--device", default="auto", help="A torch device, or auto for a GPU where there is one.")
    parser.add_argument("--precision", default="auto", help="fp32, bf16, int8 (on a CPU), or auto: bf16 on a GPU.")
    parser.add_argument("--compile", action="store_true", help="Decode through torch.compile and CUDA graphs.")


def add_settings_flags(parser: Parser, kind: type, skip: Collection[str] = ()) -> None:
    """A flag for each field. A list's flag may be repeated, and a function is given by its name."""
    own = [name for name in (*LISTS, "order", "choice", "scorer") if hasattr(kind, name)]
    parser.add_class_arguments(kind, as_group=False, skip={*own, *skip})
    texts = descriptions(kind)
    for name in own:
        form: dict[str, Any] = (
            {"action": "append", "default": []} if name in LISTS else {"default": getattr(kind, name)}
        )
        parser.add_argument(f"--{name}", help=texts[name], **form)


def settings_of(kind: type[Settings], parsed: Namespace) -> Settings:
    values = {field.name: parsed[field.name] for field in fields(kind)}  # type: ignore[arg-type]
    if "stop" in values:
        values["stop"] = tuple(stop.replace("\\n", "\n") for stop in values["stop"])
    return kind(**values)


def output_paths(parsed: Namespace, inputs: Iterable[str | None] = ()) -> tuple[Path | None, Path | None]:
    """The files of --output and --report, once it is known that they may be written."""
    from pathmlm.inference.output import writable

    read, names = [parsed.input, parsed.get("examples"), *inputs], (parsed.output, parsed.get("report"))
    output, report = (None if name is None else writable(Path(name), read, parsed.overwrite) for name in names)
    if output and report and output.resolve() == report.resolve():
        raise InputError("--output and --report name the same file. Change one.")
    return output, report


def placement_of(parsed: Namespace) -> "Placement":
    from pathmlm.inference.loading import choose_placement

    return choose_placement(parsed.device, parsed.precision, parsed.compile, parsed.get("devices", 1))
