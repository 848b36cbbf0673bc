"""Running the harness inside another program: on any rank, and with nothing printed."""

import io
import os
import shutil
import subprocess
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import TypeVar

import tqdm
from lm_eval import evaluator
from lm_eval.api import task

Value = TypeVar("Value")


@contextmanager
def as_the_only_rank() -> Iterator[None]:
    """The harness gives no results where LOCAL_RANK is not 0. It also draws bars and prints, with no switch for it."""
    no_bar = partial(tqdm.tqdm, disable=True)
    with (
        _overridden(os.environ, LOCAL_RANK="0", DISABLE_MULTIPROC="1"),
        _overridden(vars(task), tqdm=no_bar),
        _overridden(vars(tqdm), tqdm=no_bar),
        _overridden(vars(evaluator), get_git_commit_hash=_commit),
        redirect_stdout(io.StringIO()),
    ):
        yield


@contextmanager
def _overridden(names: MutableMapping[str, Value], **values: Value) -> Iterator[None]:
    before = {name: names[name] for name in values if name in names}
    names.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before.keys():
            del names[name]
        names.update(before)


def _commit() -> str | None:
    """The working folder's. Outside a repository, the harness's own call lets git print a fatal error."""
    if not shutil.which("git"):
        return None
    return subprocess.run(["git", "describe", "--always"], capture_output=True, text=True).stdout.strip() or None
