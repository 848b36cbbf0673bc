"""The flags that the verbs of inference share."""

from collections.abc import Collection, Iterable, Sequence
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


JSON_LINES = (".jsonl", ".ndjson", ".json")
FORMAT_ENDINGS = """.arrow .bz2 .csv .docx .gz .htm .html .json .jsonl .md .ndjson .npy .parquet .pdf .pkl .png
    .svg .tex .tsv .txt .xls .xlsx .xml .xz .yaml .yml .zip .zst"""
"""A file with one of these must hold what its name says."""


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
    parser.add_argument(
        "--precision",
        default="auto",
        help="fp32, bf16, int8 (on a CPU), or auto for what suits the model and the device.",
    )
    parser.add_argument("--compile", action="store_true", help="Decode through torch.compile and CUDA graphs.")


def add_settings_flags(parser: Parser, kind: type, skip: Collection[str] = ()) -> None:
    """A flag for each field. A list's flag may be repeated, and a function is given by its name."""
    own = [name for name in (*LISTS, "order", "choice", "scorer", "judge") if hasattr(kind, name)]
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


def output_paths(
    parsed: Namespace, endings: Sequence[str] = JSON_LINES, inputs: Iterable[str | None] = ()
) -> tuple[Path | None, Path | None]:
    """The files of --output, whose format has these `endings`, and of --report, once they may be written."""
    from pathmlm.inference.output import writable

    read, names = [parsed.input, parsed.get("examples"), *inputs], (parsed.output, parsed.get("report"))
    output, report = (None if name is None else writable(Path(name), read, parsed.overwrite) for name in names)
    for path, own in ((output, endings), (report, (".html", ".htm"))):
        if path and path.suffix.lower() in set(FORMAT_ENDINGS.split()) - set(own) and output != report:
            raise InputError(f"{path} is named for a format that is not written here. Let it end in {own[0]}.")
    if output and report and output.resolve() == report.resolve():
        raise InputError("--output and --report name the same file. Change one.")
    return output, report


def placement_of(parsed: Namespace, model: str | None = None) -> "Placement":
    from pathmlm.inference.loading import choose_placement

    return choose_placement(
        parsed.device, parsed.precision, parsed.compile, parsed.get("devices", 1), model or parsed.get("model")
    )
