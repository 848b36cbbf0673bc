"""The one module that every pass goes through."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from pathmlm.model import architectures
from pathmlm.model.heads.crf import CRFHead, Lattice
from pathmlm.model.heads.length import LengthHead, LengthRegression, OrderHead, Predictions, Ranking
from pathmlm.model.packed.attention import IMPLEMENTATION, PackedAttention
from pathmlm.model.packed.batch import AttentionGroup, Cache, Ids, PackedBatch
from pathmlm.model.packed.packing import Sources
from pathmlm.model.runtime import memory
from pathmlm.model.runtime.transfer import upload
from pathmlm.text.layout import Layout

CHUNKS_KEPT = 4
"""How many chunks of logits may wait for the backward pass. Further ones are computed again in it."""

Reader = Callable[[Tensor, Tensor], dict[str, Tensor]]
"""Turns the logits [n, vocabulary] of cells [n] into named values [n, ...], so that logits are never kept."""

Head = TypeVar("Head", bound=nn.Module)


def read_gold(gold: Tensor) -> Reader:
    """Read `logp`, the log-probability of the tokens `gold` [targets, width], and `top`: whether they rank first."""

    def reader(logits: Tensor, cells: Tensor) -> dict[str, Tensor]:
        logp = logits.log_softmax(-1)
        own = logp.gather(1, gold.flatten()[cells, None])[:, 0]
        return {"logp": own, "top": own >= logp.detach().amax(-1)}

    return reader


def with_uniform(reader: Reader) -> Reader:
    """Also read `uniform`, the mean log-probability over the vocabulary, for label smoothing."""
    return lambda logits, cells: reader(logits, cells) | {"uniform": logits.mean(-1) - logits.logsumexp(-1)}


class Output(NamedTuple):
    """What a pass gives; None where it was not asked for. A tuple, so that FSDP and ZeRO find its tensors."""

    values: dict[str, Tensor]
    """The reader's values by name, [targets, width, ...], zero where nothing was read."""
    length_logits: Tensor | None
    """[sources, max_length + 1]"""
    cache: Cache | None
    hidden: Tensor | None
    """[targets, width, hidden size]"""


