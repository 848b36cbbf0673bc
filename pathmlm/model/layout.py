"""How text becomes tokens. One `Layout` is saved with a model and serves training, decoding and scoring alike."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from pathmlm.errors import InputError
from pathmlm.model.batch import Ids

Kind = Literal["pair", "text", "suffix"]
Attention = Literal["prefix", "full"]


class Continuation(NamedTuple):
    """A text to score: the first `scored` tokens of `target`. The rest of the target is given."""

    source: Ids
    target: Ids
    scored: int


@dataclass(frozen=True)
class Layout:
    """A tokenizer with the places of the special tokens.

    pair: the source is `[CLS] source [SEP]` and the target is `target [SEP]`; that last token is predicted too.
    text: one running text, `[CLS] context continuation [SEP]`, as an untouched checkpoint knows it.
    suffix: the same, after `prefix_suffix` training: the closing token is predicted, and only where a text ends.
    """

    tokenizer: Any
    kind: Kind
    attention: Attention
    max_length: int

    @cached_property
    def mask_id(self) -> int:
        return self.tokenizer.mask_token_id

    @cached_property
    def cls_id(self) -> int:
        return self.tokenizer.bos_token_id if self.tokenizer.cls_token_id is None else self.tokenizer.cls_token_id

    @cached_property
    def sep_id(self) -> int:
        return self.tokenizer.eos_token_id if self.tokenizer.sep_token_id is None else self.tokenizer.sep_token_id

    @cached_property
    def special_ids(self) -> list[int]:
        added = {index for index, token in self.tokenizer.added_tokens_decoder.items() if token.special}
        return sorted(added | set(self.tokenizer.all_special_ids))

    @cached_property
    def ordinary_ids(self) -> list[int]:
        """The tokens that may stand inside a text."""
        return sorted(set(self.tokenizer.get_vocab().values()) - set(self.special_ids))

    def fingerprint(self) -> str:
        """Changes whenever the same text would give other tokens."""
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        rules = json.loads(backend.to_str()) if backend else self.tokenizer.get_vocab()
        rules |= {"truncation": None, "padding": None}  # what the last call happened to ask for
        described = json.dumps([self.kind, self.cls_id, self.sep_id, rules], sort_keys=True)
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """Token ids with no special tokens; a literal `[SEP]` in a text stays text."""
        if not texts:
            return []
        encoded = self.tokenizer(list(texts), add_special_tokens=False, split_special_tokens=True, verbose=False)
        return [tuple(ids) for ids in encoded["input_ids"]]

    def decode(self, ids: Sequence[int]) -> str:
        return self.detokenize(ids, skip_special_tokens=True).strip()

    def detokenize(self, ids: Sequence[int], skip_special_tokens: bool = False) -> str:
        """Tokens as text, with the spaces that they hold."""
        return self.tokenizer.decode(
            list(ids), skip_special_tokens=skip_special_tokens, clean_up_tokenization_spaces=False
        )

    def pieces(self, ids: Sequence[int]) -> tuple[str, ...]:
        """Each token as it reads inside a text, for showing it."""
        for token in set(ids) - self._pieces.keys():
            self._pieces[token] = self.detokenize([self.sep_id, token]).removeprefix(self.detokenize([self.sep_id]))
        return tuple(self._pieces[token] for token in ids)

    @cached_property
    def _pieces(self) -> dict[int, str]:
        return {}

    @cached_property
    def has_newline(self) -> bool:
        return "\n" in self.detokenize(self.encode(["a\nb"])[0])

    def sources(self, texts: Sequence[str]) -> list[Ids]:
        return [(self.cls_id, *ids, *self._source_end) for ids in self.encode(texts)]

    def targets(self, texts: Sequence[str]) -> list[Ids]:
        """Whole targets. After a source, a leading space makes the first word the same token as in mid-sentence."""
        lead = " " if self.kind == "pair" else ""
        return [(*ids, self.sep_id) for ids in self.encode([lead + text.strip() for text in texts])]

    def blank(self, length: int) -> Ids:
        """The target that generation starts from: `length` masks."""
        return (self.mask_id,) * length + ((self.sep_id,) if self.kind == "text" else ())

    def continuation(self, context: str, text: str, trailing_masks: int) -> Continuation:
        """`text` after `context`, ready to be scored."""
        if self.kind == "pair":
            target = self.targets([text])[0]
            return Continuation(self.sources([context])[0], target, len(target))
        # Tokenised together, since a word's tokens depend on the space before it. A token that straddles the
        # boundary belongs to the continuation.
        alone, whole = self.encode([context.rstrip(), context + text])
        differs = (i for i, (a, b) in enumerate(zip(alone, whole, strict=False)) if a != b)
        split = next(differs, min(len(alone), len(whole)))
        return self.running(whole[:split], whole[split:], trailing_masks)

    def running(self, context: Ids, tokens: Ids, trailing_masks: int) -> Continuation:
        """The same for the tokens of a running text."""
        tail = self.blank(trailing_masks) if self.kind == "text" else ()
        return Continuation((self.cls_id, *context), tokens + tail, len(tokens))

    def shorten(self, source: Ids, length: int, keep: Literal["start", "end"]) -> Ids:
        """Cut a source to `length` tokens, its special tokens included and kept."""
        body = source[1 : len(source) - len(self._source_end)]
        room = length - 1 - len(self._source_end)
        if room < 0:
            raise InputError(f"the target alone does not fit the model's {self.max_length} tokens. Shorten it.")
        kept = body[:room] if keep == "start" else body[max(0, len(body) - room) :]
        return (self.cls_id, *kept, *self._source_end)

    @property
    def _source_end(self) -> Ids:
        return (self.sep_id,) if self.kind == "pair" else ()
