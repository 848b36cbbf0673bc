"""The stages, by the name that a config gives, and by its data."""

from pathmlm.errors import InputError, refuse
from pathmlm.training.config.train import TrainConfig
from pathmlm.training.stages.autoregressive import AutoregressiveStage
from pathmlm.training.stages.base import Stage
from pathmlm.training.stages.path.stage import PathStage
from pathmlm.training.stages.preference import PreferenceStage
from pathmlm.training.stages.questions import QuestionStage
from pathmlm.training.stages.splits import open_corpora

STAGES: dict[str, type[Stage]] = {
    "finetune": Stage,
    "path": PathStage,
    "preference": PreferenceStage,
    "autoregressive": AutoregressiveStage,
}


def open_stage(config: TrainConfig, by_turn: bool = False) -> tuple[Stage, dict[str, str]]:
    """Look at the files, and do nothing long. Returns the stage, and the hashes of the other models that it reads."""
    corpora = open_corpora(config.data, by_turn)
    if corpora.hold_questions and config.stage != "finetune":
        raise InputError(f"{corpora.name} holds multiple-choice questions, which only `stage: finetune` trains on.")
    stage = (QuestionStage if corpora.hold_questions else STAGES[config.stage])(config)
    refuse(stage.problems())
    return stage, stage.open(corpora)
