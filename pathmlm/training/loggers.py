"""Loggers that a resumed run continues."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only

from pathmlm.files import write_text, writing

Row = dict[str, str]


class MetricsFile(Logger):
    """metrics.csv. Lightning's CSVLogger deletes an existing file; this one keeps the rows up to the resumed step."""

    name = "pathmlm"
    version = ""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.columns = ["step"]

    @rank_zero_only
    def rewind(self, step: int) -> None:
        """Drop the rows after `step`: they are about to be made again."""
        self._rewrite([row for row in self._rows() if int(row["step"]) <= step])

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"step": str(step), **{name: f"{value:.7g}" for name, value in metrics.items()}}
        if not row.keys() <= set(self.columns):
            self._rewrite([*self._rows(), row])
            return
        with writing(self.path), self.path.open("a", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, self.columns, lineterminator="\n").writerow(row)

    def log_hyperparams(self, *args: object, **kwargs: object) -> None:
        """They are in config.yaml."""

    def _rows(self) -> list[Row]:
        text = self.path.read_text(encoding="utf-8") if self.path.exists() else ""
        return list(csv.DictReader(text.split("\n")[:-1]))  # a last line with no end was cut by a crash

    def _rewrite(self, rows: list[Row]) -> None:
        self.columns = list(dict.fromkeys(["step", *(name for row in rows for name in row)]))
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_text(self.path, text.getvalue())


class ResumedTensorBoard(TensorBoardLogger):
    def rewind(self, step: int) -> None:
        """Hide the events after `step`. To be called before anything is logged."""
        self._kwargs["purge_step"] = step + 1
