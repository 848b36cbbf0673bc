"""What one record means: a plain text, a source with targets, or a conversation. Two readings are an error."""

import json
from dataclasses import dataclass
from typing import NamedTuple, Self

from pathmlm.data.readers.formats import as_json
from pathmlm.data.schema.columns import Cells, Columns
from pathmlm.data.schema.conversations import (
    Conversation,
    Message,
    awaiting_reply,
    conversation_of,
    is_conversation,
    replies,
)
from pathmlm.data.schema.prompts import Source, text_of
from pathmlm.errors import InputError
from pathmlm.text.tokenizer import Kind


@dataclass(frozen=True)
class Row:
    """A source with one or more targets. Plain text is a target whose source is None."""

    number: int | str
    """Where it stands, for messages."""
    source: str | None
    targets: tuple[str, ...]
    references: tuple[str, ...] = ()
    """What outputs are judged against, where that is not the targets."""
    conversation: Conversation = ()
    """The messages that `source` was written from, if any."""
    is_question: bool = False
    """Whether the targets are the options of a question, the right one first."""

    @classmethod
    def of(cls, number: int | str, source: Source, targets: tuple[str, ...], references: tuple[str, ...] = ()) -> Self:
        return cls(number, text_of(source), targets, references, () if isinstance(source, str) else source)

    @property
    def asked(self) -> Source:
        """The source, as `prompt_for` takes it."""
        return self.conversation or self.source or ""

    @property
    def key(self) -> str:
        """What rows share that are held out together: their text, their source, or their first question."""
        asked = next((at + 1 for at, message in enumerate(self.conversation) if message.role == "user"), 0)
        return text_of(self.conversation[:asked]) if asked else self.turn_key

    @property
    def turn_key(self) -> str:
        return self.targets[0] if self.source is None else self.source


class Input(NamedTuple):
    """One thing to generate from."""

    number: int
    source: Source
    others: dict[str, object]
    """The record's other columns, with the types that JSON gives them."""

    def line(self, results: dict[str, object]) -> str:
        """Its JSON line of output. A column with the name of one of the `results` is kept as `input_NAME`."""
        line = {"source": text_of(self.source), **results}
        for name, value in self.others.items():
            key = name
            while key in line or (key != name and key in self.others):
                key = f"input_{key}"
            line[key] = value
        return json.dumps(line, ensure_ascii=False)


def kind_of(cells: Cells) -> Kind:
    """Pairs or plain text. Any sign of pairs decides, so that a misnamed column is an error and not another task."""
    columns = cells.columns
    if not columns.source:
        return "pair" if _has_messages(cells) and not cells.has("text") else "text"
    mapped = Columns(text=columns.text) != columns
    pairs = mapped or _has_messages(cells) or any(map(cells.has, ("source", "target", "references")))
    return "text" if not pairs and (cells.has("text") or columns.text != "text") else "pair"


def input_of(cells: Cells, kind: Kind) -> Input:
    role = "text" if kind == "text" else _source_role(cells)
    source = cells.text(role) if kind == "text" else _source(cells, role)
    read = cells.columns_of(role)
    others = {name: as_json(value) for name, value in cells.record.cells.items() if name not in read}
    return Input(cells.record.number, source if isinstance(source, str) else awaiting_reply(source), others)


def rows_of(cells: Cells, number: int | str) -> list[Row]:
    """A record's pairs: at least one. Where there is no target, it is empty, so that the row is counted as left out."""
    role = _source_role(cells)
    source = _source(cells, role)
    references = cells.texts("references") if cells.has("references") and cells.value("references") else ()
    if not isinstance(source, str):
        target = cells.value("target") if cells.has("target") else None
        answered = source[-1].role == "assistant"
        if answered and target and target != source[-1].content:
            raise InputError(
                f"{cells.place} has two targets: the conversation's last reply, and '{cells.columns_of('target')[0]}'. "
                f"Choose the first with --{cells.setting}.target '', or the second by removing that reply."
            )
        if answered or not (references or target or (cells.has("target") and not _is_messages(cells, role))):
            return _with_replies(number, source, 0, references)
    if references and (not cells.has("target") or cells.value("target") is None):
        return [Row.of(number, source, references)]
    if cells.has("references") and not cells.has("target"):
        return [Row.of(number, source, ("",))]
    if not is_conversation(cells.value("target")):
        return [Row.of(number, source, (cells.text("target"),), references)]
    asked = (Message("user", source),) if isinstance(source, str) else source
    return _with_replies(number, asked + _conversation(cells, "target"), len(asked), references)


