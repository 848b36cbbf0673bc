"""What a model is given: a source after any few-shot examples, shortened by dropping what is oldest."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from pathmlm.data.schema.conversations import (
    Conversation,
    Message,
    awaiting_reply,
    conversation_of,
    is_conversation,
    lines_of,
)
from pathmlm.errors import InputError
from pathmlm.text.layout import Layout
from pathmlm.text.tokenizer import Ids

Source = str | Conversation
Messages = Sequence[Mapping[str, object]]
"""A conversation as a caller in Python gives it."""
Encode = Callable[[Sequence[str]], list[Ids]]
WORD = re.compile(r"\s*\S{1,20}")
"""A word, or a stretch of a text that has no spaces."""


@dataclass(frozen=True)
class Prompt:
    """A text in parts, by how much they matter to the answer."""

    newest: str
    """The input, or the user's last message."""
    earlier: tuple[str, ...] = ()
    """The examples or exchanges before it, the oldest first."""
    system: str = ""
    later: tuple[str, ...] = ()
    """The tool calls and results after it."""
    separator: str = "\n"

    @property
    def text(self) -> str:
        if not (self.system or self.earlier or self.later):
            return self.newest
        return self.separator.join([*filter(None, [self.system]), *self.earlier, self.newest, *self.later])

    def tokens(self, layout: Layout, limit: int, encode: Encode | None = None) -> Ids:
        """A source of at most `limit` tokens. `encode` is `layout.prompts`, unless a decoding method has its own.

        Whole exchanges or examples go first, the oldest first; then old tool calls; then the system message's end.
        Only then is the newest part cut: a pair's source loses its end, and a running text its start.
        """

        def encoded(losses: int) -> Ids:
            return (encode or layout.prompts)([self._without(losses).text])[0]

        if len(whole := encoded(0)) <= limit:
            return whole
        most = len(self.earlier) + len(self.later[:-1]) + len(WORD.findall(self.system))
        least = bisect_left(range(most), True, key=lambda losses: len(encoded(losses)) <= limit)
        return layout.shorten(encoded(least), limit, "start" if layout.kind == "pair" else "end")

    def _without(self, losses: int) -> "Prompt":
        """Each loss is one of `earlier`, one of `later` or one word of `system`."""
        calls = min(max(0, losses - len(self.earlier)), len(self.later[:-1]))
        words = WORD.findall(self.system)
        system = "".join(words[: len(words) - max(0, losses - len(self.earlier) - calls)])
        return replace(self, earlier=self.earlier[losses:], later=self.later[calls:], system=system)


def source_from(given: object, place: str) -> Source:
    """A text or a list of messages, as a caller in Python gives them. `place` names it in errors."""
    if isinstance(given, str):
        return given
    if not isinstance(given, list | tuple):
        raise InputError(f"{place} is a {type(given).__name__}. Give a string or a list of messages.")
    return awaiting_reply(conversation_of(given, place))


def sources_from(given: str | Iterable[object]) -> list[Source]:
    """One source or several, as a caller in Python gives them."""
    listed: list[object] = [given] if isinstance(given, str) or is_conversation(given) else list(given)
    return [source_from(source, f"source {number}") for number, source in enumerate(listed, 1)]


def text_of(source: Source) -> str:
    """A source as plain text, for showing it and for telling two apart."""
    return source if isinstance(source, str) else "\n".join(lines_of(source))


def prompt_for(layout: Layout, source: Source, examples: Sequence[tuple[Source, str]] = ()) -> Prompt:
    """A source in the format that the model learnt, after `examples` of a source with its target."""
    if isinstance(source, str) and not layout.conversational:
        return Prompt(source, tuple([f"{text_of(asked)} {answer}" for asked, answer in examples]), separator="\n\n")
    messages = _messages(source)
    opening = next((at for at, message in enumerate(messages) if message.role != "system"), len(messages))
    shots = [
        text_of((*(m for m in _messages(asked) if m.role != "system"), Message("assistant", answer)))
        for asked, answer in examples
    ]
    if not (rest := messages[opening:]):
        return Prompt(text_of(messages), tuple(shots))
    starts = [at for at, message in enumerate(rest) if at == 0 or message.role == "user"]
    exchanges = [text_of(rest[start:stop]) for start, stop in pairwise(starts)]
    newest, *later = lines_of(rest[starts[-1] :])
    return Prompt(newest, (*shots, *exchanges), text_of(messages[:opening]), tuple(later))


def _messages(source: Source) -> Conversation:
    """A text is a user's message, unless it is already written as `User: ...` lines."""
    if not isinstance(source, str):
        return source
    if not source.startswith(("User: ", "System: ")):
        return (Message("user", source),)
    messages: list[Message] = []
    for line in source.split("\n"):
        role, separator, content = line.partition(": ")
        if separator and role in ("System", "User", "Assistant", "Tool"):
            messages.append(Message(role.lower(), content))
        else:
            messages[-1] = messages[-1]._replace(content=f"{messages[-1].content}\n{line}")
    return tuple(messages)
