"""Classes of settings, such as `Decoding`, as keyword arguments and as help texts."""

from collections.abc import Mapping
from inspect import signature
from typing import TypeVar

from docstring_parser import DocstringStyle, parse_from_object

from pathmlm import plugins
from pathmlm.errors import refuse, unknown

Settings = TypeVar("Settings")


def settings_from(kind: type[Settings], values: Mapping[str, object]) -> Settings:
    """Build settings from keyword arguments, naming the nearest for an unknown one. A function gets a name."""
    names = list(signature(kind).parameters)
    refuse(unknown("setting", name, names) for name in values if name not in names)
    return kind(**{name: plugins.register(value) if callable(value) else value for name, value in values.items()})


def descriptions(kind: type) -> dict[str, str]:
    """The docstring of each field, on one line."""
    documented = parse_from_object(kind, DocstringStyle.GOOGLE).params
    return {field.arg_name: " ".join((field.description or "").split()) for field in documented}
