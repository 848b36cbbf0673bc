"""The one module that every pass goes through."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from pathmlm.model import architectures
from pathmlm.model.heads.base import ABSENT, Features, Head, Sizes, SourceStates
from pathmlm.model.heads.registry import head_class
from pathmlm.model.packed.attention import IMPLEMENTATION, PackedAttention
from pathmlm.model.packed.batch import Cache, PackedBatch
from pathmlm.model.packed.packing import Sources
from pathmlm.model.packed.skipping import skip_for_targets
from pathmlm.model.projection import LabelReader, Offer, OutputProjection, Reader, Shortlist
from pathmlm.model.runtime import memory
from pathmlm.model.runtime.optimize import optimize
from pathmlm.model.runtime.transfer import upload
from pathmlm.model.usage import Usage
from pathmlm.text.layout import Layout
from pathmlm.text.spans import FIRST_SPAN
from pathmlm.text.tokenizer import Ids

CHUNKS_KEPT = 4
"""How many chunks of logits may wait for the backward pass. Further ones are computed again in it."""


class Output(NamedTuple):
    """What a pass gives; None where it was not asked for. A tuple, so that FSDP and ZeRO find its tensors."""

    values: dict[str, Tensor]
    """The reader's values by name, [targets, width, ...], zero where nothing was read."""
    hidden: Tensor
    """[targets, width, hidden size]"""
    source: SourceStates
    length_logits: Tensor
    """[targets, max_length + 1]"""
    cache: Cache | None


