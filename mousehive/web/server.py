"""Runs the app on loopback."""

import gc
import os
import socket
from contextlib import suppress

import uvicorn

from mousehive.api.ui.catalogue import Catalogue
from mousehive.web.app import make_app
from mousehive_core.errors import UserError

LOOPBACK, MAX_CONNECTIONS = "127.0.0.1", 64


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise UserError(f"cannot listen on port {port} ({cause}): choose another with --port") from None
    # Connections inherit this. Without it an answer's body waits some 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    return f"http://{LOOPBACK}:{listener.getsockname()[1]}/"


def make_server(catalogue: Catalogue) -> uvicorn.Server:
    # Tracing leaves millions of objects that last, and each full collection of them would stall a move for 0.2 s.
    gc.set_threshold(200_000, 20, 100)
    config = uvicorn.Config(
        make_app(catalogue),
        log_level="warning",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        limit_concurrency=MAX_CONNECTIONS,
    )
    return uvicorn.Server(config)


def serve(catalogue: Catalogue, listener: socket.socket) -> None:
    """Returns after Ctrl-C."""
    with suppress(KeyboardInterrupt):
        make_server(catalogue).run([listener])
