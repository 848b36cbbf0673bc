"""The stages, by the name that a config gives."""

from pathmlm.training.stages.autoregressive import AutoregressiveStage
from pathmlm.training.stages.base import Stage
from pathmlm.training.stages.order import OrderStage
from pathmlm.training.stages.path import PathStage

STAGES: dict[str, type[Stage]] = {
    "finetune": Stage,
    "path": PathStage,
    "order": OrderStage,
    "autoregressive": AutoregressiveStage,
}
