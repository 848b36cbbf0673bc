"""A transformers tokenizer, corrected so that text comes back from its tokens as it was written."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from difflib import SequenceMatcher
from functools import cached_property
from typing import Literal, cast

from tokenizers import Tokenizer, decoders, models
from tokenizers.pre_tokenizers import ByteLevel
from transformers import PreTrainedTokenizerBase

from pathmlm.errors import InputError
from pathmlm.text.wordpiece import WORD, WordPieceSpacing, usually_spaced

Ids = tuple[int, ...]
Kind = Literal["pair", "text", "suffix"]

LAYOUT_VERSION = 3
"""Version 1 strips targets, drops WordPiece's spacing, and lets SentencePiece read a literal `<s>` as a control token.
Such a model stays in version 1. Version 3 is version 2 with added characters, chat templates and other codecs."""
SENTENCEPIECE_SPACE = "\u2581"
CONTROL = "\ufdd0"
"""A noncharacter. It stands on both sides of a special token that a chat template wrote, and no user."""
SURROGATE = re.compile("[\ud800-\udfff]")


def spelt(character: str) -> str:
    """An added character's token."""
    return "  " if character == " " else character


@dataclass(frozen=True)
class TextTokenizer:
    """Encodes and decodes text without special tokens. `Layout` adds those, and explains `kind`."""

    tokenizer: PreTrainedTokenizerBase
    kind: Kind
    _: KW_ONLY
    version: int = LAYOUT_VERSION
    trained: bool = False
    """Whether pathmlm has trained the model, or is about to."""
    characters: str = ""
    """Those that training added as tokens. A space stands for two spaces in a row."""
    chat_template: bool = False
    """Whether conversations are written by the tokenizer's chat template."""

    @property
    def exact(self) -> bool:
        """Whether blank space is kept as written. An untouched checkpoint is given only the tokens that it knows."""
        return self.version > 1 and (self.trained or self.kind != "text")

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

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """Token ids with no special tokens; a literal `[SEP]` in a text stays text."""
        return self._encode(texts, self.exact)

    def encode_after_token(self, text: str) -> Ids:
        """Token ids of a text that follows a token, such as a mask. Unless it begins with a space, it joins on."""
        if self._wordpiece:
            ids = self._encode([text], self.exact, WORD)[0]
            if self.exact or not (text[:1].isalnum() and usually_spaced(WORD, text[0])):
                return ids
            ending = re.split(r"\W", text, maxsplit=1)[0]  # the rest of the word that the token begins
            return self._encode([ending], True, WORD)[0] + self.encode([text[len(ending) :]])[0]
        return self._joined_on(text, self.encode([text])[0])

    def forms_of(self, characters: str) -> list[str]:
        """The tokens that these characters need."""
        prefixes = ["", self._wordpiece.prefix] if self._wordpiece else [""]
        return [prefix + spelt(one) for one in characters for prefix in prefixes]

    def source_text(self, source: Ids) -> str:
        """A source as the model sees it, without its special tokens."""
        return self.detokenize(source, skip_special_tokens=True).strip()

    def trim(self, text: str, source: Ids = ()) -> str:
        """A result of `text_after` without the space that only separates it from its source."""
        if not self.exact:
            return text.strip()
        starts_line = self.kind != "pair" and source and self.text_after((), source[-1:])[-1:] in ("", "\n")
        return text if starts_line and not self._adds_space else text.removeprefix(" ")

    def text_after(self, context: Sequence[int], ids: Sequence[int]) -> str:
        """What tokens add to the text of `context`, with the space between the two. Special tokens add nothing."""
        # Two characters of up to four tokens decide a space. Under WordPiece, so may any earlier space or quote.
        context = context if self._wordpiece else context[-8:]
        before, new = ([token for token in part if token not in self._special] for part in (context, ids))
        if self._wordpiece:
            return "".join(self._wordpiece.pieces([*before, *new], self.exact)[len(before) :])
        before.insert(0, self.sep_id)  # SentencePiece would drop the first token's space
        return self.detokenize([*before, *new])[len(self.detokenize(before)) :]

    def detokenize(self, ids: Sequence[int], skip_special_tokens: bool = False) -> str:
        """Tokens as text, with the spaces that they hold."""
        if self.version > 1 and self._wordpiece:
            kept = (token for token in ids if not (skip_special_tokens and token in self._special))
            return "".join(self._wordpiece.pieces(kept, self.exact)).removeprefix(" ")
        if self._backend:  # a third of the time of the tokenizer's own method, which a GPU would wait for
            return self._backend.decode(list(ids), skip_special_tokens)
        text = self.tokenizer.decode(list(ids), skip_special_tokens, clean_up_tokenization_spaces=False)
        return cast(str, text)

    def plainly_holds(self, texts: Sequence[str], encoded: Sequence[Ids]) -> list[bool]:
        """For many texts at once, on all cores: true only where the tokens surely give the text back."""
        if not self.exact or not self._backend:
            return [False] * len(texts)
        if self._keeps_every_byte:
            return [text == text.strip() for text in texts]
        found = zip(texts, self._backend.decode_batch(encoded), strict=True)
        return [back.removeprefix(" ") == text == text.strip() for text, back in found]

    def pieces(self, ids: Sequence[int]) -> tuple[str, ...]:
        """Each token as it reads inside a text, for showing it."""
        if self.version > 1 and self._wordpiece:
            return tuple(self._wordpiece.pieces(ids, self.exact))
        for token in set(ids) - self._pieces.keys():
            self._pieces[token] = self.detokenize([self.sep_id, token]).removeprefix(self.detokenize([self.sep_id]))
        return tuple(self._pieces[token] for token in ids)

    def offsets(self, text: str, ids: Ids) -> list[tuple[int, int] | None]:
        """Where each token of a source stands in its text, which may hold more. None for those that do not."""
        found: list[tuple[int, int] | None] = [None] * len(ids)
        if not self._backend:
            return found
        own = self._backend.encode(text, add_special_tokens=False)
        places = own.offsets
        for _, start, stop, low, high in SequenceMatcher(None, ids, tuple(own.ids), autojunk=False).get_opcodes():
            if stop - start == high - low:
                found[start:stop] = places[low:high]
            elif 0 < high - low <= 4:  # a few tokens that we spell otherwise
                found[start:stop] = [(places[low][0], places[high - 1][1])] * (stop - start)
        return found

    @property
    def holds_any_character(self) -> bool:
        return self._backend is not None and isinstance(self._backend.decoder, decoders.ByteLevel)

    @property
    def guesses_spaces(self) -> bool:
        """Whether the tokens leave open if a space stands beside punctuation."""
        return self._wordpiece is not None and not self.exact

    @cached_property
    def has_newline(self) -> bool:
        return "\n" in self.detokenize(self.encode(["a\nb"])[0])

    @cached_property
    def _pieces(self) -> dict[int, str]:
        return {}

    def _encode(self, texts: Sequence[str], exact: bool, before: str = "") -> list[Ids]:
        if not texts:
            return []
        if broken := next((text for text in texts if not text.isascii() and SURROGATE.search(text)), None):
            raise InputError(f"{broken[:60]!r} has half of a surrogate pair, which is no character. Remove it.")
        if not self._own_tokens:
            return self._encode_plain(texts, exact, before)
        parts = [self._own_tokens.split(text) for text in texts]
        plain = iter(self._encode_plain([own[0] for own in parts if len(own) == 1], exact, before))
        return [next(plain) if len(own) == 1 else self._encode_parts(own, before) for own in parts]

    def _encode_plain(self, texts: Sequence[str], exact: bool, before: str = "") -> list[Ids]:
        if not texts:
            return []
        if not (backend := self._backend):
            found = self.tokenizer(list(texts), add_special_tokens=False, split_special_tokens=True, verbose=False)
            return [self._as_text(*row) for row in zip(texts, found["input_ids"], strict=True)]
        if backend.truncation or backend.padding or not backend.encode_special_tokens:
            backend.no_truncation()
            backend.no_padding()
            backend.encode_special_tokens = True
        if exact and self._wordpiece:
            encoded = zip(texts, backend.encode_batch(list(texts), add_special_tokens=False), strict=True)
            return [tuple(self._wordpiece.encode(text, one.ids, one.offsets, before)) for text, one in encoded]
        encoded = zip(texts, backend.encode_batch_fast(list(texts), add_special_tokens=False), strict=True)
        return [self._as_text(text, one.ids) for text, one in encoded]

    def _encode_parts(self, parts: list[str], before: str) -> Ids:
        """Every second part is one token. The tokenizer itself would put a space after it, and drop one before it."""
        ids: list[int] = []
        for at, part in enumerate(parts):
            spaced = at % 2 == 1 and parts[at - 1].endswith(" ")
            if self._wordpiece and at % 2:
                before = self._wordpiece.last_characters(ids) or before
                ids += self._wordpiece.encode(" " * spaced + "x", [self._id(part)], [(spaced, spaced + 1)], before)
            elif self._wordpiece:
                ids += self._encode_plain([part], True, self._wordpiece.last_characters(ids) or before)[0]
            elif at % 2:
                has_space = not spaced or (ids and self.text_after((), ids[-1:]).endswith(" "))
                ids += [self._id(part)] if has_space else [self._id(SENTENCEPIECE_SPACE), self._id(part)]
            else:
                (own,) = self._encode_plain([part], True)
                ids += self._joined_on(part, own) if at else own
        return tuple(ids)

    def _joined_on(self, text: str, ids: Ids) -> Ids:
        """A text's tokens without the space that SentencePiece puts before its first word."""
        first = self._token(ids[0]) if ids else ""
        if self._backend and first.startswith(SENTENCEPIECE_SPACE) and not text[0].isspace():
            return (*(token.id for token in self._backend.model.tokenize(first[1:])), *ids[1:])
        return ids

    def _id(self, token: str) -> int:
        return cast(int, self.tokenizer.convert_tokens_to_ids(token.strip(CONTROL)))

    @cached_property
    def _own_tokens(self) -> re.Pattern[str] | None:
        """Finds added characters, and a chat template's special tokens."""
        tokens = [*map(spelt, self.characters)]
        tokens += [CONTROL + self._token(token) + CONTROL for token in self.special_ids if self.chat_template]
        return re.compile(f"({'|'.join(map(re.escape, tokens))})") if tokens else None

    def _as_text(self, text: str, ids: list[int]) -> Ids:
        if self.version == 1 or self._special.isdisjoint(ids):
            return tuple(ids)
        offsets = self._backend.encode(text, add_special_tokens=False).offsets if self._backend else None
        return tuple(self._without_control_tokens(text, ids, offsets))

    def _without_control_tokens(self, text: str, ids: list[int], offsets: list[tuple[int, int]] | None) -> list[int]:
        """SentencePiece finds `<s>` in its own vocabulary, whatever it is told. Such a token becomes its characters."""
        result: list[int] = []
        for place, token in enumerate(ids):
            literal = self._token(token) if token in self._special else ""
            if token == self.tokenizer.unk_token_id:  # one for a whole run of unknown characters, or of `<unk>`s
                written = text[slice(*offsets[place])].strip() if offsets else ""
                literal = written if literal in written else ""
            result += cast(list[int], self.tokenizer.convert_tokens_to_ids(list(literal))) if literal else [token]
        return result

    def _token(self, index: int) -> str:
        return cast(str, self.tokenizer.convert_ids_to_tokens(index))

    @cached_property
    def _special(self) -> frozenset[int]:
        return frozenset(self.special_ids)

    @cached_property
    def _adds_space(self) -> bool:
        """Whether a text's first word gets a space that was not written."""
        return self.text_after((), self.encode([WORD])[0]) != WORD

    @cached_property
    def _keeps_every_byte(self) -> bool:
        """As RoBERTa's and GPT-2's tokenizers do: each byte has a token, and nothing changes a text beforehand."""
        if not (backend := self._backend) or backend.normalizer or not isinstance(backend.decoder, decoders.ByteLevel):
            return False
        splits_bytes = isinstance(backend.pre_tokenizer, ByteLevel) and backend.pre_tokenizer.use_regex
        has_bytes = all(backend.token_to_id(byte) is not None for byte in ByteLevel.alphabet())
        return splits_bytes and has_bytes and all(one.special for one in backend.get_added_tokens_decoder().values())

    @property
    def _backend(self) -> Tokenizer | None:
        return getattr(self.tokenizer, "backend_tokenizer", None)

    @cached_property
    def _wordpiece(self) -> WordPieceSpacing | None:
        model = self._backend.model if self._backend else None
        if not isinstance(model, models.WordPiece) or not model.continuing_subword_prefix:
            return None
        return WordPieceSpacing(self.tokenizer, model.continuing_subword_prefix, self.special_ids)
