"""Serves the page's files on loopback, and a POST of JSON for each function of `api.ui`."""

import asyncio
import gc
import logging
import os
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pydantic
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mousehive.api.ui import editors, playing, requests, watching
from mousehive.api.ui.catalogue import Catalogue
from mousehive_core.config import Settings
from mousehive_core.errors import UserError, one_line

LOOPBACK, MAX_CONNECTIONS = "127.0.0.1", 64
STATIC = Path(__file__).parent / "static"
MAX_REQUEST_BYTES = 128 * 1024
ABANDONED = 499
# Other sites' pages may not use the server, and its own page may load nothing but its own files.
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class SameOrigin:
    """Refuses a request that names another origin than its own `Host`, and adds `HEADERS` to every answer."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        own = f"http://{headers.get('host')}"
        if headers.get("origin", own) != own:
            refusal = _error_response("this server answers only its own page", 403)
            await refusal(scope, receive, send_with_headers)
        else:
            await self.app(scope, receive, send_with_headers)


def _error_response(message: str, status: int) -> Response:
    return JSONResponse({"error": message}, status)


def _post(name: str, kind: type[pydantic.BaseModel], work: Callable[[Any], Any], queue: asyncio.Semaphore) -> Route:
    def answer(asked: pydantic.BaseModel) -> Response:
        return JSONResponse(work(asked))

    async def endpoint(request: Request) -> Response:
        # A browser asks before it sends this type to another site, and is never told yes.
        if request.headers.get("content-type") != "application/json":
            return _error_response("a request must be application/json", 415)
        try:
            body = await request.body()
        except ClientDisconnect:
            return Response(status_code=ABANDONED)
        try:
            asked = kind.model_validate_json(body)
            async with queue:
                if await request.is_disconnected():
                    return Response(status_code=ABANDONED)
                return await run_in_threadpool(answer, asked)
        except (UserError, pydantic.ValidationError, OSError) as error:
            return _error_response(one_line(error), 400)
        except Exception as error:  # a user's own policy can raise anything
            logging.getLogger(__name__).exception("/api/%s failed", name)
            return _error_response(
                f"{type(error).__name__}: {one_line(error):.300} (the terminal has the traceback)", 500
            )

    return Route(f"/api/{name}", endpoint, methods=["POST"])


def make_app(catalogue: Catalogue) -> Starlette:
    # Each kind of work has its own queue, so that a move never waits for a compile of something else.
    edits, moves, games, reasons, batches = (asyncio.Semaphore(size) for size in (2, 2, 2, 1, 3))
    routes = [
        _post("catalogue", Settings, lambda _: catalogue.describe(), edits),
        _post("editor", requests.OfGame, editors.describe_editor, edits),
        _post("check", requests.Check, editors.check_board, edits),
        _post("generate", requests.Generate, editors.generate_board, games),
        _post("play", requests.Play, partial(playing.play, catalogue), moves),
        _post("hint", requests.Hint, partial(playing.hint, catalogue), games),
        _post("watch", requests.Watch, partial(watching.watch_game, catalogue), games),
        _post("values", requests.Watch, partial(watching.values, catalogue), reasons),
        _post("explain", requests.Explain, partial(watching.explain_turn, catalogue), reasons),
        _post("rate", requests.Rate, partial(watching.rate, catalogue), batches),
        _post("next-loss", requests.Watch, partial(watching.next_loss, catalogue), batches),
        Mount("/", StaticFiles(directory=STATIC, html=True)),
    ]
    middleware = [Middleware(SameOrigin), Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])]
    return Starlette(routes=routes, middleware=middleware, max_body_size=MAX_REQUEST_BYTES)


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
        log_config=None,  # its own would close every logging handler that the caller has
        log_level="warning",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        limit_concurrency=MAX_CONNECTIONS,
    )
    return uvicorn.Server(config)
