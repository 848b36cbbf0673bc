"""Loggers that a resumed run continues."""

import csv
import io
import logging
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only
from torch.utils.tensorboard.summary import hparams

from pathmlm.errors import InputError
from pathmlm.files import write_text, writing
from pathmlm.training.checkpoints.folder import read_metrics

log = logging.getLogger(__name__)


class MetricsFile(Logger):
    """metrics.csv. Lightning's CSVLogger deletes an existing file; this one keeps the rows up to the resumed step."""

    name = "pathmlm"
    version = ""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.columns = ["step"]
        self.size = -1
        """In bytes, as this logger left it. At another size, a spreadsheet has saved it in its own way."""

    @rank_zero_only
    def rewind(self, step: int, expected: bool) -> None:
        """Drop the rows after `step`: they are about to be made again. If `expected`, there should be earlier ones."""
        if expected and not self.path.exists():
            log.warning("%s is missing. A new one begins after step %d.", self.path, step)
        self._rewrite([row for row in self._rows() if not row["step"].isdecimal() or int(row["step"]) <= step])

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"step": str(step), **{name: f"{value:.7g}" for name, value in metrics.items()}}
        if not row.keys() <= set(self.columns) or not self.path.exists() or self.path.stat().st_size != self.size:
            self._rewrite([*self._rows(), row])
            return
        with writing(self.path), self.path.open("a", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, self.columns, lineterminator="\n").writerow(row)
        self.size = self.path.stat().st_size

    def log_hyperparams(self, *args: object, **kwargs: object) -> None:
        """They are in config.yaml."""

    def _rows(self) -> list[dict[str, str]]:
        try:
            return read_metrics(self.path) if self.path.exists() else []
        except InputError as error:
            aside = next(path for n in count(1) if not (path := self.path.with_suffix(f".{n}.csv")).exists())
            self.path.rename(aside)
            log.warning("%s It is kept as %s, and a new one begins.", error, aside.name)
            return []

    def _rewrite(self, rows: list[dict[str, str]]) -> None:
        self.columns = list(dict.fromkeys(["step", *(name for row in rows for name in row)]))
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_text(self.path, text.getvalue())
        self.size = self.path.stat().st_size


class ResumedTensorBoard(TensorBoardLogger):
    def rewind(self, step: int) -> None:
        """Hide the events after `step`. To be called before the trainer starts."""
        self._kwargs["purge_step"] = step + 1

    @rank_zero_only
    def log_settings(self, settings: Mapping[str, object], metric: str) -> None:
        """Lightning's `log_hyperparams` would log a value for `metric`, and keep the hparams.yaml of a first start."""
        plain = {key: one if isinstance(one, int | float | str) else str(one) for key, one in settings.items()}
        for summary in hparams(plain, {metric: 0}):
            self.experiment.file_writer.add_summary(summary)
        self.hparams = plain
        Path(self.log_dir, self.NAME_HPARAMS_FILE).unlink(missing_ok=True)
        self.save()
