"""Spaces under WordPiece, whose tokenizer gives `9:30` and `9 : 30` the same tokens.

A fixed rule, `usually_spaced`, says whether a space stands before a token: none before a comma, none after an opening
bracket, none between Chinese characters, one between words. A token's `##` form means the opposite of the rule. Inside
a word that is its usual meaning, so a text with ordinary spacing keeps the tokens that the model was pre-trained on.

The rule is part of the model folder's format: a change to it would change what stored models write.
"""

import re
from collections.abc import Iterable, Sequence

from transformers import PreTrainedTokenizerBase

# The characters that BERT's tokenizer makes words of their own, and the punctuation that goes with them.
CHINESE = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002ceaf\u3001\u3002\u3008-\u3011"
CHINESE += "\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"
NO_SPACE_BEFORE = re.compile(f"[-.,;:!?%)\\]}}/_'\u2019\u201d\u00bb\u060c\u061f\u0964{CHINESE}]")
NO_SPACE_AFTER = re.compile(f"([(\\[{{$#_'\u2018\u2019\u201c\u00ab\u00bf\u00a1{CHINESE}]|\\S[-/]|[ (\\[]\")$")
INSIDE_NUMBER = re.compile("[0-9][.:][0-9]")
WORD = "a"
"""Stands for a special token, such as a mask, which is spaced as a word is."""


def usually_spaced(before: str, character: str) -> bool:
    """Whether a space stands between the last two characters of a text and the next one."""
    is_blank = character.isspace() or before[-1:].isspace()  # only an added token, such as a newline, is
    joined = is_blank or NO_SPACE_BEFORE.match(character) or NO_SPACE_AFTER.search(before)
    return not before or not (joined or INSIDE_NUMBER.fullmatch(before + character))


class WordPieceSpacing:
    """Chooses between the two forms of each token, and reads the spaces back from them."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, prefix: str, special_ids: Iterable[int]) -> None:
        self.prefix, special = prefix, set(special_ids)
        self._forms = {
            index: (token.removeprefix(prefix), True)
            if token.startswith(prefix) and token != prefix
            else (token, False)
            for token, index in tokenizer.get_vocab().items()
        }
        """Each id's characters, and whether it is a `##` form."""
        self._ids = {form: index for index, form in self._forms.items() if index not in special}
        self._special = special

    def encode(self, text: str, ids: Sequence[int], offsets: Sequence[tuple[int, int]], before: str = "") -> list[int]:
        """The tokenizer's own `ids` for a text, changed where they would not give back its spaces."""
        result, end = [], 0
        for token, (start, stop) in zip(ids, offsets, strict=True):
            spaced = not before or (start > end and any(map(str.isspace, text[end:start])))
            piece, marked = self._forms[token]
            fits = token in self._special or (usually_spaced(before, piece[0]) != marked) == spaced
            for chosen in [token] if fits else self._split(piece, spaced, before) or [token]:
                result.append(chosen)
                before = self._step(chosen, before, True)[1]
            end = stop
        return result

    def pieces(self, ids: Iterable[int], exact: bool) -> list[str]:
        """Each token with the space before it.

        Unless the ids are `exact`, from `encode`, `##` never means a space, and every second `"` closes a quotation.
        """
        result, before, quoting = [], "", False
        for token in ids:
            piece, before = self._step(token, before, exact)
            if not exact and piece.endswith('"'):
                if quoting:
                    piece, before = '"', WORD + '"'  # joined to the word before it, and spaced from the next
                quoting = not quoting
            result.append(piece)
        return result

    def last_characters(self, ids: Sequence[int]) -> str:
        """The end of the text that exact tokens write, as `encode` takes it."""
        before = ""
        for token in ids[-3:]:
            before = self._step(token, before, True)[1]
        return before

    def _step(self, token: int, before: str, exact: bool) -> tuple[str, str]:
        """A token's text, and the last two characters after it."""
        piece, marked = self._forms[token]
        seen = WORD if token in self._special else piece
        space = " " * (usually_spaced(before, seen[0]) != marked and (exact or not marked))
        return space + piece, (before + space + seen)[-2:]

    def _split(self, characters: str, spaced: bool, before: str) -> list[int]:
        """The longest tokens first, as WordPiece takes them. Empty if the vocabulary lacks a form that is needed."""
        result = []
        while characters:
            marked = usually_spaced(before, characters[0]) != spaced
            sizes = (size for size in range(len(characters), 0, -1) if (characters[:size], marked) in self._ids)
            if not (size := next(sizes, 0)):
                return []
            result.append(self._ids[characters[:size], marked])
            characters, spaced, before = characters[size:], False, self._step(result[-1], before, True)[1]
        return result
