"""The routes, and running them under uvicorn."""

import asyncio
import json
import logging
import queue
import signal
import socket
import time
from typing import Any, TypeVar
from uuid import uuid4

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException as AnyHTTPException

from pathmlm.data.schema.prompts import Source, source_from, text_of
from pathmlm.decoding.config import Decoding
from pathmlm.decoding.results import Generation
from pathmlm.errors import InputError, NotFinite
from pathmlm.inference.generator import sources_of
from pathmlm.model.network import Network
from pathmlm.serving.batcher import MOST_WAITING, Batcher
from pathmlm.serving.requests import MOST_BYTES, ChatCompletion, Completion, DecodingRequest, Generate, OpenAI
from pathmlm.text.layout import Layout

log = logging.getLogger(__name__)

Body = TypeVar("Body", bound=BaseModel)
GRACE_SECONDS = 60
"""For running requests to finish, after SIGTERM."""


def serve(network: Network, name: str, listening: socket.socket) -> None:
    """Answer requests until SIGTERM or Ctrl-C."""
    app = build_app(network, name)
    signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn raises it again, once it has stopped in good order
    host, port, *_ = listening.getsockname()
    log.info("Serving %s at http://%s:%d", name, f"[{host}]" if ":" in host else host, port)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=GRACE_SECONDS)).run([listening])


def build_app(network: Network, name: str) -> FastAPI:
    app, batcher, layout = FastAPI(openapi_url=None), Batcher(network), network.layout
    batcher.submit("a", Decoding(), {}).result()  # the first pass of a process is slow
    for kind in (AnyHTTPException, InputError):
        app.add_exception_handler(kind, _as_error)

    async def decoded(source: Source, settings: DecodingRequest) -> Generation:
        try:
            return await asyncio.wrap_future(batcher.submit(source, *settings.decoding()))
        except queue.Full:
            raise HTTPException(429, f"{MOST_WAITING} requests are waiting already. Try again shortly.") from None

    async def completed(body: OpenAI, source: Source) -> Response:
        result = await decoded(source, body.as_settings(layout.kind == "pair"))
        reply = _openai_reply(body, layout, text_of(source), result.text) | {"model": body.model or name}
        if body.stream:  # a text is written all at once, so it is one event
            return Response(f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n", media_type="text/event-stream")
        return JSONResponse(reply)

    @app.get("/health")
    async def health() -> dict[str, object]:
        return {"status": "ok", "waiting": batcher.waiting.qsize()}

    @app.post("/generate")
    async def generate(request: Request) -> dict[str, object]:
        body = await _read(request, Generate)
        source = (
            source_from(body.source, "source") if isinstance(body.source, list) else sources_of(network, body.source)[0]
        )
        result = await decoded(source, body)
        return {"source": text_of(source), **result._as_json((body.n_best or 1) > 1)}

    @app.get("/v1/models")
    async def models() -> dict[str, object]:
        return {"object": "list", "data": [{"id": name, "object": "model", "created": 0, "owned_by": "pathmlm"}]}

    @app.post("/v1/completions")
    async def completions(request: Request) -> Response:
        body = await _read(request, Completion)
        return await completed(body, body.prompt)

    @app.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        body = await _read(request, ChatCompletion)
        source: Any = source_from(body.messages, "messages")
        if not layout.conversational:
            if [message.role for message in source] != ["user"]:
                raise InputError("this model was not trained on conversations. Send one message, with the role `user`.")
            source = source[0].content
        return await completed(body, source)

    return app


def _openai_reply(body: OpenAI, layout: Layout, source: str, text: str) -> dict[str, object]:
    given, whole = layout.encode([source, text])
    written = whole[: body.most_tokens]
    text, reason = (text, "stop") if written == whole else (layout.detokenize(written), "length")
    content: dict[str, object] = {"text": text}
    kind = "text_completion"
    if isinstance(body, ChatCompletion):
        kind, key = ("chat.completion.chunk", "delta") if body.stream else ("chat.completion", "message")
        content = {key: {"role": "assistant", "content": text}}
    counts = {"prompt": len(given), "completion": len(written), "total": len(given) + len(written)}
    return {
        "id": uuid4().hex,
        "object": kind,
        "created": int(time.time()),
        "choices": [{"index": 0, "finish_reason": reason, **content}],
        "usage": {f"{part}_tokens": count for part, count in counts.items()},
    }


async def _read(request: Request, kind: type[Body]) -> Body:
    """The checked body. One that is too long is refused before it is all read."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BYTES:
            raise HTTPException(413, f"a request may have at most {MOST_BYTES} bytes. Shorten it.")
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        problems = (f"{next(iter(one['loc']), 'the body')}: {one['msg']}." for one in error.errors()[:5])
        raise InputError(" ".join(problems)) from None


def _as_error(request: Request, error: Exception) -> Response:
    """In OpenAI's form. Broken weights are not the request's fault."""
    if isinstance(error, AnyHTTPException):
        return JSONResponse({"error": {"message": error.detail}}, error.status_code)
    return JSONResponse({"error": {"message": str(error)}}, 500 if isinstance(error, NotFinite) else 400)
