"""pathmlm train"""

import logging
import warnings
from collections.abc import Iterator
from dataclasses import fields
from itertools import pairwise
from pathlib import Path
from typing import Self

import yaml

from pathmlm.cli.parser import Parser
from pathmlm.cli.trainer_flags import add_trainer_flags
from pathmlm.errors import InputError, check_version, unknown
from pathmlm.files import shipped_folder
from pathmlm.training.config import FORMAT_VERSION, TrainConfig, flatten
from pathmlm.training.dry_run import dry_run
from pathmlm.training.prepare import prepare
from pathmlm.training.trainer import TAKEN, Options

IDLE_WARNINGS = (
    ".*does not have many workers",  # validation needs none
    ".*LeafSpec.*is deprecated",  # between Lightning and torch
    "`torch.distributed.* is deprecated",  # between DeepSpeed and torch
    "Since DeepSpeed handles gradient clipping",  # and we let it
    "FSDP2-wrapped module .* returned a view tensor",  # which nothing changes in place
)


class TrainParser(Parser):
    """jsonargparse makes further parsers of this class, such as for a logger's arguments, so `__init__` adds none."""

    @classmethod
    def of_all_settings(cls) -> Self:
        self = cls(prog="pathmlm train", description="Fine-tune a masked LM, or optimise its paths.")
        self.add_argument("--config", action="config", help="A YAML file, or a shipped recipe's name. Later ones win.")
        self.add_class_arguments(TrainConfig, skip={"dry_run"})
        self.add_argument("--dry_run", action="store_true", help="Show examples, lengths, sizes and one step's time.")
        add_trainer_flags(self)
        return self

    def unknown_key(self, key: str, known: list[str]) -> str:
        group, _, name = key.partition(".")
        if group == "trainer" and name in TAKEN:
            return f"{key} is set by pathmlm: {TAKEN[name]}."
        return super().unknown_key(key, known)

    def file_problems(self, arguments: list[str]) -> Iterator[str]:
        for name in [value for flag, value in pairwise(arguments) if flag == "--config"]:
            try:
                settings = yaml.safe_load(Path(name).read_bytes()) or {}
            except yaml.YAMLError as error:
                raise InputError(f"{name} is not valid YAML: {error}") from error
            if not isinstance(settings, dict):
                raise InputError(f"{name} must hold settings as `key: value` lines.")
            check_version(name, settings.get("format_version", 1), FORMAT_VERSION)
            yield from (f"{name}: {problem}" for problem in self.unknown_keys(flatten(settings)))


def config_file(name: str) -> str:
    """A file, or else the shipped recipe or overlay of that name."""
    shipped = {
        file.stem: file for pattern in ("*.yaml", "launch/*.yaml") for file in shipped_folder("configs").glob(pattern)
    }
    if Path(name).is_file():
        return name
    if name in shipped:
        return str(shipped[name])
    if Path(name).suffix or "/" in name:
        raise InputError(f"no such config file: {name}")
    raise InputError(f"{unknown('recipe', name, sorted(shipped))} Or give a YAML file.")


def parse(arguments: list[str]) -> tuple[TrainConfig, Options, str]:
    """The run's settings, the Trainer's, and all of them as YAML."""
    parser = TrainParser.of_all_settings()
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--config=") else [word])]
    arguments = [config_file(word) if flag == "--config" else word for flag, word in pairwise(["", *words])]
    parsed = parser.parse(arguments, parser.file_problems(arguments))
    built = parser.instantiate(parsed)
    config = TrainConfig(**{field.name: built[field.name] for field in fields(TrainConfig)})
    return config, dict(vars(built.trainer)), parser.dump(parsed)


def main(arguments: list[str]) -> None:
    for library in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(library).setLevel(logging.WARNING)
    for message in IDLE_WARNINGS:
        warnings.filterwarnings("ignore", message=message)
    run = prepare(*parse(arguments))
    if run.stage.config.dry_run:
        dry_run(run)
    elif model := run.train():
        print(model)
