"""jsonargparse, with our way of reporting mistakes."""

from collections.abc import Iterable, Iterator
from typing import NoReturn

from jsonargparse import ArgumentParser, Namespace, set_parsing_settings

from pathmlm.errors import InputError, refuse, unknown

set_parsing_settings(docstring_parse_attribute_docstrings=True)


class Parser(ArgumentParser):
    """Raises `InputError`, names every unknown flag with the nearest known one, and takes no abbreviations."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(message)

    def parse(self, arguments: list[str], other_problems: Iterable[str] = ()) -> Namespace:
        flags = [word[2:].partition("=")[0] for word in arguments if word.startswith("--") and " " not in word]
        refuse([*self.unknown_keys(flags), *other_problems])
        return self.parse_args(arguments)

    def flags_and_defaults(self, parsed: Namespace) -> tuple[dict[str, object], dict[str, object]]:
        """Both under dotted names."""
        return dict(parsed.items()), dict(self.get_defaults().items())

    def unknown_keys(self, keys: Iterable[str]) -> Iterator[str]:
        known = [option[2:] for option in self._option_string_actions if option.startswith("--")]
        groups = {name.rpartition(".")[0] for name in known if not name.endswith(".help")}
        # What lies below a single setting, such as a logger's arguments, is jsonargparse's to check.
        settings = tuple(f"{name}." for name in known if name not in groups)
        for key in keys:
            if key not in known and key not in groups and not key.startswith(settings):
                yield self.unknown_key(key, known)

    def unknown_key(self, key: str, known: list[str]) -> str:
        return unknown("setting", key, known)
