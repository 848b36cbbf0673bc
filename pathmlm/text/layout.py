"""Where the special tokens stand. A model's one `Layout` serves training, decoding and scoring alike."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from jinja2 import TemplateError

from pathmlm.errors import InputError
from pathmlm.text.codec import TargetCodec, TokenCodec
from pathmlm.text.spans import SpanCodec
from pathmlm.text.tokenizer import CONTROL, Ids, Kind, TextTokenizer

Attention = Literal["prefix", "full", "causal"]


CODECS: dict[str, type[TargetCodec]] = {"tokens": TokenCodec, "spans": SpanCodec}
"""By the name that a model folder stores."""


class Continuation(NamedTuple):
    """A text to score: the first `scored` tokens of `target`. The rest of the target is given."""

    source: Ids
    target: Ids
    scored: int


@dataclass(frozen=True)
class Layout(TextTokenizer):
    """A tokenizer with the places of the special tokens.

    pair: the source is `[CLS] source [SEP]` and the target is `target [SEP]`; that last token is predicted too.
    text: one running text, `[CLS] context continuation [SEP]`, as an untouched checkpoint knows it.
    suffix: the same, after `prefix_suffix` training: the closing token is predicted, and only where a text ends.
    """

    attention: Attention
    max_length: int
    conversational: bool = False
    """Whether its sources were conversations, so that a plain prompt is a user's message."""
    chooses: bool = False
    """Whether it was trained on multiple-choice questions."""
    codec_name: str = "tokens"
    """A key of `CODECS`."""
    blanks: bool = False
    """Whether its targets were padded with closing tokens, so that a length need only be long enough."""
    shortlist: Sequence[int] = ()
    """The tokens that decoding chooses among, if not all."""
    skipped_layers: Sequence[int] = ()
    """The layers that only the source passes through."""

    @property
    def copies(self) -> bool:
        """Whether a slot may hold a span of the source."""
        return self.codec_name == "spans"

    @cached_property
    def codec(self) -> TargetCodec:
        return CODECS[self.codec_name](self)

    def for_training(self, kind: Kind, attention: Attention, conversational: bool = False) -> Self:
        """The layout that a run trains in, and stores with its model. A model keeps its format of conversations."""
        has_format = self.trained and self.conversational
        templated = self.chat_template if has_format else bool(self.tokenizer.chat_template) and self.version > 1
        changes: dict[str, Any] = {"conversational": conversational, "chat_template": conversational and templated}
        return replace(self, kind=kind, attention=attention, trained=True, chooses=False, **changes)

    def templated(self, messages: Sequence[tuple[str, str]]) -> str:
        """Roles and contents as the chat template writes them. A special token in a content stays text."""
        specials = sorted((self._token(token) for token in self.special_ids), key=len, reverse=True)
        special = re.compile("|".join(map(re.escape, specials)))

        def broken(text: str) -> str:
            return special.sub(lambda found: f"{found[0][0]}\ufdd1{found[0][1:]}", text.replace(CONTROL, ""))

        listed = [{"role": role, "content": broken(content)} for role, content in messages]
        try:
            text = self.tokenizer.apply_chat_template(listed, tokenize=False, add_generation_prompt=True)
        except TemplateError as error:
            roles = ", ".join(role for role, _ in messages)
            raise InputError(f"the chat template refuses the messages of {roles}: {error}. Change them.") from error
        return special.sub(f"{CONTROL}\\g<0>{CONTROL}", str(text)).replace("\ufdd1", "")

    def fingerprint(self) -> str:
        """Changes whenever the same text would give other tokens."""
        rules = json.loads(self._backend.to_str()) if self._backend else self.tokenizer.get_vocab()
        rules |= {"truncation": None, "padding": None}  # what the last call happened to ask for
        ours: list[object] = [self.kind, self.version, self.exact, self.conversational, self.cls_id, self.sep_id]
        ours += ["template", self.tokenizer.chat_template] * self.chat_template
        ours += [] if self.codec_name == Layout.codec_name else [self.codec_name]
        return hashlib.sha256(json.dumps([*ours, rules], sort_keys=True).encode()).hexdigest()[:16]

    @cached_property
    def yes_and_no(self) -> tuple[int, int]:
        """A token of each word that the other lacks."""
        yes, no = self.encode([" yes", " no"])
        return next((pair for pair in zip(yes, no, strict=False) if pair[0] != pair[1]), (yes[-1], no[-1]))

    def sources(self, texts: Sequence[str]) -> list[Ids]:
        start, end = self.source_start, self._source_end
        lead = " " * (
            self.copies and not self.chat_template
        )  # so that a first name has the tokens of its later mentions
        bodies = self.encode([lead + text if text else text for text in texts])
        if self.chat_template:  # which may write these itself
            bodies = [ids[ids[:1] == start : len(ids) - (ids[-1:] == end)] if ids else ids for ids in bodies]
        return [start + ids + end for ids in bodies]

    def prompts(self, texts: Sequence[str]) -> list[Ids]:
        """Sources to generate from. A running text leaves its last space to the next word, whose token holds one."""
        if self.kind != "pair":
            texts = [text.rstrip(" ") if self.version == 1 else text.removesuffix(" ") for text in texts]
        return self.sources(texts)

    def blank(self, length: int) -> Ids:
        """The target that generation starts from: `length` masks."""
        return (self.mask_id,) * length + ((self.sep_id,) if self.kind == "text" else ())

    def without_blanks(self, slots: Ids) -> Ids:
        return (*(slot for slot in slots if slot != self.sep_id), self.sep_id) if self.blanks else slots

    def continuation(self, context: str, text: str, trailing_masks: int) -> Continuation:
        """`text` after `context`, ready to be scored."""
        if self.kind == "pair":
            sources, text = (
                self.sources([context]),
                re.sub(r"^ (?=\S)", "", text),
            )  # in " yes", the space only separates
            (target,) = self.codec.encode([text], sources)
            return Continuation(sources[0], target, len(target))
        # Tokenised together, since a word's tokens depend on the space before it. A token that straddles the
        # boundary belongs to the continuation.
        alone, whole = self.encode([context.rstrip(), context + text])
        differs = (i for i, (a, b) in enumerate(zip(alone, whole, strict=False)) if a != b)
        split = next(differs, min(len(alone), len(whole)))
        return self.running(whole[:split], whole[split:], trailing_masks)

    def running(self, context: Ids, tokens: Ids, trailing_masks: int) -> Continuation:
        """The `tokens` of a running text after its `context`, ready to be scored."""
        tail = self.blank(trailing_masks) if self.kind == "text" else ()
        return Continuation((self.cls_id, *context), tokens + tail, len(tokens))

    def shorten(self, source: Ids, length: int, keep: Literal["start", "end"]) -> Ids:
        """Cut a source to `length` tokens, its special tokens included and kept."""
        body = source[len(self.source_start) : len(source) - len(self._source_end)]
        room = length - len(self.source_start) - len(self._source_end)
        if room < 0:
            raise InputError(f"the target alone does not fit the model's {self.max_length} tokens. Shorten it.")
        kept = body[:room] if keep == "start" else body[max(0, len(body) - room) :]
        return (*self.source_start, *kept, *self._source_end)

    @cached_property
    def source_start(self) -> Ids:
        return (self.cls_id,)

    @property
    def _source_end(self) -> Ids:
        return (self.sep_id,) if self.kind == "pair" else ()


def usual_blanks(length: int) -> int:
    """How many blank slots follow a target of this length: always in decoding, and on average in training."""
    return round(length / 5) + 1
