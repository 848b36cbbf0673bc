"""A target's text as slots, and back. A slot is one position of the target: what a mask hides, and a pass predicts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from pathmlm.text.tokenizer import Ids, TextTokenizer


class TargetCodec(ABC):
    """A way to write targets in slots. Both directions are given the source, so that a slot may refer to it."""

    def __init__(self, tokenizer: TextTokenizer) -> None:
        self.tokenizer = tokenizer

    @abstractmethod
    def encode(self, texts: Sequence[str], sources: Sequence[Ids]) -> list[Ids]:
        """Each target's slots, the last of which is the closing token."""

    @abstractmethod
    def decode(self, slots: Sequence[int], source: Ids) -> str:
        """The text that the slots write after this source."""

    @abstractmethod
    def pieces(self, slots: Sequence[int], source: Ids) -> tuple[str, ...]:
        """Each slot's own text, for drawing a path."""

    def verbatim(self, slots: Sequence[int], source: Ids, written: str) -> str:
        """`decode`, given also the source as it was `written`, whose characters its tokens may not hold."""
        return self.decode(slots, source)

    def origins(self, slots: Sequence[int], source: Ids) -> tuple[str, ...]:
        """For drawing: where in the source each slot comes from, if it does."""
        return ("",) * len(slots)

    def fragment(self, text: str, source: Ids, first: bool = False) -> Ids:
        """The slots of a part of a target, with the space before it. Unless it is the `first`, it follows a word."""
        return self.tokenizer.encode([text])[0] if first else self.tokenizer.encode_after_token(text)

    def added(self, before: Sequence[int], slots: Sequence[int], source: Ids) -> str:
        """What the slots add to the text of those `before` them."""
        return self.tokenizer.text_after(before, slots)

    def moved(self, slots: Ids, source: Ids, shortened: Ids) -> Ids:
        """The slots of the same target, once its source has been cut."""
        return slots


class TokenCodec(TargetCodec):
    """A slot is one token id."""

    def encode(self, texts: Sequence[str], sources: Sequence[Ids]) -> list[Ids]:
        tokenizer = self.tokenizer
        # With a space, the first word is the same token as in mid-sentence. A chat template has its own spacing.
        lead = " " if tokenizer.kind == "pair" and not tokenizer.chat_template else ""
        written = [lead + (text if tokenizer.exact else text.strip()) for text in texts]
        return [(*ids, tokenizer.sep_id) for ids in tokenizer.encode(written)]

    def decode(self, slots: Sequence[int], source: Ids) -> str:
        tokenizer = self.tokenizer
        if tokenizer.version == 1:
            return tokenizer.source_text(tuple(slots))
        return tokenizer.trim(tokenizer.text_after(() if tokenizer.kind == "pair" else source, slots), source)

    def pieces(self, slots: Sequence[int], source: Ids) -> tuple[str, ...]:
        return self.tokenizer.pieces(slots)
