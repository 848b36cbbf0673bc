"""The stages by name."""

from pathmlm.training.stages.autoregressive import AutoregressiveStage
from pathmlm.training.stages.base import Stage
from pathmlm.training.stages.path import PathStage

STAGES: dict[str, type[Stage]] = {"finetune": Stage, "path": PathStage, "autoregressive": AutoregressiveStage}
