"""The WebSocket server: who may connect, how much they may send, and watching the model's file."""

import asyncio
import hmac
import logging
import random
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from pydantic import ValidationError
from pydantic_core import from_json, to_json
from websockets import ConnectionClosed, Request, Response, State
from websockets.asyncio.server import Server, ServerConnection, serve

from mousehive_core.battle_log import read_log
from mousehive_core.battle_schema import BattleSchema
from mousehive_core.errors import UserError, one_line
from mousehive_core.files import clear_scraps, locked
from mousehive_pi.options import ServeOptions, is_loopback
from mousehive_pi.runtime import Model
from mousehive_pi.server.protocol import Session, Shared
from mousehive_pi.server.records import Records
from mousehive_pi.server.reloader import ModelReloader

MAX_MESSAGE_BYTES = 65_536
MODEL_POLL_SECONDS, CLOSE_SECONDS = 0.5, 2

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
    except Exception:  # the details are for the log, not for a client
        logger.exception("A request failed")
        return _error(message, "the service could not carry out the request")


async def _send(connection: ServerConnection, reply: dict[str, Any]) -> None:
    """A client that has closed gets no more replies, but the messages that it sent before still count."""
    if connection.state is State.OPEN:
        with suppress(ConnectionClosed):
            await connection.send(to_json(reply), text=True)


async def _converse(shared: Shared, rate: int, connection: ServerConnection) -> None:
    session, allowance, last = Session(shared), float(rate), time.monotonic()
    shared.connections += 1
    try:
        with suppress(ConnectionClosed):
            async for message in connection:
                now = time.monotonic()
                allowance, last = min(rate, allowance + rate * (now - last)), now
                if allowance >= 1:
                    allowance -= 1
                    reply = await _reply(session, message)
                else:
                    reply = _error(message, f"past the limit of {rate} messages a second")
                await _send(connection, reply)
    finally:
        shared.connections -= 1


async def _follow_model(reloader: ModelReloader) -> None:
    while True:
        await asyncio.sleep(MODEL_POLL_SECONDS)
        if model := await asyncio.to_thread(reloader.replacement):
            reloader.adopt(model)
            logger.info("Now playing the new %s", reloader.path)


async def wait_for_model(path: Path, stop: asyncio.Event) -> bool:
    """Waits until a trainer has written the file, or a copy of it is whole. False if the service is stopped first."""
    if path.suffix.lower() not in (".tflite", ".onnx"):
        raise UserError(f"{path} does not exist, and is not named as an export is: with .tflite or .onnx")
    reported = None
    while not stop.is_set():
        try:
            Model.load(path)
            return True
        except FileNotFoundError:
            problem = f"{path} does not exist yet, and mousehive train --watch writes it when it starts"
        except UserError as error:
            problem = one_line(error)
        if problem != reported:
            logger.info("Waiting for the model: %s", problem)
            reported = problem
        await asyncio.sleep(MODEL_POLL_SECONDS)
    return False


def _has_token(request: Request, token: str) -> bool:
    """A browser cannot set headers, so the token may also be in the query."""
    offered = [re.sub(r"(?i)^bearer +", "", value) for value in request.headers.get_all("Authorization")]
    offered += parse_qs(request.path.partition("?")[2]).get("token", [])
    return any(hmac.compare_digest(value.encode(errors="replace"), token.encode()) for value in offered)


def _has_allowed_origin(request: Request, origins: tuple[str, ...], has_token: bool) -> bool:
    """Some libraries name the service itself as their origin. A page could too, under a name that it points here."""
    own = [f"http://{host}" for host in request.headers.get_all("Host") if has_token or _names_loopback(host)]
    return all(origin in (*origins, *own) for origin in request.headers.get_all("Origin"))


def _names_loopback(host_and_port: str) -> bool:
    return is_loopback(re.sub(r":\d+$", "", host_and_port).strip("[]"))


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
    with locked(options.state), locked(log, log.with_name(f".{log.name}.lock")):
        clear_scraps(options.state)
        if reloader.schema and log.exists():
            _check_log(log, reloader.schema)
        with closing(Records(options.state / "players.sqlite", log, options.difficulty)) as records:
            yield Shared(reloader, records, random.Random(options.seed))


@asynccontextmanager
async def running(options: ServeOptions) -> AsyncIterator[Server]:
    token = options.token()

    def admit(connection: ServerConnection, request: Request) -> Response | None:
        if token and not _has_token(request, token):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "A valid token is needed.\n")
        if not _has_allowed_origin(request, options.origins, has_token=bool(token)):
            return connection.respond(HTTPStatus.FORBIDDEN, "This origin is not in --origins.\n")
        if len(connection.server.connections) >= options.max_connections:
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, "Too many connections.\n")
        return None

    with _opened(options) as shared:
        async with serve(
            lambda connection: _converse(shared, options.max_rate, connection),
            options.host,
            options.port,
            process_request=admit,
            # A blocking client answers no ping while its player thinks. TCP itself notices a peer that is gone.
            ping_timeout=None,
            close_timeout=CLOSE_SECONDS,
            max_size=MAX_MESSAGE_BYTES,
            compression=None,
            backlog=options.max_connections,
        ) as server:
            follower = asyncio.create_task(_follow_model(shared.reloader))
            try:
                yield server
            finally:
                follower.cancel()
