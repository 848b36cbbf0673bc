"""Results that are written down as they come, so that an interrupted evaluation continues where it stopped."""

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

from tqdm import tqdm

from pathmlm.files import whole_lines, writing
from pathmlm.randomness import seed_at

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")


class Journal:
    """`identity` names the model and the settings: entries under another are not used. No `path`, no memory."""

    def __init__(self, path: Path | None = None, identity: str = "") -> None:
        self.path, self.identity = path, identity
        self.known: dict[int, object] = {}
        for line in whole_lines(path) if path and path.exists() else ():
            with suppress(ValueError, TypeError):  # a damaged entry is made again
                self.known.update([json.loads(line)])

    def answers(
        self, label: str, questions: Sequence[object], answer: Callable[[list[int]], Iterable[Answer]]
    ) -> list[Answer]:
        """One JSON value per question. `answer` is given the indices of those that have none yet."""
        keys = [seed_at(self.identity, label, index, repr(question)) for index, question in enumerate(questions)]
        found = {key: cast(Answer, self.known[key]) for key in keys if key in self.known}
        if found:
            log.info("Continuing: %d of %d results are in %s.", len(found), len(keys), self.path)
        if missing := [index for index, key in enumerate(keys) if key not in found]:
            shown = tqdm(answer(missing), label, len(keys), initial=len(found), disable=None if self.identity else True)
            for index, value in zip(missing, shown, strict=True):
                found[keys[index]] = value
                if self.path:
                    with writing(self.path), self.path.open("a", encoding="utf-8") as file:
                        print(json.dumps([keys[index], value]), file=file)
        return [found[key] for key in keys]


def journal_of(output: Path) -> Path:
    return output.with_name(f"{output.name}.journal")
