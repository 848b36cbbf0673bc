"""jsonargparse, with our help page and our way of reporting mistakes."""

from collections.abc import Iterable, Iterator, Sequence
from textwrap import fill
from typing import NoReturn

from jsonargparse import ArgumentParser, Namespace, set_parsing_settings

from pathmlm.errors import InputError, refuse, unknown


def asks_for_help(arguments: Sequence[str]) -> str | None:
    """The help flag among the arguments, if there is one. Only then do parsers read the settings' docstrings."""
    flag = next((flag for flag in ("--help-all", "--help", "-h") if flag in arguments), None)
    set_parsing_settings(docstring_parse_attribute_docstrings=flag is not None)
    return flag


class Parser(ArgumentParser):
    """Raises `InputError`, names every unknown flag with the nearest known one, and takes no abbreviations."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(message)

    def parse(self, arguments: list[str], other_problems: Iterable[str] = ()) -> Namespace:
        flags = [word[2:].partition("=")[0] for word in arguments if word.startswith("--") and " " not in word]
        refuse([*self.unknown_keys(flags), *other_problems])
        return self.parse_args(arguments)

    def offer_help(self, arguments: Sequence[str], example: str, usual: str) -> None:
        """Print help and exit, if the arguments ask for it. `usual` names the flags of the short page."""
        if not (flag := asks_for_help(arguments)):
            return
        if flag == "--help-all":
            self.print_help()
            self.exit()
        positionals = [action for action in self._actions if not action.option_strings]
        print("usage:", self.prog, *(action.dest.upper() for action in positionals), "[FLAGS]\n")
        print(f"{self.description}\n\n  {example}\n")
        for action in positionals + [self._option_string_actions[f"--{name}"] for name in usual.split()]:
            name, text = (action.option_strings or [action.dest.upper()])[0], " ".join(str(action.help).split())
            default = f" Default: {action.default}." if action.default and "Default" not in text else ""
            print(fill(text + default, 110, initial_indent=f"  {name:28} ", subsequent_indent=" " * 31))
        print(f"\n`{self.prog} --help-all` lists every setting.")
        self.exit()

    def unknown_keys(self, keys: Iterable[str]) -> Iterator[str]:
        known = [option[2:] for option in self._option_string_actions if option.startswith("--")]
        groups = {name.rpartition(".")[0] for name in known if not name.endswith(".help")}
        # What lies below a single setting, such as a logger's arguments, is jsonargparse's to check.
        settings = tuple(f"{name}." for name in known if name not in groups)
        for key in keys:
            if key not in known and key not in groups and not key.startswith(settings):
                yield self.unknown_key(key, known)

    def unknown_key(self, key: str, known: list[str]) -> str:
        return unknown("setting", key, [name for name in known if name != "help"])
