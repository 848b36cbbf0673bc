"""The one module that every pass goes through."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pathmlm.model import architectures
from pathmlm.model.attention import IMPLEMENTATION, Packing, Slots, SourceCache
from pathmlm.model.batch import Batch, Tokens
from pathmlm.model.heads import Filled, LengthHead, OrderHead
from pathmlm.model.layout import Layout

LOGITS_AT_ONCE = 2**24  # 64 MB in fp32: 333 positions of RoBERTa's vocabulary
CHUNKS_KEPT = 4
"""How many chunks of logits may wait for the backward pass. Further ones are computed again in it."""

Reader = Callable[[Tensor, Tensor, Tensor], dict[str, Tensor]]
"""Turns logits [n, vocabulary] at (rows [n], columns [n]) into named values [n, ...], so that logits are never kept."""


def read_gold(gold: Tensor) -> Reader:
    """Read `logp`, the log-probability of the tokens `gold` [targets, width], and `top`: whether they rank first."""

    def reader(logits: Tensor, rows: Tensor, columns: Tensor) -> dict[str, Tensor]:
        tokens, logp = gold[rows, columns], logits.log_softmax(-1)
        own = logp.gather(1, tokens[:, None])[:, 0]
        return {"token": tokens, "logp": own, "top": own >= logp.detach().amax(-1)}

    return reader


class Output(NamedTuple):
    """What a pass gives; None where it was not asked for. A tuple, so that FSDP and ZeRO find its tensors."""

    read: Any = None
    """The reader's values by name, [targets, width], zero where nothing was read."""
    source_read: Any = None
    length_logits: Tensor | None = None
    """[sources, max_length + 1]"""
    cache: SourceCache | None = None
    hidden: Tensor | None = None
    """The target's hidden states, [real tokens, hidden size], if they were asked for."""
    priority: Tensor | None = None
    """The order head's, [rows, width]."""
    spacing: Tensor | None = None
    """The order head's, [2]."""


