"""The stages, by the name that a config gives, and by its data."""

from pathmlm.errors import InputError
from pathmlm.training.config.train import TrainConfig
from pathmlm.training.splits import Corpora
from pathmlm.training.stages.autoregressive import AutoregressiveStage
from pathmlm.training.stages.base import Stage
from pathmlm.training.stages.order import OrderStage
from pathmlm.training.stages.path import PathStage
from pathmlm.training.stages.questions import QuestionStage

STAGES: dict[str, type[Stage]] = {
    "finetune": Stage,
    "path": PathStage,
    "order": OrderStage,
    "autoregressive": AutoregressiveStage,
}


def stage_for(config: TrainConfig, corpora: Corpora) -> Stage:
    if not corpora.hold_questions:
        return STAGES[config.stage](config)
    if config.stage != "finetune":
        raise InputError(f"{corpora.name} holds multiple-choice questions, which only `stage: finetune` trains on.")
    return QuestionStage(config)
