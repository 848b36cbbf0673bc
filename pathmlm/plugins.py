"""Your own order, scorer, masking, reward, final choice or metric.

Each is a plain function of the type below. Wherever a setting takes a built-in's name, it also takes `module.function`
and, in Python, the function itself.
"""

import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from pathmlm.errors import InputError, first_line, unknown

if TYPE_CHECKING:  # settings are checked here, and `--help` must not wait for torch
    from torch import Tensor

__all__ = ["Candidate", "Choice", "Masking", "Metric", "Order", "Reward", "ScoredText", "Scorer", "State"]


class State(Protocol):
    """A batch of paths whose masks have just been filled. Each tensor is [rows, positions]."""

    @property
    def tokens(self) -> "Tensor":
        """The token ids."""

    @property
    def logp(self) -> "Tensor":
        """The log-probability that each token had when it was last predicted; 0 where it is given."""

    @property
    def real(self) -> "Tensor":
        """False for padding."""

    @property
    def masked(self) -> "Tensor":
        """True where this step has predicted the token."""


class ScoredText(Protocol):
    """A continuation whose tokens are known."""

    @property
    def tokens(self) -> "Tensor":
        """[positions]: their ids."""

    def logp(self, masked: "Tensor") -> "Tensor":
        """One pass for each row of `masked` [rows, positions]: each masked token's log-probability, and 0 elsewhere."""


class Candidate(NamedTuple):
    """A finished path."""

    text: str
    score: float
    """The mean log-probability that its tokens had when they were last predicted."""


Order = Callable[[State], "Tensor"]
"""Gives priorities, [rows, positions]. The lowest are masked again."""
Scorer = Callable[[ScoredText], "float | Tensor"]
"""Gives the text's log-score."""
Masking = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""From a target's token ids to booleans of the same shape: what to mask. If none is true, one is drawn."""
Reward = Callable[[str, Sequence[str], str], float]
"""From a text, its references and its source to a number. Higher is better. The last argument may be left out."""
Choice = Callable[[str, Sequence[Candidate]], Sequence[float]]
"""From a source and its candidates to a number for each. The highest wins."""
Metric = Callable[[Sequence[str], Sequence[Sequence[str]], Sequence[str]], float]
"""From all texts, their references and their sources to one number."""

Function = Callable[..., Any]

_given_in_python: dict[str, Function] = {}


@dataclass(frozen=True)
class Plugin:
    """A user's function. Whatever goes wrong in it becomes a message that names it."""

    setting: str
    function: Function

    def __str__(self) -> str:
        return f"{self.setting} {name_of(self.function)}"

    def __call__(self, *arguments: object) -> Any:
        try:
            return self.function(*arguments)
        except Exception as error:
            if isinstance(error, InputError | import_module("torch").OutOfMemoryError):
                raise
            place = "".join(f" at {frame.filename}, line {frame.lineno}" for frame in inspect.trace(0)[1:2])
            advice = "" if place else " pathmlm.plugins has the arguments that it is given."
            raise InputError(f"{self} failed{place}: {error!r}.{advice}") from error

    def array(self, shape: tuple[int, ...], what: str, *arguments: object) -> np.ndarray:
        """The result of a call, which must be finite numbers of this shape."""
        result = self(*arguments)
        with suppress(TypeError, ValueError):
            values = np.asarray(result.tolist() if hasattr(result, "tolist") else result)
            if values.shape == shape and np.isfinite(values).all():
                return values
        raise self.wrong(result, what)

    def number(self, *arguments: object) -> float:
        return float(self.array((), "a finite number", *arguments))

    def wrong(self, result: object, what: str) -> InputError:
        shape = getattr(result, "shape", None)
        found = f"a {type(result).__name__} of shape {list(shape)}" if shape else repr(result)[:80]
        return InputError(f"{self} gave {found}. It must return {what}.")


def find(setting: str, given: str | Function, built_in: Collection[str]) -> Plugin:
    """The plug-in for a setting's value that is not among the names `built_in`."""
    if callable(given):
        return Plugin(setting, given)
    if given in _given_in_python:
        return Plugin(setting, _given_in_python[given])
    module, _, attribute = str(given).replace(":", ".").rpartition(".")
    if not module.strip("."):
        raise InputError(f"{unknown(setting, str(given), built_in)} Or name your own as module.function.")
    if (here := os.path.abspath("")) not in sys.path:  # noqa: PTH100
        sys.path.append(here)
    try:
        function = getattr(import_module(module), attribute)
    except (ImportError, AttributeError, SyntaxError, TypeError) as error:
        raise InputError(
            f"cannot import {setting} {given}: {first_line(error)}. Name it as module.function, with the module in the "
            "working folder or on PYTHONPATH."
        ) from error
    if not callable(function):
        raise InputError(f"{setting} {given} is not a function. Name one as module.function.")
    return Plugin(setting, function)


def problems(setting: str, given: str | Function | None, built_in: Collection[str]) -> list[str]:
    """What is wrong with a setting's value, if anything."""
    try:
        if given is not None and given not in built_in:
            find(setting, given, built_in)
    except InputError as error:
        return [str(error)]
    return []


def name_of(function: Function) -> str:
    named = getattr(function, "func", function)  # a functools.partial has no name
    return f"{getattr(named, '__module__', '')}.{getattr(named, '__qualname__', type(named).__name__)}"


def register(function: Function) -> str:
    """A name for a config, under which this process finds the function."""
    names = (f"{name_of(function)}{f'#{number}' * (number > 1)}" for number in count(1))
    name = next(name for name in names if _are_alike(_given_in_python.get(name, function), function))
    _given_in_python[name] = function
    return name


def _are_alike(one: Function, other: Function) -> bool:
    """Whether two functions have the same code and no values of their own, as when a notebook's cell is run again."""
    plain = all(
        inspect.isfunction(f) and not (f.__closure__ or f.__defaults__ or f.__kwdefaults__) for f in (one, other)
    )
    return one is other or (plain and one.__code__ == other.__code__)


def code_hash(*given: str | Function | None) -> str:
    """A hash of the plug-ins among these values: of their files, and of the arguments that they hold. Empty if none."""
    parts = []
    for value in given:
        if callable(value) or (value and ("." in value or ":" in value)):
            from datasets.fingerprint import Hasher

            function = find("plug-in", value, ()).function
            with suppress(OSError, TypeError):  # a notebook has no file
                inner = inspect.unwrap(getattr(function, "func", function))
                parts.append(inspect.getsource(inspect.getmodule(inner) or inner))
            try:
                parts.append(Hasher.hash(function))
            except Exception:  # it cannot be pickled, so its results are not used again
                parts.append(f"{function!r} {os.getpid()}")
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16] if parts else ""
