"""A multiple-choice question as tokens, with a mask before each option (UniMC; Yang et al. 2022)."""

from collections.abc import Sequence
from typing import NamedTuple

from pathmlm.errors import InputError
from pathmlm.text.layout import Layout
from pathmlm.text.tokenizer import Ids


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
    prompts = layout.encode([prompt.strip() for prompt, _ in asked])
    tokens = iter(layout.encode([f" {option.strip()}" for _, options in asked for option in options]))
    return [
        Question((layout.cls_id, *prompt), tuple((layout.mask_id, *next(tokens), layout.sep_id) for _ in options))
        for prompt, (_, options) in zip(prompts, asked, strict=True)
    ]


def fitted(layout: Layout, question: Question, limit: int) -> Question:
    """Cut as much of the prompt's start as is over the limit."""
    if (over := question.length - limit) >= len(question.source):
        raise InputError(
            f"an option alone is over {limit} tokens: {layout.source_text(max(question.options, key=len))[:60]}"
        )
    return question._replace(source=(layout.cls_id, *question.source[1 + over :])) if over > 0 else question
