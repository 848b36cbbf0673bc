"""From settings to a stage with its network and its tokenised data: all of a run that needs no trainer."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from pathmlm.errors import refuse
from pathmlm.model.network import Network
from pathmlm.randomness import seed_at
from pathmlm.text.layout import Kind
from pathmlm.training.config.train import TrainConfig
from pathmlm.training.splits import Corpora, Splits, open_corpora
from pathmlm.training.stages.base import Stage
from pathmlm.training.stages.registry import stage_for
from pathmlm.training.starting_model import layout_kind, set_up


class Opened(NamedTuple):
    """The files have been looked at, and nothing long has been done."""

    stage: Stage
    corpora: Corpora
    kind: Kind
    hashes: dict[str, str]
    """Of the models that the stage reads."""

    def network_and_splits(self, load: Callable[[], Network], resumed: bool) -> tuple[Network, Splits]:
        stage = self.stage
        torch.manual_seed(seed_at("heads", stage.config.seed))
        network = load()
        set_up(network, stage.config.model, self.kind, self.corpora.conversational, resumed)
        splits = stage.splits(self.corpora, network.layout)
        stage.fit_to_data(network, splits.train, resumed)
        return network, splits


def open_stage(config: TrainConfig) -> Opened:
    corpora = open_corpora(config.data)
    stage, kind = stage_for(config, corpora), layout_kind(corpora.kind, config)
    refuse(stage.problems())
    return Opened(stage, corpora, kind, stage.check_start(corpora, kind))
