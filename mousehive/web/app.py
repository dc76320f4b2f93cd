"""The routes: the page's files, and a POST of JSON for each function of `api.ui`."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pydantic
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from mousehive.api.ui import editors, playing, rating, requests, watching
from mousehive.api.ui.catalogue import Catalogue
from mousehive.web.guard import SameOrigin
from mousehive_core.config import Settings
from mousehive_core.errors import UserError, one_line

STATIC = Path(__file__).parent / "static"
MAX_REQUEST_BYTES = 128 * 1024
ABANDONED = 499


def _error(message: str, status: int) -> Response:
    return JSONResponse({"error": message}, status)


def _route(name: str, kind: type[pydantic.BaseModel], work: Callable[[Any], Any], queue: asyncio.Semaphore) -> Route:
    def answer(asked: pydantic.BaseModel) -> Response:
        return JSONResponse(work(asked))

    async def endpoint(request: Request) -> Response:
        # A browser asks before it sends this type to another site, and is never told yes.
        if request.headers.get("content-type") != "application/json":
            return _error("a request must be application/json", 415)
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
            return _error(one_line(error), 400)
        except Exception as error:  # a user's own policy can raise anything
            logging.getLogger(__name__).exception("/api/%s failed", name)
            return _error(f"{type(error).__name__}: {one_line(error):.300} (the terminal has the traceback)", 500)

    return Route(f"/api/{name}", endpoint, methods=["POST"])


def make_app(catalogue: Catalogue) -> Starlette:
    # Each kind of work has its own queue, so that a move never waits for a compile of something else.
    edits, moves, games, reasons, batches = (asyncio.Semaphore(size) for size in (2, 2, 2, 1, 2))
    routes = [
        _route("catalogue", Settings, lambda _: catalogue.describe(), edits),
        _route("editor", requests.OfGame, editors.describe, edits),
        _route("check", requests.Check, editors.check, edits),
        _route("generate", requests.Generate, editors.generate, games),
        _route("play", requests.Play, partial(playing.play, catalogue), moves),
        _route("hint", requests.Hint, partial(playing.hint, catalogue), games),
        _route("watch", requests.Watch, partial(watching.watch, catalogue), games),
        _route("values", requests.Watch, partial(watching.values, catalogue), reasons),
        _route("explain", requests.Explain, partial(watching.explain, catalogue), reasons),
        _route("rate", requests.Rate, partial(rating.rate, catalogue), batches),
        _route("next-loss", requests.Watch, partial(rating.next_loss, catalogue), batches),
        Mount("/", StaticFiles(directory=STATIC, html=True)),
    ]
    middleware = [Middleware(SameOrigin), Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])]
    return Starlette(routes=routes, middleware=middleware, max_body_size=MAX_REQUEST_BYTES)
