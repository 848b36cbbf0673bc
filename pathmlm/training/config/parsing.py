"""A run's settings, from flags and files, or from Python."""

import json
from collections.abc import Mapping
from dataclasses import fields
from functools import cache
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from jsonargparse import Namespace

from pathmlm import plugins
from pathmlm.data.readers.in_memory import Rows, as_data_set
from pathmlm.errors import InputError, check_version, refuse, unknown
from pathmlm.files import shipped_folder
from pathmlm.parser import Parser
from pathmlm.training.config.defaults import new_run_defaults, stored_defaults
from pathmlm.training.config.migration import migrated
from pathmlm.training.config.train import FORMAT_VERSION, TrainConfig, flatten
from pathmlm.training.config.trainer import TAKEN, TrainerOptions, add_trainer_flags

Config = str | PathLike[str] | Mapping[str, Any]
"""A shipped recipe's name, a YAML file, or a dict with such a file's keys."""


class Parsed(NamedTuple):
    config: TrainConfig
    options: TrainerOptions
    """The `trainer.*` settings."""
    recipe: str
    """All settings as YAML."""
    defaults: dict[str, object]
    """Those of `defaults.KEPT`, as this run has them."""


class TrainParser(Parser):
    def unknown_key(self, key: str, known: list[str]) -> str:
        group, _, name = key.partition(".")
        if group == "trainer" and name in TAKEN:
            return f"{key} is set by pathmlm: {TAKEN[name]}."
        return super().unknown_key(key, known)


@cache
def train_parser(help_flag: str | None = None) -> TrainParser:
    """It is built once for parsing, and once for each kind of help."""
    parser = TrainParser(prog="pathmlm train", description="Train one stage. The same command again resumes the run.")
    parser.add_argument("--config", action="config", help="A YAML file, or a shipped recipe's name. Later ones win.")
    parser.add_class_arguments(TrainConfig, skip={"dry_run"})
    parser.add_argument("--dry_run", action="store_true", help="Show examples, lengths, sizes and one step's time.")
    add_trainer_flags(parser, with_lightning=help_flag in (None, "--help-all"))
    return parser


def checked_arguments(words: list[str]) -> list[str]:
    """The words of `pathmlm train`, with each config found and migrated. Refuses all unknown keys at once."""
    arguments = [part for word in words for part in (word.split("=", 1) if word.startswith("--config=") else [word])]
    problems: list[str] = []
    for at in [at + 1 for at, flag in enumerate(arguments[:-1]) if flag == "--config"]:
        file = _config_file(arguments[at])
        settings = _read(file)
        current = migrated(settings, file)
        problems += [f"{file}: {problem}" for problem in train_parser().unknown_keys(current)]
        arguments[at] = file if current == settings else yaml.safe_dump(current)
    train_parser().parse(_unprinted(arguments), problems)
    return arguments


def python_arguments(config: Config, train: Rows | None = None, validation: Rows | None = None) -> list[str]:
    """`checked_arguments` for a caller in Python. A dict may hold functions. Rows replace the config's files."""
    if isinstance(config, Mapping):
        check_version("the config", config.get("format_version", 1), FORMAT_VERSION)
        settings = migrated(flatten(config), "the config")
        refuse(train_parser().unknown_keys(settings))
        arguments = _as_arguments(json.loads(json.dumps(settings, default=_as_text)))
    elif isinstance(config, str | PathLike):
        arguments = checked_arguments(["--config", fspath(config)])
    else:
        raise InputError(f"config is a {type(config).__name__}. Give a recipe's name, a YAML file or a dict.")
    folder = Path(peek(arguments).data.cache_dir)
    given = {f"data.{name}": rows for name, rows in (("train", train), ("validation", validation)) if rows is not None}
    return arguments + _as_arguments({key: as_data_set(rows, key, folder) for key, rows in given.items()})


def peek(arguments: list[str]) -> Namespace:
    """The settings before the stage's defaults are known."""
    return train_parser().parse_args(_unprinted(arguments))


def parse(arguments: list[str], stored: Mapping[str, Any] | None = None) -> Parsed:
    """Complete checked arguments. `stored` is the `pathmlm` entry of the checkpoint that the run goes on from."""
    parser, given = train_parser(), peek(arguments)
    if stored and given.resume and not given.data.train:  # a branch that names only what it changes
        recipe = migrated(flatten(yaml.safe_load(stored["recipe"])), given.resume)
        arguments = _as_arguments(recipe | {"run_dir": given.run_dir}) + arguments
    defaults = stored_defaults(stored) if stored else new_run_defaults(dict(given.items()))
    parsed = parser.parse_args([*_as_arguments(defaults), *arguments, "--format_version", str(FORMAT_VERSION)])
    built = parser.instantiate(parsed)
    config = TrainConfig(**{field.name: built[field.name] for field in fields(TrainConfig)})
    return Parsed(config, dict(vars(built.trainer)), parser.dump(parsed, "yaml", False), defaults)  # with its nulls


def _config_file(name: str) -> str:
    """A file, or else the shipped recipe or overlay of that name."""
    shipped = {file.stem: file for file in shipped_folder("configs").glob("*/*.yaml")}
    if Path(name).is_file():
        return name
    if name in shipped:
        return str(shipped[name])
    if Path(name).suffix or "/" in name:
        recipe = f" For the shipped recipe, give --config {Path(name).stem}." * (Path(name).stem in shipped)
        raise InputError(f"no such config file: {name}.{recipe}")
    raise InputError(f"{unknown('recipe', name, sorted(shipped))} Or give a YAML file.")


def _read(file: str) -> dict[str, object]:
    try:
        settings = yaml.safe_load(Path(file).read_bytes()) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{file} is not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise InputError(f"{file} must hold settings as `key: value` lines.")
    check_version(file, settings.get("format_version", 1), FORMAT_VERSION)
    return flatten(settings)


def _as_arguments(settings: Mapping[str, object]) -> list[str]:
    return ["--config", yaml.safe_dump(settings)]


def _unprinted(arguments: list[str]) -> list[str]:
    return [word for word in arguments if not word.startswith("--print_config")]


def _as_text(value: object) -> str:
    if isinstance(value, PathLike):
        return fspath(value)
    if not callable(value):
        raise InputError(
            f"a config cannot hold a {type(value).__name__}. Write it as in YAML, or give it to `train` as an argument."
        )
    return plugins.register(value)
