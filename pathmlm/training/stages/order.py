"""The stage that teaches a frozen model which paths to prefer."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from lightning import Trainer

from pathmlm.data.cache.store import Example, Store
from pathmlm.data.collate import Collator, Masked, MaskedExample, Part
from pathmlm.errors import InputError
from pathmlm.model.autoregressive import require_masked
from pathmlm.model.heads.length import OrderHead
from pathmlm.model.io.checkpoint import load_any
from pathmlm.model.io.folder import fingerprint
from pathmlm.model.network import Network
from pathmlm.text.layout import Kind, Layout
from pathmlm.training.config.train import ModelConfig, ObjectiveConfig
from pathmlm.training.splits import Corpora, Splits, tokenize
from pathmlm.training.stages.autoregressive import every_token
from pathmlm.training.stages.base import Stage
from pathmlm.training.stages.order_module import OrderBatch, OrderModule
from pathmlm.training.stages.rewards import find_reward


class OrderStage(Stage):
    steps_setting = "order.steps"
    needs_references = True
    own_settings = "order"
    losses = ("preference_loss", "preference_accuracy", "order_loss", "reward_gain")
    other_metrics = ("best_reward_gain",)

    def own_problems(self) -> Iterator[str]:
        config = self.config
        yield from config.order.problems()
        if config.objective != ObjectiveConfig() or config.model != ModelConfig(config.model.name):
            yield "`stage: order` trains the order head alone. Leave out objective.*, and model.* except the name."
        if config.data.streaming and config.order.sources is None:
            yield "not all of a stream can be rolled out. Set order.sources."

    @property
    def picks_sources(self) -> bool:
        return True

    def heads(self, kind: Kind) -> list[str]:
        return ["order"]

    @cached_property
    def reference(self) -> Network:
        return require_masked(load_any(self.config.model.name), "`stage: order`")

    def check_start(self, corpora: Corpora, kind: Kind) -> dict[str, str]:
        if kind != "pair" or self.reference.layout.kind != "pair":
            raise InputError(
                f"`stage: order` needs rows with a source, and a model that was trained on such rows. Check "
                f"{corpora.name} and {self.config.model.name}."
            )
        find_reward(self.config.order.reward, "order.reward")
        return {"the starting model's hash": fingerprint(self.reference)}

    def fit_to_data(self, network: Network, examples: Store, resumed: bool) -> None:
        self._with_order_head(network).requires_grad_(False).heads["order"].requires_grad_(True)

    def splits(self, corpora: Corpora, layout: Layout) -> Splits:
        return tokenize(corpora, self.config, layout, self.config.order.sources)

    def epoch_size(self, splits: Splits) -> int:
        found = splits.train.source_count()
        return min(found, self.config.order.sources or found)

    def notes(self, splits: Splits) -> list[str]:
        count, config = self.epoch_size(splits), self.config.order
        passes = config.steps + (config.group_size - 1) * config.steps * (config.steps - 1) // 2
        return [f"The first epoch rolls out {count} sources, at {passes} passes each. Later ones are far quicker."]

    def targets(self, splits: Splits, layout: Layout, trainer: Trainer) -> Store:
        store = Store.create()
        for source in splits.train.sources(self.config.order.sources):
            store.add(Example(source, ()))
        return store.finish()

    def collator(self, network: Network, micro_size: int) -> "SourceCollator":
        return SourceCollator(network.layout, every_token, self.config.seed, micro_size)

    def module(self, network: Network) -> OrderModule:
        return OrderModule(network, self.config, self._with_order_head(self.reference))

    def _with_order_head(self, network: Network) -> Network:
        """A new head orders alike whatever its random weights. They are the same in every run, for the cache's sake."""
        if "order" not in network.heads:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                network.add_head("order")
            network.head(OrderHead).start_from(self.config.order.spacing)
        return network


@dataclass(frozen=True)
class SourceCollator(Collator):
    """Each source with its references, and no target."""

    def validation_rows(self, store: Store) -> list[MaskedExample]:
        sources = store.sources(None)
        return [MaskedExample(Example(one, ()), Masked([], []), 0, 0, store.references(one)) for one in sources]

    def micro_batch(self, part: Part) -> OrderBatch:
        sources, references = [row.example.source for row in part.rows], [tuple(row.references) for row in part.rows]
        return OrderBatch((), part.totals, part.counts, sources=sources, references=references)
