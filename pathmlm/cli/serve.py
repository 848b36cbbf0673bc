"""pathmlm serve"""

import socket
from pathlib import Path

from pathmlm.cli.flags import add_device_flags, placement_of
from pathmlm.errors import InputError, optional_import
from pathmlm.parser import Parser


def main(arguments: list[str]) -> None:
    parser = Parser(prog="pathmlm serve", description="Serve POST /generate, and OpenAI's routes under /v1.")
    parser.add_argument("model", help="A model folder, a run folder, a checkpoint, or a hub id.")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one.")
    parser.add_argument("--host", default="127.0.0.1", help="The address to listen on. There is no authentication.")
    add_device_flags(parser)
    parser.offer_help(arguments, "pathmlm serve runs/mine --port 8000", "port host device precision")
    parsed = parser.parse(arguments)
    for module in ("fastapi", "uvicorn"):
        optional_import(module, "serve")
    try:
        family = socket.AF_INET6 if ":" in parsed.host else socket.AF_INET
        listening = socket.create_server((parsed.host or "127.0.0.1", parsed.port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {parsed.host}:{parsed.port}: {error}. Change --port or --host.") from error
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # else a reply's body waits 40 ms after its head
    from pathmlm.inference.loading import open_network
    from pathmlm.serving.app import serve

    with listening:
        serve(open_network(parsed.model, placement_of(parsed)), Path(parsed.model).name, listening)
