"""The flags that `generate` and `eval` share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TypeVar

import torch

from pathmlm.api import check_device, open_network
from pathmlm.cli.parser import Parser
from pathmlm.data.columns import Columns
from pathmlm.data.rows import read_references
from pathmlm.decoding.settings import Decoding
from pathmlm.errors import InputError
from pathmlm.inference.devices import Spread, here, workers
from pathmlm.model.network import Network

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
    parser.add_argument("--device", default="auto", help="A torch device, or auto for a GPU where there is one.")
    parser.add_argument("--devices", type=int, default=1, help="Share the rows among this many GPUs, or CPU processes.")
    parser.add_argument("--precision", default="fp32", help="fp32; bf16, where the hardware has it; int8, on a CPU.")
    parser.add_argument("--compile", action="store_true", help="Decode through torch.compile and CUDA graphs.")
    parser.add_class_arguments(Decoding, as_group=False, skip={"stop"})
    parser.add_argument("--stop", action="append", default=[], help=r"End a text before this string; \n is a newline.")
    parser.add_class_arguments(Columns, "columns")
    return parser


def settings_of(kind: type[Settings], parsed: Any) -> Settings:
    values = {field.name: parsed[field.name] for field in fields(kind)}  # type: ignore[arg-type]
    if "stop" in values:
        values["stop"] = tuple(stop.replace("\\n", "\n") for stop in values["stop"])
    return kind(**values)


@contextmanager
def opened(parsed: Any) -> Iterator[tuple[Network, Spread]]:
    """The network, and what runs its batches."""
    device = check_device(parsed.device, parsed.precision)
    load = partial(open_network, parsed.model, precision=parsed.precision, compile=parsed.compile)
    if parsed.devices == 1:
        network = load(device, identified=bool(parsed.output))
        yield network, here(network)
        return
    most = torch.cuda.device_count() if device.type == "cuda" else 256
    if not 1 <= parsed.devices <= most or device.index is not None:
        raise InputError(f"--devices takes 1 to {most} here, with a --device that has no index, such as {device.type}.")
    devices = [f"cuda:{i}" if device.type == "cuda" else "cpu" for i in range(parsed.devices)]
    network = load("cpu", identified=bool(parsed.output))  # for its layout and heads
    with workers(load, devices) as spread:
        yield network, spread


def identity(parsed: Any, weights: str) -> str:
    """What decides the results, beside the rows. Work that was saved under another identity is not continued."""
    free = ("model", "output", "overwrite", "device", "devices", "batch_size", "limit", "show", "report")
    deciding = {key: value for key, value in parsed.items() if key not in free}
    if not parsed.skip_blank:  # so that work which was saved before this flag existed is continued
        del deciding["skip_blank"]
    return json.dumps([weights, deciding], default=str)


def output_path(name: str | None, parsed: Any) -> Path | None:
    """A file that may be written, found out before the work starts."""
    if name is None:
        return None
    path = Path(name)
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file. Name a file to write.")
    if path.exists() and any(
        other and Path(other).exists() and path.samefile(other) for other in (parsed.input, parsed.examples)
    ):
        raise InputError(f"{path} is an input file. Name another to write.")
    if path.exists() and not parsed.overwrite:
        raise InputError(f"{path} already exists. Name another file, or add --overwrite.")
    path.parent.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=path.parent).close()
    return path


def few_shot_prefix(parsed: Any) -> str:
    """The first rows of --examples, each as its source and its target, to stand before every input."""
    if bool(parsed.shots) != bool(parsed.examples) or (parsed.shots or 0) < 0:
        raise InputError("few-shot prompts need both --examples FILE and --shots N, from 1 up.")
    rows = (
        read_references(parsed.examples, settings_of(Columns, parsed.columns))[: parsed.shots] if parsed.shots else []
    )
    if len(rows) < (parsed.shots or 0):
        raise InputError(f"{parsed.examples} has only {len(rows)} examples. Lower --shots.")
    return "".join(f"{row.source} {row.targets[0]}\n\n" for row in rows)
