"""Zero-shot tasks and generation metrics at every validation, shared out among the ranks."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from lightning import Callback, Trainer

from pathmlm.data.cache.store import Store
from pathmlm.decoding.config import Decoding
from pathmlm.decoding.methods.base import Job
from pathmlm.errors import InputError
from pathmlm.evaluation.metrics import generation_metrics, own_metrics
from pathmlm.inference.devices import Batch, Executor, Result
from pathmlm.inference.generator import Generator
from pathmlm.model.network import Network
from pathmlm.scoring.config import Scoring
from pathmlm.text.layout import Kind
from pathmlm.training.config.train import EvaluationConfig
from pathmlm.training.distributed.strategies import autocast
from pathmlm.training.module import StageModule
from pathmlm.training.stages.base import Stage

if TYPE_CHECKING:  # the harness takes seconds to import
    from pathmlm.evaluation.harness.tasks import Tasks


def load_tasks(config: EvaluationConfig) -> "Tasks | None":
    if not config.tasks:
        return None
    from pathmlm.evaluation.harness.tasks import Tasks

    return Tasks(config.tasks, Path(config.data_dir) if config.data_dir else None, None)


class Evaluation(Callback):
    """Adds to the module's metrics, which are logged with the validation loss."""

    def __init__(self, stage: Stage, tasks: "Tasks | None", validation: Store | None, kind: Kind) -> None:
        self.config, self.tasks = stage.config.evaluation, tasks
        self.decoding = Decoding(steps=stage.validation_steps)
        self.own_metrics = own_metrics(self.config.metrics, "evaluation.metrics")
        if validation is None and (self.config.sources or tasks):
            raise InputError("evaluation.* runs with validation. Set data.validation or data.holdout.")
        if kind != "pair" and self.config.sources:
            raise InputError("evaluation.sources needs rows with a source. Leave it out.")
        self.references: dict[Job, list[str]] = {}
        if validation and kind == "pair":
            sources = islice(
                dict.fromkeys(example.source for example in validation.examples()), stage.validation_sources
            )
            self.references = {Job(source, None): validation.references(source) for source in sources}

    def on_validation_epoch_start(self, trainer: Trainer, module: StageModule) -> None:
        if not self.references and not self.tasks:
            return
        metrics: dict[str, float] = {}
        eager = torch.compiler.set_stance("force_eager")  # compiling would take longer than these few passes
        with module.decoder() as network, autocast(network.device, trainer.precision), eager:
            ranks = Ranks(network, trainer)
            if self.references:
                texts = [result.text for result in Generator(ranks, self.decoding).run_jobs(self.references)]
                references = list(self.references.values())
                sources = [network.layout.source_text(job.source) for job in self.references]
                metrics |= generation_metrics(texts, references, errors=False)
                metrics |= {name: own(texts, references, sources) for name, own in self.own_metrics.items()}
            if self.tasks:
                metrics |= self._task_metrics(self.tasks, ranks)
        for name, value in metrics.items():
            module.metrics.add(name, value, 1)

    def _task_metrics(self, tasks: "Tasks", executor: Executor) -> dict[str, float]:
        from pathmlm.evaluation.harness.models import HarnessModel
        from pathmlm.evaluation.report import task_values

        report = tasks.evaluate(HarnessModel(executor, Scoring(scorer=self.config.scorer)), self.config.limit)
        return {f"{task}/{metric}": value for task, metric, value, _ in task_values(report) if isinstance(value, float)}


class Ranks(Executor):
    """Each batch is done by one rank, and every rank gets all results in order."""

    def __init__(self, network: Network, trainer: Trainer) -> None:
        super().__init__(network)
        self.rank, self.size = trainer.global_rank, trainer.world_size

    def map(self, work: Callable[[Network, Batch], Result], batches: Iterable[Batch]) -> Iterator[Result]:
        shares = [[work(self.network, batch) for batch in islice(batches, self.rank, None, self.size)]] * self.size
        if self.size > 1:
            torch.distributed.all_gather_object(shares, shares[0])
        return (shares[i % self.size][i // self.size] for i in range(sum(map(len, shares))))
