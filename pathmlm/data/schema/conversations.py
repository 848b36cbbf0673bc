"""Conversations in the forms that people hold them in, as one form: a tuple of messages."""

import json
from typing import NamedTuple

from pathmlm.data.readers.formats import as_json
from pathmlm.errors import InputError

ROLES = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "bot", "model", "function_call"),
    "tool": ("tool", "function", "observation", "function_response", "ipython"),
}
"""Our roles, each with the names that OpenAI's, ShareGPT's and other formats give it."""


class Message(NamedTuple):
    role: str
    content: str


Conversation = tuple[Message, ...]


def is_conversation(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(item, dict) for item in value)


def conversation_of(messages: object, place: str) -> Conversation:
    """From a list of objects with `role` and `content`, or `from` and `value`. `place` names it in errors."""
    if not isinstance(messages, list | tuple) or not is_conversation(messages):
        raise InputError(f"{place}: messages must be a list of objects with role and content.")
    return tuple(_message(message, f"{place}, message {number}") for number, message in enumerate(messages, 1))


def lines_of(conversation: Conversation) -> list[str]:
    """As the model reads it, once the lines are joined by newlines."""
    return [f"{role.capitalize()}: {content}" for role, content in conversation]


def replies(conversation: Conversation, start: int = 0) -> list[tuple[Conversation, str]]:
    """Each of the assistant's messages from `start` on, after the messages before it."""
    numbered = list(enumerate(conversation))[start:]
    return [(_said(conversation[:at]), message.content) for at, message in numbered if message.role == "assistant"]


def awaiting_reply(conversation: Conversation) -> Conversation:
    """What a model is asked: all of a conversation but the reply that it may end with."""
    return _said(conversation[:-1] if conversation[-1].role == "assistant" else conversation)


def _said(conversation: Conversation) -> Conversation:
    return tuple(message for message in conversation if message.role != "assistant" or message.content.strip())


def _message(message: dict[str, object], place: str) -> Message:
    given = message.get("role") or message.get("from")
    role = next((role for role, names in ROLES.items() if str(given).lower() in names), None)
    if role is None:
        raise InputError(f"{place} has the role {given!r}. Each needs a role: system, user, assistant or tool.")
    calls = message.get("tool_calls") or message.get("function_call") or []
    if not calls and not {"content", "value"} & message.keys():
        raise InputError(f"{place} has no `content`; it has: {', '.join(message)}. Put its text there.")
    content = message.get("content") if message.get("content") is not None else message.get("value")
    lines = [_text(content, place), *map(_tool_call, calls if isinstance(calls, list) else [calls])]
    return Message(role, "\n".join(filter(None, lines)))


def _text(content: object, place: str) -> str:
    """Parts are joined by a newline, unless they bring their own blank space."""
    text = ""
    for part in content if isinstance(content, list) else [] if content is None else [content]:
        new = part.get("text") if isinstance(part, dict) else str(part) if type(part) is int else part
        if not isinstance(new, str):
            kind = part.get("type") if isinstance(part, dict) else type(part).__name__
            raise InputError(f"{place} has content of type {kind!r}, and the model reads only text. Remove it.")
        text += "\n" * bool(text[-1:].strip() and new[:1].strip()) + new
    return text


def _tool_call(call: object) -> str:
    """One line of JSON with the tool's name and arguments. A call's random id is nothing to learn."""
    function = (call.get("function") or call) if isinstance(call, dict) else call
    if isinstance(function, dict) and "name" in function:
        arguments = function.get("arguments")
        try:
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        except ValueError:  # a model's broken call stays as it was written
            arguments = str(arguments)
        function = {"name": function["name"], "arguments": arguments}
    return json.dumps(as_json(function), ensure_ascii=False)
