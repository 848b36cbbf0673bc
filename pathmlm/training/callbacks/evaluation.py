"""Zero-shot tasks and generation metrics at every validation, shared out among the ranks."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer

from pathmlm.data.store import Store
from pathmlm.decoding.methods.parallel import Job
from pathmlm.decoding.settings import Decoding
from pathmlm.errors import InputError
from pathmlm.evaluation.metrics import generation_metrics
from pathmlm.inference.generator import run_jobs
from pathmlm.model.layout import Layout
from pathmlm.model.network import Network
from pathmlm.scoring.settings import Scoring
from pathmlm.training.config import TrainConfig
from pathmlm.training.distributed.strategies import autocast

PATH_STAGE_SOURCES = 64


class Evaluating(Callback):
    """Adds to the module's tally, which is logged with the validation loss."""

    def __init__(self, config: TrainConfig) -> None:
        self.config, wanted = config, config.evaluation
        self.decoding = Decoding(steps=wanted.steps or (config.path.steps if config.stage == "path" else None))
        self.references: dict[Job, list[str]] = {}
        self.tasks = None
        if wanted.tasks:
            from pathmlm.evaluation.tasks import Tasks  # the harness takes seconds to import

            self.tasks = Tasks(wanted.tasks, Path(wanted.data_dir) if wanted.data_dir else None, None)

    def take_sources(self, validation: Store | None, layout: Layout) -> None:
        count = self.config.evaluation.sources
        if validation is None and (count or self.tasks):
            raise InputError("evaluation.* runs with validation. Set data.validation or data.holdout.")
        if layout.kind != "pair" and count:
            raise InputError("evaluation.sources needs rows with a source. Leave it out.")
        if validation and layout.kind == "pair":
            count = PATH_STAGE_SOURCES if count is None and self.config.stage == "path" else count
            sources = islice(dict.fromkeys(example.source for example in validation.examples()), count or 0)
            self.references = {Job(source, None): validation.references(source) for source in sources}

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        if not self.references and not self.tasks:
            return
        metrics: dict[str, float] = {}
        with pl_module.decoder() as network, autocast(network.device, trainer.precision):
            spread = partial(_over_ranks, trainer, network)
            if self.references:
                texts = [result.text for result in run_jobs(self.references, self.decoding, spread)]
                metrics |= generation_metrics(texts, list(self.references.values()), errors=False)
            if self.tasks:
                metrics |= self._task_metrics(network, spread)
        for name, value in metrics.items():
            pl_module.tally.add(name, value, 1)

    def _task_metrics(self, network: Network, spread: Any) -> dict[str, float]:
        from pathmlm.evaluation.harness import HarnessModel
        from pathmlm.evaluation.report import task_values

        assert self.tasks is not None
        scoring = Scoring(scorer=self.config.evaluation.scorer, truncate=True)
        report = self.tasks.evaluate(HarnessModel(network, scoring, spread=spread), self.config.evaluation.limit)
        return {f"{task}/{metric}": value for task, metric, value, _ in task_values(report) if isinstance(value, float)}


def _over_ranks(trainer: Trainer, network: Network, work: Callable[..., Any], batches: Iterable[Any]) -> Iterator[Any]:
    """Each batch is done by one rank, and every rank gets all results in order."""
    size = trainer.world_size
    shares: list[Any] = [[work(network, batch) for batch in islice(batches, trainer.global_rank, None, size)]] * size
    if size > 1:
        torch.distributed.all_gather_object(shares, shares[0])
    return (shares[i % size][i // size] for i in range(sum(map(len, shares))))
