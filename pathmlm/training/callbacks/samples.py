"""A few decoded texts at every validation, to see what the numbers mean."""

import sys
from itertools import islice
from textwrap import indent

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from tqdm import tqdm

from pathmlm.data.cache.store import Store
from pathmlm.decoding.config import Decoding
from pathmlm.decoding.methods.base import Job
from pathmlm.inference.generator import Generator
from pathmlm.text.layout import Layout
from pathmlm.training.callbacks.evaluation import Ranks
from pathmlm.training.distributed.strategies import autocast
from pathmlm.training.module import StageModule

DEFAULT_SAMPLES = 3
TEXT_TOKENS = 24


class Samples(Callback):
    """Of plain text, it gives the first half of an example, and shows how the model goes on."""

    def __init__(self, validation: Store, layout: Layout, count: int, steps: int | None, in_terminal: bool) -> None:
        self.in_terminal = in_terminal
        if layout.kind == "pair":
            self.decoding = Decoding(steps=steps)
            self.sources = list(islice(dict.fromkeys(example.source for example in validation.examples()), count))
        else:
            self.decoding = Decoding(max_tokens=(most := min(TEXT_TOKENS, layout.max_length // 4)))
            examples = islice(validation.examples(), count)
            self.sources = [source + target[: min(most, len(target) // 2)] for source, target in examples]

    def on_validation_end(self, trainer: Trainer, module: StageModule) -> None:
        if trainer.sanity_checking:
            return
        eager = torch.compiler.set_stance("force_eager")
        with module.decoder() as network, autocast(network.device, trainer.precision), eager:
            generator = Generator(Ranks(network, trainer), self.decoding)
            jobs = [Job(network.layout.shorten(source, generator.limit, "start"), None) for source in self.sources]
            texts = [result.text for result in generator.run_jobs(jobs)]
        if not trainer.is_global_zero:
            return
        rows = [[network.layout.source_text(source), text] for source, text in zip(self.sources, texts, strict=True)]
        shown = "\n".join(f"source  {source!r}\ntext    {text!r}" for source, text in rows)
        if self.in_terminal:
            tqdm.write(indent(shown, "  "), file=sys.stderr)
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger):  # it reads Markdown, in which indented lines stay as they are
                logger.experiment.add_text("validation/samples", indent(shown, "    "), trainer.global_step)
            elif log_text := getattr(logger, "log_text", None):  # as Weights & Biases has
                log_text("validation/samples", columns=["source", "text"], data=rows, step=trainer.global_step)
