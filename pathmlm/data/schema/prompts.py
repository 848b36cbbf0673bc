"""What a model is given: a source after any few-shot examples, shortened by dropping what is oldest."""

import re
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

from pathmlm.data.schema.conversations import (
    Conversation,
    Message,
    awaiting_reply,
    conversation_of,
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
    """Messages in parts, by how much they matter to the answer."""

    write: Callable[[Conversation], str]
    """Joins messages as the model reads them."""
    newest: Conversation
    """The input, or the user's last message."""
    earlier: tuple[Conversation, ...] = ()
    """The examples or exchanges before it, the oldest first."""
    system: Conversation = ()
    later: Conversation = ()
    """The tool calls and results after it."""

    @property
    def messages(self) -> Conversation:
        return (*self.system, *chain.from_iterable(self.earlier), *self.newest, *self.later)

    @property
    def text(self) -> str:
        return self.write(self.messages)

    @property
    def source(self) -> Source:
        """All of it as one source, for a model that has another format."""
        return self.text if self.write is _paragraphs else self.messages

    def tokens(self, layout: Layout, limit: int, encode: Encode | None = None) -> Ids:
        """A source of at most `limit` tokens. `encode` is `layout.prompts`, unless a decoding method has its own.

        Whole exchanges or examples go first, the oldest first; then old tool calls; then the system message's end.
        Only then is the newest part cut: a pair's source loses its end, and a running text its start.
        """

        def encoded(losses: int) -> Ids:
            return (encode or layout.prompts)([self._without(losses).text])[0]

        if len(whole := encoded(0)) <= limit:
            return whole
        most = len(self.earlier) + len(self.later[:-1]) + _words(self.system)
        most += _words(self.newest) * layout.chat_template  # whose last tokens must stay
        least = bisect_left(range(most), True, key=lambda losses: len(encoded(losses)) <= limit)
        return layout.shorten(encoded(least), limit, "start" if layout.kind == "pair" else "end")

    def _without(self, losses: int) -> "Prompt":
        """Each loss is one of `earlier`, one of `later`, or one word of `system` and then of `newest`."""
        calls = min(max(0, losses - len(self.earlier)), len(self.later[:-1]))
        words = max(0, losses - len(self.earlier) - calls)
        system = tuple(message for message in _cut(self.system, words) if message.content or not words)
        newest = _cut(self.newest, max(0, words - _words(self.system)))
        return Prompt(self.write, newest, self.earlier[losses:], system, self.later[calls:])


def source_from(given: object, place: str) -> Source:
    """A text or a list of messages, as a caller in Python gives them. `place` names it in errors."""
    if isinstance(given, str):
        return given
    if not isinstance(given, list | tuple):
        raise InputError(f"{place} is a {type(given).__name__}. Give a string or a list of messages.")
    return awaiting_reply(conversation_of(given, place))


def text_of(source: Source) -> str:
    """A source as plain text, for showing it and for telling two apart."""
    return source if isinstance(source, str) else "\n".join(lines_of(source))


def prompt_for(layout: Layout, source: Source, examples: Sequence[tuple[Source, str]] = ()) -> Prompt:
    """A source in the format that the model learnt, after `examples` of a source with its target."""
    if isinstance(source, str) and not layout.conversational:
        solved = tuple((Message("user", f"{text_of(asked)} {answer}"),) for asked, answer in examples)
        return Prompt(_paragraphs, (Message("user", source),), solved)
    messages, write = _messages(source), layout.templated if layout.chat_template else text_of
    first = next((at for at, message in enumerate(messages) if message.role != "system"), len(messages))
    shots = [
        (*(message for message in _messages(asked) if message.role != "system"), Message("assistant", answer))
        for asked, answer in examples
    ]
    if not (rest := messages[first:]):
        return Prompt(write, messages, tuple(shots))
    starts = [at for at, message in enumerate(rest) if at == 0 or message.role == "user"]
    exchanges, last = [rest[start:stop] for start, stop in pairwise(starts)], rest[starts[-1] :]
    return Prompt(write, last[:1], (*shots, *exchanges), messages[:first], last[1:])


def _paragraphs(messages: Conversation) -> str:
    return "\n\n".join(message.content for message in messages)


def _words(messages: Conversation) -> int:
    return sum(len(WORD.findall(message.content)) for message in messages)


def _cut(messages: Conversation, words: int) -> Conversation:
    """Remove the messages' last words."""
    if not words or not messages:
        return messages
    own = WORD.findall(messages[-1].content)
    last = messages[-1]._replace(content="".join(own[: max(0, len(own) - words)]))
    return (*_cut(messages[:-1], max(0, words - len(own))), last)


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
