"""Zero-shot tasks, generation metrics and sample texts at every validation, shared out among the ranks."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from tqdm import tqdm

from pathmlm.decoding.config import Decoding
from pathmlm.decoding.methods.base import Job
from pathmlm.errors import InputError
from pathmlm.evaluation.metrics import generation_metrics, own_metrics
from pathmlm.inference.devices import Executor, Result, Work
from pathmlm.inference.generator import Generator
from pathmlm.model.network import Network
from pathmlm.scoring.config import Scoring
from pathmlm.text.tokenizer import Ids
from pathmlm.training.config.train import EvaluationConfig
from pathmlm.training.module import StageModule
from pathmlm.training.stages.base import Stage

if TYPE_CHECKING:  # the harness takes seconds to import
    from pathmlm.evaluation.harness.tasks import Tasks

TEXT_TOKENS = 24
"""How far a sample continues a plain text."""


def load_tasks(config: EvaluationConfig) -> "Tasks | None":
    if not config.tasks:
        return None
    from pathmlm.evaluation.harness.tasks import Tasks

    return Tasks(config.tasks, Path(config.data_dir) if config.data_dir else None, None)


class Evaluation(Callback):
    """Adds to the module's metrics, which are logged with the validation loss, and shows `samples` texts."""

    def __init__(self, stage: Stage, tasks: "Tasks | None", samples: int = 0, in_terminal: bool = False) -> None:
        self.config, self.tasks, self.in_terminal = stage.config.evaluation, tasks, in_terminal
        self.decoding, validation = Decoding(stage.validation_steps, paths=1), stage.splits.validation
        self.own_metrics = own_metrics(self.config.metrics, "evaluation.metrics")
        if validation is None and (self.config.sources or tasks):
            raise InputError("evaluation.* runs with validation. Set data.validation or data.holdout.")
        if stage.kind != "pair" and self.config.sources:
            raise InputError("evaluation.sources needs rows with a source. Leave it out.")
        self.references: dict[Ids, list[str]] = {}
        self.shown: list[Ids] = []
        if validation and stage.kind == "pair":
            sources = list(dict.fromkeys(example.source for example in validation.examples()))
            self.references = {source: validation.references(source) for source in sources[: stage.validation_sources]}
            self.shown = sources[:samples]
        elif validation and stage.writes:  # the model goes on from the first half of a plain text
            self.decoding = Decoding(max_tokens=(most := min(TEXT_TOKENS, stage.network.layout.max_length // 4)))
            examples = islice(validation.examples(), samples)
            self.shown = [source + target[: min(most, len(target) // 2)] for source, target in examples]

    def on_validation_epoch_start(self, trainer: Trainer, module: StageModule) -> None:
        if not self.references and not self.tasks:
            return
        metrics: dict[str, float] = {}
        with _on_all_ranks(trainer, module) as ranks:
            if self.references:
                sources, texts = self._decode(ranks, self.references)
                references = list(self.references.values())
                metrics |= generation_metrics(texts, references, errors=False, sources=sources)
                metrics |= {name: own(texts, references, sources) for name, own in self.own_metrics.items()}
            if self.tasks:
                metrics |= self._task_metrics(self.tasks, ranks)
        for name, value in metrics.items():
            module.metrics.add(name, value, 1)

    def on_validation_end(self, trainer: Trainer, module: StageModule) -> None:
        if not self.shown or trainer.sanity_checking:
            return
        with _on_all_ranks(trainer, module) as ranks:
            rows = list(map(list, zip(*self._decode(ranks, self.shown), strict=True)))
        shown = "\n".join(f"source  {source!r}\ntext    {text!r}" for source, text in rows)
        if self.in_terminal and trainer.is_global_zero:
            tqdm.write(indent(shown, "  "), file=sys.stderr)
        for logger in trainer.loggers if trainer.is_global_zero else []:
            if isinstance(logger, TensorBoardLogger):  # it reads Markdown, in which indented lines stay as they are
                logger.experiment.add_text("validation/samples", indent(shown, "    "), trainer.global_step)
            elif log_text := getattr(logger, "log_text", None):  # as Weights & Biases has
                log_text("validation/samples", columns=["source", "text"], data=rows, step=trainer.global_step)

    def _decode(self, executor: Executor, sources: Collection[Ids]) -> tuple[list[str], list[str]]:
        """The sources as text, and the model's texts for them."""
        generator, layout = Generator(executor, self.decoding), executor.network.layout
        jobs = [Job(layout.shorten(source, generator.limit, "start"), None) for source in sources]
        return list(map(layout.source_text, sources)), [result.text for result in generator.run_jobs(jobs)]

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

    def map(self, work: Callable[[Network, Work], Result], batches: Iterable[Work]) -> Iterator[Result]:
        shares = [[work(self.network, batch) for batch in islice(batches, self.rank, None, self.size)]] * self.size
        if self.size > 1:
            torch.distributed.all_gather_object(shares, shares[0])
        return (shares[i % self.size][i // self.size] for i in range(sum(map(len, shares))))


@contextmanager
def _on_all_ranks(trainer: Trainer, module: StageModule) -> Iterator[Executor]:
    with module.decoder() as network:
        yield Ranks(network, trainer)