class Network(nn.Module):
    """A transformers masked LM, its layout and our heads."""

    OTHER_PASSES: tuple[str, ...] = ("rank", "transitions")
    """The methods beside `forward` that use weights, which FSDP must gather for them."""

    def __init__(self, backbone: PreTrainedModel, layout: Layout) -> None:
        super().__init__()
        self.backbone = backbone
        self.layout = layout
        self.heads = nn.ModuleDict()
        self.packed = backbone.config.model_type in architectures.PACKED
        self.compiles = False
        """Whether decoding goes through torch.compile."""
        self.chunks_logits = True
        self.fingerprint = ""
        """Of the weights as they were opened, where it was asked for."""
        self._banned: Tensor | None = None
        self.first_position = architectures.first_position(backbone)
        # Else transformers would choose kernels from the hub anew at each train() and eval(), and only for a model
        # that it loaded itself: a resumed run would compute with other kernels than an unbroken one.
        backbone.use_kernels = False
        if self.packed:
            backbone.set_attn_implementation(IMPLEMENTATION)

    @property
    def device(self) -> torch.device:
        return self.backbone.device

    def add_head(self, name: str) -> nn.Module:
        """Add an untrained head, and return it."""
        hidden_size, embedding_size = self.backbone.config.hidden_size, architectures.embedding_size(self.backbone)
        heads: dict[str, Callable[[], nn.Module]] = {
            "length": lambda: LengthHead(hidden_size, self.layout.max_length),
            "length_regression": lambda: LengthRegression(hidden_size),
            "crf": lambda: CRFHead(hidden_size, embedding_size),
            "order": lambda: OrderHead(hidden_size, embedding_size),
        }
        self.heads[name] = heads[name]().to(self.device)
        return self.heads[name]

    def head(self, kind: type[Head]) -> Head:
        return next(head for head in self.heads.values() if isinstance(head, kind))

    def sources(self, rows: Sequence[Ids], bucketed: bool = False) -> tuple[Sources, np.ndarray]:
        """Each source once, ready to be packed for this network, and the row there of each that was given."""
        return Sources.distinct(rows, self.layout.attention == "prefix", bucketed)

    def forward(
        self,
        batch: PackedBatch,
        reader: Reader | None = None,
        cache: Cache | None = None,
        *,
        record_cache: bool = False,
        predict_length: bool = False,
        hidden: bool = False,
    ) -> Output:
        """Encode a batch, and apply `reader` to the logits of the cells that it reads.

        `cache` holds the sources that the batch was packed without. `record_cache` and `predict_length` need a batch
        whose first group is the sources, seeing only themselves.
        """
        read = batch.ids[:0] if batch.read_cells is None else batch.places.flatten()[batch.read_cells]
        attention = PackedAttention(batch.groups, cache, record_cache, None if hidden or predict_length else read)
        states = self._encode(batch, attention)
        return Output(
            values=self._read(states.index_select(0, read), batch, reader) if reader else {},
            length_logits=self._length_logits(states, batch.groups[0]) if predict_length else None,
            cache=tuple(attention.recorded) if attention.recorded else None,
            hidden=states[batch.places] if hidden else None,
        )

    def rank(self, predictions: Predictions) -> Ranking:
        """Run the order head on the predictions of an earlier pass."""
        embeddings = self.backbone.get_input_embeddings()(predictions.tokens).detach()
        with _without_autocast(embeddings.device):
            return self.heads["order"](predictions, embeddings)

    def transitions(self, lattice: Lattice) -> Tensor:
        """Run the CRF head on the options of an earlier pass."""
        embeddings = self.backbone.get_input_embeddings()(lattice.options).detach()
        with _without_autocast(embeddings.device):
            return self.heads["crf"](lattice, embeddings)

    def banned(self) -> Tensor:
        """The ids that are neither ordinary tokens nor the closing one."""
        if self._banned is None or self._banned.device != self.device:
            ids = set(range(self.backbone.config.vocab_size)).difference(self.layout.ordinary_ids, [self.layout.sep_id])
            self._banned = upload(np.array(sorted(ids), np.int64), self.device)
        return self._banned

    def _encode(self, batch: PackedBatch, attention: PackedAttention) -> Tensor:
        """[tokens, hidden size]"""
        encoder = self.backbone.base_model
        if self.packed:
            positions = batch.positions[None] + self.first_position
            return encoder(input_ids=batch.ids[None], position_ids=positions, packed=attention)[0][0]
        # This architecture brings its own attention, which takes padded rows.
        (group,) = batch.groups
        ids = group.queries.take(batch.ids)
        real = torch.ones_like(ids, dtype=torch.bool) if group.visible is None else group.visible
        ids = ids.masked_fill(~real, self.layout.tokenizer.pad_token_id or 0)
        return group.flatten(encoder(input_ids=ids, attention_mask=real.long())[0])

    def _length_logits(self, states: Tensor, sources: AttentionGroup) -> Tensor:
        rows, head = sources.queries.take(states).float(), self.heads["length"]
        if sources.visible is None:
            means, counts = rows.mean(1), torch.ones_like(rows[:, :, :1]).sum(1)
        else:
            counts = sources.visible.sum(1, keepdim=True)
            means = (rows * sources.visible[:, :, None]).sum(1) / counts
        with _without_autocast(states.device):  # bf16 cannot tell neighbouring lengths apart
            logits = head(means).float()
            if "length_regression" in self.heads:
                return logits + self.heads["length_regression"](means, counts, logits.shape[1])
            return logits

    def _read(self, states: Tensor, batch: PackedBatch, reader: Reader) -> dict[str, Tensor]:
        assert batch.read is not None and batch.read_cells is not None

        def read(chunk: Tensor, cells: Tensor) -> dict[str, Tensor]:
            return reader(architectures.vocabulary_logits(self.backbone, chunk).float(), cells)

        # A compiled graph would be compiled anew for each number of chunks.
        if self.chunks_logits and not torch.compiler.is_compiling():
            size = max(1, memory.logits_at_once(states.device) // self.backbone.config.vocab_size)
            again = partial(checkpoint, read, use_reentrant=False) if torch.is_grad_enabled() else read
            parts = enumerate(zip(states.split(size), batch.read_cells.split(size), strict=True))
            chunks = [(read if number < CHUNKS_KEPT else again)(*part) for number, part in parts]
            values = {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}
        else:
            values = read(states, batch.read_cells)
        return {name: _as_grid(flat, batch.read) for name, flat in values.items()}


def _as_grid(values: Tensor, read: Tensor) -> Tensor:
    """[cells that were read, ...] to [targets, width, ...]."""
    grid = values.index_select(0, (read.flatten().cumsum(0) - 1).clamp(min=0))
    return grid.masked_fill(~read.reshape(-1, *[1] * (values.ndim - 1)), 0).unflatten(0, read.shape)


def _without_autocast(device: torch.device) -> torch.autocast:
    return torch.autocast("cpu" if device.type == "meta" else device.type, enabled=False)
