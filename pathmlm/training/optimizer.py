"""AdamW, and its learning rate as a function of the step alone, so that there is no scheduler state to save."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from transformers import get_scheduler

from pathmlm.errors import InputError
from pathmlm.model.io.checkpoint import Checkpoint
from pathmlm.model.network import Network
from pathmlm.training.config.train import OptimizerConfig

ENDLESS = ("constant", "inverse_sqrt")


def adamw(network: Network, config: OptimizerConfig, fused: bool) -> torch.optim.Optimizer:
    """The backbone and the heads have their own `peak` rates. Only matrices decay."""
    groups = []
    for part, peak in ((network.backbone, config.learning_rate), (network.heads, config.head_learning_rate)):
        for decays in (True, False):
            if parameters := [p for p in part.parameters() if p.requires_grad and (p.ndim > 1) == decays]:
                groups.append({"params": parameters, "peak": peak, "weight_decay": config.weight_decay * decays})
    return torch.optim.AdamW(groups, betas=config.betas, eps=config.epsilon, fused=fused)


@dataclass(frozen=True)
class LearningRate:
    """A schedule that runs from step `start` to step `end`."""

    config: OptimizerConfig
    end: int
    start: int = 0

    def multiplier(self, step: int) -> float:
        """The learning rate's multiplier at `step`."""
        step -= self.start
        return self._curve(step if self.config.schedule in ENDLESS else min(step, self.end - self.start))

    def notes(self, done: int, last: int) -> list[str]:
        """What to tell the user of a run that goes on from step `done` to step `last`."""
        first, final = (self.config.learning_rate * self.multiplier(step) for step in (done, last - 1))
        notes = [f"The learning rate goes from {first:.3g} to {final:.3g}; its peak is {self.config.learning_rate:g}."]
        if last > self.end and self.config.schedule not in ENDLESS:
            notes.append(
                f"The schedule ends at step {self.end}, so later steps train at {self.config.final_ratio:.0%} of the "
                f"peak. Stretch it with --optimizer.schedule_steps {last}, or restart it with "
                f"--optimizer.schedule_start {done}."
            )
        return notes

    @cached_property
    def _curve(self) -> Callable[[int], float]:
        config, length = self.config, self.end - self.start
        warmup = round(config.warmup_ratio * length)
        if config.schedule == "linear":  # unlike transformers', its first step is not at a rate of 0
            decay = max(1, length - warmup)
            return lambda step: (
                (step + 1) / warmup if step < warmup else 1 - (1 - config.final_ratio) * ((step - warmup) / decay)
            )
        decay = min(round(config.decay_ratio * length), length - warmup)
        schedules: dict[str, tuple[str, dict[str, float]]] = {
            "cosine": ("cosine_with_min_lr", {"min_lr_rate": config.final_ratio}),
            "constant": ("constant_with_warmup", {}),
            "inverse_sqrt": ("inverse_sqrt", {}),
            "warmup_stable_decay": (
                "warmup_stable_decay",
                {"num_decay_steps": decay, "min_lr_ratio": config.final_ratio},
            ),
        }
        (name, own), stand_in = schedules[config.schedule], torch.optim.SGD([torch.zeros(1)])
        return get_scheduler(name, stand_in, warmup, length, own).lr_lambdas[0]


def plan_learning_rate(config: OptimizerConfig, steps: int, start: Checkpoint | None) -> LearningRate:
    """What the settings say, or else the schedule that the run has had so far, or else one over all its `steps`."""
    facts, done = (start["pathmlm"], start["global_step"]) if start else ({"schedule_steps": steps}, 0)
    began = facts.get("schedule_start", 0)
    begins = began if config.schedule_start is None else config.schedule_start
    end = config.schedule_steps or (facts["schedule_steps"] if begins == began else steps)
    if begins > done:
        raise InputError(f"optimizer.schedule_start is {begins}, but the run starts at step {done}. Lower it.")
    if end <= begins:
        raise InputError(f"the schedule would end at step {end}, before it begins. Raise optimizer.schedule_steps.")
    return LearningRate(config, end, begins)
