"""The settings of `fit`. The field docstrings are the help text, and importing this loads no torch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pathmlm.errors import unknown

NO_TEACHER = "none"
COLUMNS = ("data.columns.source", "data.columns.target", "data.columns.references", "data.columns.messages")
OF_THE_DATA = (*COLUMNS, "data.max_length", "data.truncate", "seed")
OF_THE_MACHINE = ("trainer.accelerator", "trainer.devices", "trainer.strategy", "trainer.precision")
"""Unlike the others, these may change when `fit` resumes."""


@dataclass(frozen=True)
class FitConfig:
    """What to fit."""

    train: str
    """Rows with a source and a target: a file, a pattern of files, or a hub set."""
    run_dir: str
    """The folder for the stages, the model and the report. The same command again resumes it."""
    minutes: float | None = None
    """About how long it all may take. Default: what the data needs, up to an hour."""
    student: str = "distilbert/distilroberta-base"
    """The masked LM to train."""
    teacher: str = "google-t5/t5-small"
    """An autoregressive model to train first, or one that pathmlm has trained already. `none`: learn the references."""
    validation: str | None = None
    """Rows to choose the settings on and to report on, half each. Default: rows that are held out of training."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Those of `train` that all stages get, under dotted keys."""

    @property
    def machine(self) -> dict[str, Any]:
        return {key: value for key, value in self.settings.items() if key in OF_THE_MACHINE}

    @property
    def fixed(self) -> dict[str, Any]:
        """What a plan is made for."""
        own = {name: getattr(self, name) for name in ("train", "minutes", "student", "teacher", "validation")}
        return own | {key: value for key, value in self.settings.items() if key not in OF_THE_MACHINE}

    def problems(self) -> Iterator[str]:
        known = (*OF_THE_DATA, *OF_THE_MACHINE)
        yield from (unknown("setting", key, known) for key in self.settings if key not in known)
        if self.minutes is not None and not 0 < self.minutes < 1e6:
            yield f"minutes must be above 0, and below a million, not {self.minutes}."
