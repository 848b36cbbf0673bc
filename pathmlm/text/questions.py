"""A multiple-choice question as tokens, with a mask before each option (UniMC; Yang et al. 2022)."""

from collections.abc import Sequence
from typing import NamedTuple

from pathmlm.errors import InputError
from pathmlm.text.layout import Layout
from pathmlm.text.tokenizer import Ids

MAX_OPTIONS = 1024


class Question(NamedTuple):
    source: Ids
    options: tuple[Ids, ...]
    """Each is a mask, its tokens and the closing token."""

    @property
    def length(self) -> int:
        """In positions."""
        return len(self.source) + max(map(len, self.options))


def encode_questions(layout: Layout, asked: Sequence[tuple[str, Sequence[str]]]) -> list[Question]:
    """Tokenise prompts with their options."""
    if (most := max((len(options) for _, options in asked), default=0)) > MAX_OPTIONS:
        raise InputError(f"a question has {most} options, and may have at most {MAX_OPTIONS}. Split it.")
    prompts = layout.encode([prompt.strip() for prompt, _ in asked])
    tokens = iter(layout.encode([f" {option.strip()}" for _, options in asked for option in options]))
    return [
        Question((layout.cls_id, *prompt), tuple((layout.mask_id, *next(tokens), layout.sep_id) for _ in options))
        for prompt, (_, options) in zip(prompts, asked, strict=True)
    ]


def fitted(layout: Layout, question: Question, limit: int) -> Question:
    """Cut a question to `limit` positions. The prompt loses its start, down to half; then options their ends."""
    longest = max(limit - len(question.source), limit // 2)
    options = tuple(one if len(one) <= longest else (*one[: longest - 1], layout.sep_id) for one in question.options)
    over = max(0, len(question.source) + max(map(len, options)) - limit)
    return Question((layout.cls_id, *question.source[1 + over :]), options)
