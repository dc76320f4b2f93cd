"""The WebSocket server: who may connect, how much they may send, and watching the model's file."""

import asyncio
import hmac
import logging
import random
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from picows.websockets import ConnectionClosed, Request, Response, Server, ServerConnection, serve
from picows.websockets.asyncio.server import ServerHandshakeConnection
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from mousehive_core.battle_log import LogWriter, read_log
from mousehive_core.battle_schema import BattleSchema
from mousehive_core.errors import UserError, one_line
from mousehive_core.files import locked
from mousehive_pi.options import ServeOptions
from mousehive_pi.server.players import Players
from mousehive_pi.server.protocol import Session, Shared
from mousehive_pi.server.reloader import ModelReloader

MAX_MESSAGE_BYTES = 65_536
MODEL_POLL_SECONDS = 0.5

logger = logging.getLogger(__name__)


def _error(message: str | bytes, problem: str) -> dict[str, Any]:
    """Any JSON object has its `id` repeated, whatever else is wrong with it."""
    try:
        request = from_json(message)
    except ValueError:
        request = None
    return {"type": "error", "id": request.get("id") if isinstance(request, dict) else None, "error": problem}


async def _reply(session: Session, message: str | bytes) -> dict[str, Any]:
    try:
        request = session.shared.parse(message)
        return {"type": request.type, "id": request.id, **await session.answer(request)}
    except (ValidationError, UserError) as error:
        return _error(message, one_line(error))
    except Exception:  # such as a full disk; the details are for the log, not for a client
        logger.exception("A request failed")
        return _error(message, "the service could not carry out the request")


async def _converse(shared: Shared, rate: int, connection: ServerConnection) -> None:
    session, allowance, last = Session(shared), float(rate), time.monotonic()
    shared.connections += 1
    try:
        with suppress(ConnectionClosed):
            while True:  # `async for` would add a generator's step to every message
                message = await connection.recv()
                now = time.monotonic()
                allowance, last = min(rate, allowance + rate * (now - last)), now
                if allowance >= 1:
                    allowance -= 1
                    reply = await _reply(session, message)
                else:
                    reply = _error(message, f"past the limit of {rate} messages a second")
                await connection.send(to_json(reply), text=True)
    finally:
        shared.connections -= 1


async def _follow_model(reloader: ModelReloader) -> None:
    while True:
        await asyncio.sleep(MODEL_POLL_SECONDS)
        if model := await asyncio.to_thread(reloader.replacement):
            reloader.adopt(model)
            logger.info("Now playing the new %s", reloader.path)


def _has_token(request: Request, token: str) -> bool:
    """A browser cannot set headers, so the token may also be in the query."""
    offered = [value.removeprefix("Bearer ") for value in request.headers.getall("Authorization", [])]
    offered += parse_qs(urlsplit(request.path).query).get("token", [])
    return any(hmac.compare_digest(value.encode(errors="replace"), token.encode()) for value in offered)


def _check_log(log: Path, schema: BattleSchema) -> None:
    """Rows of two schemas in one log could never be trained on."""
    try:
        next(read_log(log, True, schema), None)
    except UserError as error:
        raise UserError(f"the log does not fit this battle schema, so give another --state or --log: {error}") from None


@contextmanager
def _opened(options: ServeOptions) -> Iterator[Shared]:
    """The model, the levels and the log. A second service on either file would undo this one's writes."""
    reloader = ModelReloader(options.path, options.hardware, options.seed, options.battle_schema)
    log = (options.log or options.state / "battles.jsonl").resolve()
    for folder in options.state, log.parent:
        folder.mkdir(parents=True, exist_ok=True)
    with (
        locked(options.state),
        locked(log, log.with_name(f".{log.name}.lock")),
        closing(Players(options.state / "players.sqlite", options.difficulty)) as players,
    ):
        if reloader.schema and log.exists():
            _check_log(log, reloader.schema)
        yield Shared(reloader, players, LogWriter(log), random.Random(options.seed))


@asynccontextmanager
async def running(options: ServeOptions) -> AsyncIterator[Server]:
    token = options.token()
    arriving: list[Request] = []  # admitted in this turn of the event loop, and among the server's own from the next

    def admit(connection: ServerHandshakeConnection, request: Request) -> Response | None:
        if token and not _has_token(request, token):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "A valid token is needed.\n")
        if len(server.handlers) + len(arriving) >= options.max_connections:
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, "Too many connections.\n")
        arriving.append(request)
        server.get_loop().call_soon(arriving.pop)
        # Firefox sends "keep-alive, Upgrade", which picows would refuse.
        if "upgrade" in request.headers.get("Connection", "").lower():
            request.headers["Connection"] = "Upgrade"
        return None

    with _opened(options) as shared:
        async with serve(
            lambda connection: _converse(shared, options.max_rate, connection),
            options.host,
            options.port,
            origins=[None, *options.origins],
            process_request=admit,
            max_size=MAX_MESSAGE_BYTES,
            compression=None,
            backlog=options.max_connections,
            start_serving=False,  # `admit` needs the server
        ) as server:
            await server.start_serving()
            follower = asyncio.create_task(_follow_model(shared.reloader))
            try:
                yield server
            finally:
                follower.cancel()