def plain_pair_columns(cells: Cells) -> tuple[str, str] | None:
    """The source's and the target's columns, if any row with this header and a string in both is just that pair."""
    columns, found = cells.columns, [cells.columns_of("source"), cells.columns_of("target")]
    is_plain = not (cells.has("messages") or cells.has("references") or "{" in columns.source + columns.target)
    return (found[0][0], found[1][0]) if is_plain and columns.source and all(len(own) == 1 for own in found) else None


def _with_replies(number: int | str, conversation: Conversation, start: int, references: tuple[str, ...]) -> list[Row]:
    """A row for each reply from message `start` on. The references are for the last."""
    *earlier, (source, reply) = replies(conversation, start) or [(conversation, "")]
    return [
        *(Row.of(number, before, (text,)) for before, text in earlier),
        Row.of(number, source, (reply,), references),
    ]


def _source(cells: Cells, role: str) -> Source:
    if is_conversation(cells.value(role)) or _is_messages(cells, role):
        conversation = _conversation(cells, role)
        system = cells.record.cells.get("system")  # as in ShareGPT's files
        if isinstance(system, str) and system.strip() and conversation[0].role != "system":
            return (Message("system", cells.checked(system, role)), *conversation)
        return conversation
    return cells.text(role)


def _source_role(cells: Cells) -> str:
    """`source` or `messages`. A column that is named `source` often says only where a row came from."""
    columns = cells.columns
    if columns.source not in ("source", ""):
        return "source"
    named = cells.named("source")
    if _has_messages(cells):
        if named and columns.messages == "messages":
            raise cells.ambiguous("source", [*cells.columns_of("messages"), *named])
        return "messages"
    might_be_text = named and cells.has("text") and columns == Columns(text=columns.text)
    generated = "passes" in cells.record.cells  # the output of `generate` has `source` and `text` too
    if might_be_text and not (generated or cells.has("target") or cells.has("references")):
        flag = f"--{cells.setting}.source"
        raise InputError(
            f"{cells.place} could be plain text in '{cells.columns_of('text')[0]}', or have its source in "
            f"'{named[0]}'. Choose with {flag} '' or {flag} '{{{named[0]}}}'."
        )
    return "source"


def _has_messages(cells: Cells) -> bool:
    """A column such as `conversation` may also hold a dialogue as text, which is no list of messages."""
    if not cells.has("messages"):
        return False
    value = cells.value("messages")
    if value is None or value == "":
        return not cells.has("source") and bool(cells.named("messages"))
    return bool(cells.named("messages")) or is_conversation(value) or _is_json_list(value)


def _is_messages(cells: Cells, role: str) -> bool:
    """Whether the role is read from the column with the whole conversation, as after `--columns.source messages`."""
    return _has_messages(cells) and cells.columns_of(role) == cells.columns_of("messages")


def _is_json_list(value: object) -> bool:
    return isinstance(value, str) and "".join(value[:40].split()).startswith("[{")


def _conversation(cells: Cells, role: str) -> Conversation:
    value = cells.value(role)
    if _is_json_list(value):  # a table's cell
        try:
            value = json.loads(str(value))
        except ValueError:
            raise InputError(f'{cells.place}: write the messages as JSON: [{{"role": "user", ...}}].') from None
    return tuple(Message(speaker, cells.checked(text, role)) for speaker, text in conversation_of(value, cells.place))
