"""Whether unfinished work may be continued: it must have the same weights, rows and settings."""

import glob
import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger(__name__)

WITHOUT_EFFECT = {
    *("model", "output", "overwrite", "show", "report", "limit", "bleu_tokenizer", "metric", "checkpoints"),
    *("device", "devices", "batch_size"),
}
ALWAYS_NAMED = {
    *("input", "examples", "shots", "precision", "compile", "prompt", "tasks", "data_dir"),
    *("steps", "paths", "lengths", "length", "order", "proposals", "threshold", "choice", "samples", "temperature"),
    *("top_k", "top_p", "seed", "truncate", "method", "max_tokens", "stop", "block", "beams", "trailing_masks"),
    *("sites", "iterations", "metropolis", "scorer", "orders", "span", "draws"),
    *(f"columns.{name}" for name in ("source", "target", "references", "text", "messages")),
    *(f"questions.{name}" for name in ("question", "story", "context", "choices", "answer")),
}
"""The flags that the identity of stored work lists even at their defaults. This set never changes."""


def identity(weights: str, flags: Mapping[str, object], defaults: Mapping[str, object]) -> str:
    """What decides the results, beside the rows. Any later flag counts only once it is changed from its default."""
    deciding = {
        name: value
        for name, value in flags.items()
        if name not in WITHOUT_EFFECT and (name in ALWAYS_NAMED or value != defaults[name])
    }
    return json.dumps([weights, deciding], default=str)


def journal_of(output: Path) -> Path:
    return output.with_name(f"{output.name}.journal")


def partial_files(output: Path) -> list[Path]:
    found = output.parent.glob(f"{glob.escape(output.name)}.*.partial")
    return [file for file in found if file.name.rsplit(".", 2)[0] == output.name]


@contextmanager
def kept_precision(default: str, output: Path | None) -> Iterator[str]:
    """The precision for a command that names none. Work that was begun when every default was fp32 goes on in fp32.

    Unfinished work that has another default is known by an empty file beside it.
    """
    if output is None or default == "fp32":
        yield default
        return
    mark = output.with_name(f".{output.name}.{default}")
    if _is_unfinished(output) and not mark.exists():
        log.info("Using fp32, the default when %s was begun.", output)
        yield "fp32"
        return
    mark.touch()
    try:
        yield default
    finally:
        if not _is_unfinished(output):
            mark.unlink(missing_ok=True)


def _is_unfinished(output: Path) -> bool:
    return bool(partial_files(output)) or journal_of(output).exists()