class Network(nn.Module):
    """A transformers masked LM, its layout and our heads."""

    def __init__(self, backbone: Any, layout: Layout) -> None:
        super().__init__()
        self.backbone = backbone
        self.layout = layout
        self.heads = nn.ModuleDict()
        self.packed = backbone.config.model_type in architectures.PACKED
        self.chunks_logits = True
        self.compiles = False
        """Whether decoding is to use fixed shapes and torch.compile."""
        self.fingerprint = ""
        """Of the weights as they were opened, where it was asked for."""
        self._banned: Tensor | None = None
        self.first_position = architectures.first_position(backbone)
        if self.packed:
            backbone.set_attn_implementation(IMPLEMENTATION)

    @property
    def device(self) -> torch.device:
        return self.backbone.device

    def add_head(self, name: str) -> Any:
        """Add an untrained head, and return it."""
        hidden_size = self.backbone.config.hidden_size
        heads: dict[str, Callable[[], nn.Module]] = {
            "length": lambda: LengthHead(hidden_size, self.layout.max_length),
            "order": lambda: OrderHead(hidden_size, self.backbone.get_input_embeddings().embedding_dim),
        }
        self.heads[name] = heads[name]().to(self.device)
        return self.heads[name]

    def banned(self, device: torch.device) -> Tensor:
        """The ids that are neither ordinary tokens nor the closing one."""
        if self._banned is None or self._banned.device != device:
            ids = set(range(self.backbone.config.vocab_size)).difference(self.layout.ordinary_ids, [self.layout.sep_id])
            self._banned = torch.tensor(sorted(ids), device=device)
        return self._banned

    def allowed(self, logp: Tensor, closing: Tensor) -> Tensor:
        """Rule out special tokens in `logp` [n, vocabulary], in place, except the closing one where `closing` [n]."""
        logp[:, self.layout.sep_id].masked_fill_(~closing, -torch.inf)
        return logp.index_fill_(1, self.banned(logp.device), -torch.inf)

    def forward(
        self,
        batch: Batch | Tokens | Filled,
        where: Tensor | None = None,
        reader: Reader | None = None,
        *,
        cache: SourceCache | None = None,
        predict_length: bool = False,
        in_source: tuple[Tensor, Reader] | None = None,
        hidden: bool = False,
    ) -> Output:
        """Run a batch and apply `reader` at the target positions `where` [targets, width].

        Given sources alone, return their cache (with prefix attention), which later passes over the same sources
        take as `cache`. An empty `cache` is filled by the pass, which saves the sources a pass of their own.
        `predict_length` needs the sources to be encoded, so it does not go with `cache`.
        `in_source` is a second `where` and `reader`, for sources that have one target each.
        Given filled states, run the order head alone.
        """
        if isinstance(batch, Filled):
            return self._order_pass(batch)
        if isinstance(batch, Tokens):
            return self._source_pass(batch, predict_length)
        assert where is not None and reader is not None
        if batch.target.padded:
            return self._padded_pass(batch, reader, cache)
        if not (torch.is_grad_enabled() or self.training or predict_length or in_source):
            states = self._shared_pass(batch, batch.target.real if hidden else where, cache)
            return Output(
                self._read(states[where[batch.target.real]], where, reader), hidden=states if hidden else None
            )
        length_logits = None
        if self.layout.attention == "prefix":
            states = self._run(Packing.prefix(batch, cache))
            split = len(states) - int(batch.target.lengths.sum())
            source_states, target_states = states[:split], states[split:]
            if predict_length:
                length_logits = self._length_logits(source_states, batch.source)
        else:
            joined, in_target = batch.joined()
            states = self._separately(joined)
            source_states, target_states = states[~in_target], states[in_target]
            if predict_length:  # in a pass of its own: these source states have seen how long the target is
                length_logits = self._source_pass(batch.source, True).length_logits
        read = self._read(target_states[where[batch.target.real]], where, reader)
        source_read = in_source and self._read(source_states[in_source[0][batch.source.real]], *in_source)
        return Output(read, source_read, length_logits, hidden=target_states if hidden else None)

    def _shared_pass(self, batch: Batch, wanted: Tensor, cache: SourceCache | None) -> Tensor:
        """The targets' states, valid where `wanted` [targets, width]. Equal targets of one source run once."""
        distinct, row = batch.distinct()
        places = Slots.of(distinct.target).places[row]
        count = int(distinct.target.lengths.sum())
        needed = places[wanted].unique()
        if self.layout.attention == "prefix":
            packing = Packing.prefix(distinct, cache)
            start = len(packing.ids) - count
            states = self._run(packing, start + needed)[start:]
        else:
            joined, in_target = distinct.joined()
            states = self._separately(joined, in_target.nonzero()[needed, 0])[in_target]
        return states[places[batch.target.real]]

    def _padded_pass(self, batch: Batch, reader: Reader, cache: SourceCache | None) -> Output:
        """Reads every position."""
        states, (count, width) = self._run(Packing.prefix(batch, cache)), batch.target.ids.shape
        places = torch.arange(count * width, device=states.device)
        values = self._values(states, places // width, places % width, reader)
        return Output({name: flat.view(count, width) for name, flat in values.items()}, hidden=states)

    def _source_pass(self, source: Tokens, predict_length: bool) -> Output:
        if self.layout.attention == "prefix":
            packing = Packing.separate(source, record=True)
            states = self._run(packing, None if predict_length else packing.ids[:0])
            logits = self._length_logits(states, source) if predict_length else None
            return Output(length_logits=logits, cache=packing.recorded)
        return Output(length_logits=self._length_logits(self._separately(source), source) if predict_length else None)

    def _order_pass(self, filled: Filled) -> Output:
        head, embeddings = self.heads["order"], self.backbone.get_input_embeddings()(filled.target.ids).detach()
        with torch.autocast(self.device.type, enabled=False):
            residual, spacing = head(filled, embeddings)
        return Output(priority=filled.logp + residual, spacing=spacing)

    def _separately(self, tokens: Tokens, wanted: Tensor | None = None) -> Tensor:
        """States [real tokens, hidden size] with full attention inside each row."""
        if self.packed:
            return self._run(Packing.separate(tokens), wanted)
        ids = tokens.ids.masked_fill(~tokens.real, self.layout.tokenizer.pad_token_id or 0)
        return self.backbone.base_model(input_ids=ids, attention_mask=tokens.real.long())[0][tokens.real]

    def _run(self, packing: Packing, wanted: Tensor | None = None) -> Tensor:
        packing.wanted = wanted
        positions = packing.positions[None] + self.first_position
        return self.backbone.base_model(input_ids=packing.ids[None], position_ids=positions, packing=packing)[0][0]

    def _length_logits(self, states: Tensor, source: Tokens) -> Tensor:
        rows = source.real.nonzero()[:, 0]
        sums = torch.zeros(len(source.ids), states.shape[1], device=states.device).index_add(0, rows, states.float())
        head = self.heads["length"]
        with torch.autocast(states.device.type, enabled=False):  # bf16 cannot tell neighbouring lengths apart
            return head((sums / source.lengths[:, None]).to(next(head.parameters()).dtype)).float()

    def _read(self, states: Tensor, where: Tensor, reader: Reader) -> dict[str, Tensor]:
        rows, columns = where.nonzero(as_tuple=True)
        return {
            name: flat.new_zeros(*where.shape, *flat.shape[1:]).index_put((rows, columns), flat)
            for name, flat in self._values(states, rows, columns, reader).items()
        }

    def _values(self, states: Tensor, rows: Tensor, columns: Tensor, reader: Reader) -> dict[str, Tensor]:
        size = max(1, LOGITS_AT_ONCE // self.backbone.config.vocab_size if self.chunks_logits else len(states))

        def read(chunk: Tensor, *at: Tensor) -> dict[str, Tensor]:
            return reader(architectures.vocabulary_logits(self.backbone, chunk).float(), *at)

        again = partial(checkpoint, read, use_reentrant=False) if torch.is_grad_enabled() else read
        parts = enumerate(zip(states.split(size), rows.split(size), columns.split(size), strict=True))
        chunks = [(read if number < CHUNKS_KEPT else again)(*part) for number, part in parts]
        return {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}
