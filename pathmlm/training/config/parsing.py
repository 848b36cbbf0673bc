"""A run's settings, from flags and files, or from Python."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import fields
from itertools import pairwise
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple, Self

import yaml
from jsonargparse import Namespace

from pathmlm import plugins
from pathmlm.data.readers.in_memory import Rows, as_data_set
from pathmlm.errors import InputError, check_version, refuse, unknown
from pathmlm.files import shipped_folder
from pathmlm.model.io.checkpoint import step_files
from pathmlm.parser import Parser
from pathmlm.training.checkpoints.branching import resumable
from pathmlm.training.config.train import FORMAT_VERSION, TrainConfig, flatten
from pathmlm.training.config.trainer import add_trainer_flags
from pathmlm.training.run.trainer import TAKEN, Options

Config = str | PathLike[str] | Mapping[str, Any]
"""A shipped recipe's name, a YAML file, or a dict with such a file's keys."""


class Parsed(NamedTuple):
    config: TrainConfig
    options: Options
    """The `trainer.*` settings."""
    recipe: str
    """All of them as YAML."""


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
    shipped = {file.stem: file for file in shipped_folder("configs").glob("*/*.yaml")}
    if Path(name).is_file():
        return name
    if name in shipped:
        return str(shipped[name])
    if Path(name).suffix or "/" in name:
        raise InputError(f"no such config file: {name}")
    raise InputError(f"{unknown('recipe', name, sorted(shipped))} Or give a YAML file.")


def parse(arguments: list[str]) -> Parsed:
    """From the words of `pathmlm train`."""
    parser = TrainParser.of_all_settings()
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--config=") else [word])]
    arguments = [config_file(word) if flag == "--config" else word for flag, word in pairwise(["", *words])]
    return _completed(parser, arguments, parser.parse(arguments, parser.file_problems(arguments)))


def parse_config(config: Config, train: Rows | None = None, validation: Rows | None = None) -> Parsed:
    """From Python. A dict may hold plug-ins as functions. Rows take the place of the config's files."""
    parser, arguments, settings = TrainParser.of_all_settings(), [], {}
    if isinstance(config, Mapping):
        settings = flatten(config)
    elif isinstance(config, str | PathLike):
        arguments = ["--config", config_file(fspath(config))]
    else:
        raise InputError(f"config is a {type(config).__name__}. Give a recipe's name, a YAML file or a dict.")
    refuse([*parser.file_problems(arguments), *parser.unknown_keys(settings)])
    check_version("the config", settings.get("format_version", 1), FORMAT_VERSION)
    arguments += ["--config", yaml.safe_dump(json.loads(json.dumps(settings, default=_as_text)))]
    folder = Path(parser.parse_args(arguments).data.cache_dir)
    given = {f"data.{name}": rows for name, rows in (("train", train), ("validation", validation)) if rows is not None}
    arguments += ["--config", yaml.safe_dump({key: as_data_set(rows, key, folder) for key, rows in given.items()})]
    return _completed(parser, arguments, parser.parse_args(arguments))


def _completed(parser: TrainParser, arguments: list[str], parsed: Namespace) -> Parsed:
    if parsed.resume and not parsed.data.train:  # a branch that names only what it changes
        has_begun = step_files(Path(parsed.run_dir) / "checkpoints")  # and then needs its origin no more
        recipe = yaml.safe_load(resumable(parsed.run_dir if has_begun else parsed.resume)[1]["pathmlm"]["recipe"])
        parsed = parser.parse_args(["--config", yaml.safe_dump(recipe | {"run_dir": parsed.run_dir}), *arguments])
    built = parser.instantiate(parsed)
    config = TrainConfig(**{field.name: built[field.name] for field in fields(TrainConfig)})
    return Parsed(config, dict(vars(built.trainer)), parser.dump(parsed))


def _as_text(value: object) -> str:
    if isinstance(value, PathLike):
        return fspath(value)
    if not callable(value):
        raise InputError(
            f"a config cannot hold a {type(value).__name__}. Write it as in YAML, or give it to `train` as an argument."
        )
    return plugins.register(value)