class Network(nn.Module):
    """A transformers masked LM, its layout, its output projection and our heads."""

    OTHER_PASSES: tuple[str, ...] = ("with_weights",)
    """The methods beside `forward` that use weights, which FSDP must gather for them."""

    def __init__(self, backbone: PreTrainedModel, layout: Layout) -> None:
        super().__init__()
        self.backbone = backbone
        self.layout = layout
        self.heads = nn.ModuleDict()
        self.usage = Usage()
        self.projection = OutputProjection(range(backbone.config.vocab_size), backbone.config.vocab_size)
        self.shortlist: Shortlist | None = None
        """What decoding projects with, once a model that has a shortlist is optimised."""
        self.packed = backbone.config.model_type in architectures.PACKED
        self.compiles = False
        """Whether decoding goes through torch.compile."""
        self.chunks_logits = True
        self.fingerprint = ""
        """Of the weights as they were opened, where it was asked for."""
        self.first_position = architectures.first_position(backbone)
        # Else transformers would choose kernels from the hub anew at each train() and eval(), and only for a model
        # that it loaded itself: a resumed run would compute with other kernels than an unbroken one.
        backbone.use_kernels = False
        if self.packed:
            backbone.set_attn_implementation(IMPLEMENTATION)
        skip_for_targets(backbone, layout.skipped_layers)

    @property
    def device(self) -> torch.device:
        return self.backbone.device

    def add_head(self, name: str) -> Head:
        """Add an untrained head, and return it."""
        config, embedding = self.backbone.config, architectures.embedding_size(self.backbone)
        head = head_class(name)(Sizes(config.hidden_size, embedding, config.vocab_size, self.layout.max_length))
        self.heads[name] = head.to(self.device)
        return head

    def heads_with(self, method: str) -> list[Head]:
        """The heads that override this method of `Head`."""
        return [head for head in self._heads() if getattr(type(head), method) is not getattr(Head, method)]

    def needs(self, feature: str) -> bool:
        """Whether any head has this feature among its `needs`."""
        return any(feature in head.needs for head in self._heads())

    @property
    def candidates(self) -> int:
        """How many candidates its heads are shown at each position; 0 if none needs them."""
        return max([0, *(head.candidates for head in self._heads() if "candidates" in head.needs)])

    def optimized(self, int8: bool = False, stored: Mapping[str, Tensor] | None = None) -> Self:
        """Rebuild the backbone in place, for inference alone. `stored` holds its weights in int8, if it has any."""
        self.shortlist = self.shortlist or self.present_shortlist()
        for head in self.heads_with("prepare"):
            head.prepare(cast(nn.Embedding, self.backbone.get_input_embeddings()).weight.detach())
        optimize(self.backbone, int8, self.compiles, projects=self.shortlist is None, stored=stored)
        skip_for_targets(self.backbone, self.layout.skipped_layers)  # the layers are new
        return self

    def present_shortlist(self) -> Shortlist | None:
        """Its layout's shortlist, if it has one, with the present weights."""
        return Shortlist(self.layout.shortlist, self.backbone).to(self.device) if self.layout.shortlist else None

    def sources(self, rows: Sequence[Ids], bucketed: bool = False) -> tuple[Sources, np.ndarray]:
        """Each source once, ready to be packed for this network, and the row there of each that was given."""
        sources, index = Sources.distinct(rows, self.layout.attention == "prefix", bucketed)
        return sources.flagged(self.layout), index

    def forward(
        self,
        batch: PackedBatch,
        reader: Reader | None = None,
        cache: Cache | None = None,
        *,
        record_cache: bool = False,
        predict_length: bool = False,
        hidden: bool = False,
        projection: OutputProjection | None = None,
    ) -> Output:
        """Encode a batch, and apply `reader` to the prediction at the cells that it reads.

        `cache` holds the sources that the batch was packed without. `record_cache` and `predict_length` need a batch
        whose first group is the sources, seeing only themselves.
        """
        read = batch.ids[:0] if batch.read_cells is None else batch.places.flatten()[batch.read_cells]
        reads_source = predict_length or self.needs("source")
        reads_all = hidden or batch.source_flags is not None or (reads_source and cache is None)
        wanted = None if reads_all else read
        attention = PackedAttention(batch.groups, cache, record_cache, wanted, batch.source_ids is not None)
        states = self._encode(batch, attention)
        if attention.recorded and self.needs("source"):
            attention.recorded.append(states[: batch.groups[0].tokens])
        source = _source_states(batch, (states if cache is None else cache[-1]) if reads_source else None)
        values = {}
        if reader:
            offer = None if batch.source_flags is None else self._offer(states[batch.places], batch, reader, source)
            values = self._read(
                states.index_select(0, read), batch, reader, source, projection or self.projection, offer
            )
        return Output(
            values=values,
            hidden=states[batch.places] if hidden else ABSENT,
            source=source,
            length_logits=self._sum_heads("length_logits", source) if predict_length else ABSENT,
            cache=tuple(attention.recorded) if attention.recorded else None,
        )

    def run_heads(self, method: str, features: Features, *arguments: object) -> list[Any]:
        """Call `losses`, `choose`, `rank` or `value` on every head that has it, with an earlier pass's features."""
        return self.with_weights(partial(self._call_heads, method, features._replace(embed=self._embed), *arguments))

    def with_weights(self, work: Callable[[], list[Any]]) -> list[Any]:
        """Do work that uses weights. Tensors as arguments would make FSDP exchange the gradients a second time."""
        return work()

    def banned(self, projection: OutputProjection) -> Tensor:
        """The projection's columns that are neither ordinary tokens nor the closing one."""
        if self.device not in projection.banned:
            allowed = np.isin(projection.host_ids, [*self.layout.ordinary_ids, self.layout.sep_id])
            projection.banned[self.device] = upload(np.flatnonzero(~allowed), self.device)
        return projection.banned[self.device]

    def _heads(self) -> Iterable[Head]:
        return self.heads.values()  # type: ignore[return-value]

    def _call_heads(self, method: str, *arguments: object) -> list[Any]:
        # Without autocast, since bf16 cannot tell neighbouring lengths apart.
        with torch.autocast("cpu" if self.device.type == "meta" else self.device.type, enabled=False):
            return [head(method, *arguments) for head in self.heads_with(method)]

    def _sum_heads(self, method: str, *arguments: object) -> Tensor:
        return reduce(torch.add, self._call_heads(method, *arguments))

    def _embed(self, ids: Tensor) -> Tensor:
        return self.backbone.get_input_embeddings()(ids.masked_fill(ids >= FIRST_SPAN, self.layout.mask_id)).detach()

    def _inputs(self, batch: PackedBatch) -> dict[str, Tensor]:
        """The flat sequence as the backbone takes it: as ids or, where slots may be spans, as embeddings."""
        if batch.source_flags is None or batch.source_ids is None or not batch.places.numel() or batch.lacks_spans:
            return {"input_ids": batch.ids[None]}
        is_span, source = batch.ids >= FIRST_SPAN, self._embed(batch.source_ids.clamp(min=0))
        tokens = self.backbone.get_input_embeddings()(batch.ids.masked_fill(is_span, 0))
        spans = self._call_heads("embed_spans", batch.ids[batch.places], source.float())[-1].flatten(0, 1)
        return {
            "inputs_embeds": spans.index_select(0, batch.cells.clamp(min=0))
            .to(tokens)
            .where(is_span[:, None], tokens)[None]
        }

    def _offer(self, hidden: Tensor, batch: PackedBatch, reader: Reader, source: SourceStates) -> Offer:
        """The spans at every cell, flat. The padding of a target repeats its last slot, and so places nothing new."""
        assert batch.read is not None
        own = architectures.output_features(self.backbone, hidden) @ self._embed(source.ids.clamp(min=0)).mT
        features = Features(
            batch.ids[batch.places], batch.read, torch.ones_like(batch.read), hidden=hidden, source=source
        )
        labels = reader.labels if isinstance(reader, LabelReader) else None
        return Offer(*(grid.flatten(0, 1) for grid in self._call_heads("offer", features, own.float(), labels)[-1]))

    def _encode(self, batch: PackedBatch, attention: PackedAttention) -> Tensor:
        """[tokens, hidden size]"""
        encoder = self.backbone.base_model
        if self.packed:
            positions = batch.positions[None] + self.first_position
            return encoder(**self._inputs(batch), position_ids=positions, packed=attention)[0][0]
        # This architecture brings its own attention, which takes padded rows.
        (group,) = batch.groups
        ids = group.queries.take(batch.ids)
        real = torch.ones_like(ids, dtype=torch.bool) if group.visible is None else group.visible
        ids = ids.masked_fill(~real, self.layout.tokenizer.pad_token_id or 0)
        return group.flatten(encoder(input_ids=ids, attention_mask=real.long())[0])

    def _read(
        self,
        states: Tensor,
        batch: PackedBatch,
        reader: Reader,
        source: SourceStates,
        projection: OutputProjection,
        offer: Offer | None,
    ) -> dict[str, Tensor]:
        assert batch.read is not None and batch.read_cells is not None

        def read(chunk: Tensor, cells: Tensor) -> dict[str, Tensor]:
            logits = projection.logits(self.backbone, chunk).float()
            if source is not None and self.heads_with("token_logits"):
                added = self._sum_heads("token_logits", chunk.float(), cells // batch.places.shape[1], source)
                logits = logits + added[:, projection.ids]
            return reader(projection.prediction(logits, offer and Offer(*(part[cells] for part in offer))), cells)

        # A compiled graph would be compiled anew for each number of chunks.
        if self.chunks_logits and not torch.compiler.is_compiling():
            size = max(1, memory.logits_at_once(states.device) // len(projection.ids))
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


def _source_states(batch: PackedBatch, states: Tensor | None) -> SourceStates:
    """Each target's source, with its part of the flat `states` if they are given. Packed questions have none."""
    ids, starts = batch.source_ids, batch.source_starts
    if ids is None or starts is None:
        return ABSENT
    if states is None:
        return SourceStates(ids)
    places = (starts[:, None] + torch.arange(ids.shape[1], device=ids.device)).clamp(max=len(states) - 1)
    hidden = states.index_select(0, places.flatten()).unflatten(0, ids.shape)
    return SourceStates(ids, hidden.float().masked_fill(ids[..., None] < 0, 0), cast(Tensor, batch.source_flags))


@contextmanager
def without_dropout(network: Network) -> Iterator[None]:
    training = network.training
    try:
        network.eval()
        yield
    finally:
        network.train(training)
