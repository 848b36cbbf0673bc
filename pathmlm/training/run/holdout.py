"""Refusing held-out rows that an earlier model of the same pipeline has trained on."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from pathmlm.data.schema.columns import Columns, QuestionColumns
from pathmlm.data.schema.roles import Row
from pathmlm.data.schema.rows import Holdout, without_empty
from pathmlm.errors import InputError, RowCount
from pathmlm.model.io.checkpoint import model_folder, read_checkpoint
from pathmlm.model.io.folder import MANIFEST
from pathmlm.training.config.train import DataConfig, TrainConfig, flatten
from pathmlm.training.stages.splits import STREAM_ROWS, open_corpus

log = logging.getLogger(__name__)

Recipe = Mapping[str, Any]
"""A run's settings, as its config.yaml holds them."""


def check_held_out(config: TrainConfig, held_out: Collection[Row]) -> None:
    """Read again what the starting model, the teacher, the judge and their own forerunners were trained on."""
    keys, seen = {row.key for row in held_out}, set()
    waiting = _forerunners(asdict(config)) if keys else []
    for name in waiting:
        if name in seen or not (recipe := recipe_of(Path(name))):
            continue
        seen.add(name)
        waiting += _forerunners(recipe)
        if _holds_out_alike(recipe, config):
            continue
        try:
            leaked = keys.intersection(row.key for row in _training_rows(recipe))
        except InputError as error:
            log.warning("Cannot check that %s did not train on the held-out rows: %s", name, error)
            continue
        if leaked:
            raise InputError(
                f"{name} was trained on {len(leaked)} of the {len(keys)} sources that data.holdout keeps out; its own "
                f"was {recipe['data']['holdout']}. Give every stage the same data and data.holdout, or set "
                "that to 0 and give other rows as data.validation."
            )


def recipe_of(path: Path) -> Recipe | None:
    """Of a checkpoint or a run folder, or else from the card of a model folder, which may stand in `fit`'s."""
    if path.suffix == ".ckpt" and path.is_file():
        return yaml.safe_load(read_checkpoint(path)["pathmlm"]["recipe"])
    if (path / "checkpoints").is_dir() and (path / "config.yaml").is_file():
        return yaml.safe_load((path / "config.yaml").read_bytes())
    card = Path(model_folder(str(path)) or path) / "README.md"
    if not (card.exists() and card.with_name(MANIFEST).exists()):
        return None
    found = re.search(r"## Recipe.*?```yaml\n(.*?)```", card.read_text(encoding="utf-8"), re.DOTALL)
    return yaml.safe_load(found[1]) if found else None


def _forerunners(recipe: Recipe) -> list[str]:
    """The models and checkpoints that a run learns from."""
    settings = flatten(recipe)
    named = (settings.get(key) for key in ("resume", "model.name", "path.teacher.model", "preference.judge"))
    return [str(name) for name in named if name]


def _holds_out_alike(recipe: Recipe, config: TrainConfig) -> bool:
    """Then its files need not be read again. The first release held out single turns, and so does a branch of it."""
    own, names = asdict(config.data), ("train", "holdout", "columns", "questions")
    is_current = recipe.get("format_version", 1) > 1 and not config.resume
    return is_current and all(recipe["data"].get(name) == own[name] for name in names)


def _training_rows(recipe: Recipe) -> Iterator[Row]:
    """Of a stream, which may be endless, the first ones."""
    stored = recipe["data"]
    columns = {
        "columns": Columns(**stored.get("columns", {})),
        "questions": QuestionColumns(**stored.get("questions", {})),
    }
    data = DataConfig(stored["train"], **columns)  # type: ignore[arg-type]
    corpora = [open_corpus(name, data, "train", stored.get("streaming", False)) for name in data.train_sets]
    is_held_out = Holdout(stored["holdout"], by_turn=recipe.get("format_version", 1) == 1).finder(corpora)
    for corpus in corpora:
        rows = without_empty(islice(corpus.rows(), STREAM_ROWS if stored.get("streaming") else None), RowCount())
        yield from (row for row in rows if not is_held_out(row))
