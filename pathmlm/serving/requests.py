"""What a request may hold, and its limits. No field names a file, a model or a plug-in."""

import secrets
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from pathmlm.decoding.config import CONSTRAINTS, MAX_PHRASES, ORDER_NAMES, Decoding, RowConstraints
from pathmlm.errors import InputError

MOST_BYTES = 2**18
MOST_CANDIDATES = 16
"""paths × lengths × samples, so that one request cannot hold up the others for long."""

Count = Annotated[int, Field(ge=1, le=MOST_CANDIDATES)]
Tokens = Annotated[int, Field(ge=1, le=512)]
Phrase = Annotated[str, Field(max_length=256)]
Phrases = Phrase | Annotated[list[Phrase], Field(max_length=MAX_PHRASES)]


class Sampling(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    temperature: Annotated[float, Field(ge=0, le=100)] | None = None
    top_p: float | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    max_tokens: Tokens | None = None
    stop: Phrases | None = None


class DecodingRequest(Sampling):
    """As `Decoding` has them."""

    steps: Annotated[int, Field(ge=1, le=32)] | None = None
    paths: Count | None = None
    lengths: Count | None = None
    samples: Count | None = None
    n_best: Count | None = None
    beams: Count | None = None
    length: Tokens | None = None
    top_k: Annotated[int, Field(ge=1, le=10**6)] | None = None
    order: Literal[ORDER_NAMES] | None = None  # type: ignore[valid-type]
    truncate: bool | None = None
    starts_with: Phrase | None = None
    ends_with: Phrase | None = None
    include: Phrases | None = None
    exclude: Phrases | None = None

    def decoding(self) -> tuple[Decoding, RowConstraints]:
        """The settings that a batch shares, and the request's own constraints."""
        given = self.model_dump(include=set(DecodingRequest.model_fields), exclude_none=True)
        settings = Decoding(**given)
        if settings.beam * settings.lengths * settings.samples > MOST_CANDIDATES:
            raise InputError(f"paths × lengths × samples can be at most {MOST_CANDIDATES} here. Lower one of them.")
        shared = Decoding(**{name: value for name, value in given.items() if name not in CONSTRAINTS})
        return shared, {name: getattr(settings, name) for name in CONSTRAINTS if name in given}


class Generate(DecodingRequest):
    source: str | list[dict[str, Any]] | dict[str, Any]
    """A text, a conversation, or the columns of the model's template."""


class OpenAI(DecodingRequest):
    """What OpenAI's two kinds of completion share. pathmlm's own settings may stand beside them."""

    model: str = ""
    """Only echoed: a server has one model."""
    n: Literal[1] | None = None
    stream: bool | None = None
    stream_options: dict[str, bool] | None = None
    max_completion_tokens: Tokens | None = None
    frequency_penalty: Annotated[float, Field(ge=0, le=0)] | None = None
    presence_penalty: Annotated[float, Field(ge=0, le=0)] | None = None
    user: str | None = None

    def as_settings(self, writes_whole_texts: bool) -> DecodingRequest:
        """Samples differ unless a seed is given. A whole text takes no `max_tokens`, and is cut afterwards."""
        is_random = self.seed is None and bool(self.temperature or self.top_p or self.top_k or self.samples)
        seed = secrets.randbits(62) if is_random else self.seed
        return self.model_copy(update={"seed": seed, "max_tokens": None if writes_whole_texts else self.most_tokens})

    @property
    def most_tokens(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens


class Completion(OpenAI):
    prompt: str


class ChatCompletion(OpenAI):
    messages: Annotated[list[dict[str, Any]], Field(min_length=1)]
