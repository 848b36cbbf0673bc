"""pathmlm train"""

import logging
import warnings
from collections.abc import Iterator
from dataclasses import fields
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from lightning import Trainer

from pathmlm.cli.parser import Parser
from pathmlm.errors import InputError, check_version
from pathmlm.training.config import FORMAT_VERSION, TrainConfig
from pathmlm.training.folder import flatten
from pathmlm.training.run import train
from pathmlm.training.trainer import DEFAULTS, TAKEN


class TrainParser(Parser):
    def __init__(self) -> None:
        super().__init__(prog="pathmlm train", description="Fine-tune a masked LM, or optimise its paths.")
        self.add_argument("--config", action="config", help="A YAML file of settings. Later files and flags win.")
        self.add_class_arguments(TrainConfig)
        self.add_class_arguments(Trainer, "trainer", skip={*TAKEN, "precision"}, instantiate=False)
        self.add_argument(
            "--trainer.precision",
            type=int | str,
            default="32-true",
            help="32-true, bf16-mixed, 16-mixed, or auto: bf16-mixed where the hardware has bf16 arithmetic.",
        )
        self.set_defaults({f"trainer.{name}": value for name, value in DEFAULTS.items()})

    def unknown_key(self, key: str, known: list[str]) -> str:
        group, _, name = key.partition(".")
        if group == "trainer" and name in TAKEN:
            return f"{key} is set by pathmlm: {TAKEN[name]}."
        return super().unknown_key(key, known)

    def file_problems(self, arguments: list[str]) -> Iterator[str]:
        words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
        for name in [value for flag, value in pairwise(words) if flag == "--config"]:
            if not Path(name).is_file():
                raise InputError(f"no such config file: {name}")
            try:
                settings = yaml.safe_load(Path(name).read_bytes()) or {}
            except yaml.YAMLError as error:
                raise InputError(f"{name} is not valid YAML: {error}") from error
            if not isinstance(settings, dict):
                raise InputError(f"{name} must hold settings as `key: value` lines.")
            check_version(name, settings.get("format_version", 1), FORMAT_VERSION)
            yield from (f"{name}: {problem}" for problem in self.unknown_keys(flatten(settings)))


def parse(arguments: list[str]) -> tuple[TrainConfig, dict[str, Any], str]:
    """The run's settings, the Trainer's, and all of them as YAML."""
    parser = TrainParser()
    parsed = parser.parse(arguments, parser.file_problems(arguments))
    built = parser.instantiate(parsed)
    config = TrainConfig(**{field.name: built[field.name] for field in fields(TrainConfig)})
    return config, dict(vars(built.trainer)), parser.dump(parsed)


def main(arguments: list[str]) -> None:
    for library in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(library).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", message=".*does not have many workers")  # masking a batch takes a millisecond
    warnings.filterwarnings("ignore", message=".*LeafSpec.*is deprecated")  # between Lightning and torch
    if model := train(*parse(arguments)):
        print(model)
