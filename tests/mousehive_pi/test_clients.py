"""The service as real clients use it: a browser, and a game that reads its socket only when it wants a reply."""

import asyncio
import json
import os
import shutil
import socket
import time

import pytest
from playwright.sync_api import sync_playwright
from websockets import ClientProtocol, Opcode
from websockets.uri import parse_uri

from mousehive_core.battle_log import read_log
from mousehive_pi.options import ServeOptions
from mousehive_pi.server.service import running
from tests.serving import OPENING, complaints, serving

ACTION, OUTCOME = {"type": "action", "state": OPENING}, {"type": "outcome", "winner": "player"}
TOKEN = "a-long-enough-secret"
PLAY_AND_CLOSE = """async ([address, action, outcome]) => {
    const socket = new WebSocket(address);
    const next = (event) => new Promise((resolve) => socket.addEventListener(event, resolve, { once: true }));
    await Promise.race([next("open"), next("close")]);
    if (socket.readyState !== WebSocket.OPEN) return "refused";
    socket.send(JSON.stringify(action));
    const reply = JSON.parse((await next("message")).data);
    socket.send(JSON.stringify(action));
    socket.send(JSON.stringify(outcome));
    socket.close();
    const { code, wasClean } = await next("close");
    return [reply.type, code, wasClean];
}"""


class BlockingClient:
    """It has no thread of its own, so it answers a ping only while it waits for a reply."""

    def __init__(self, address):
        uri = parse_uri(address)
        self.protocol, self.socket = ClientProtocol(uri), socket.create_connection((uri.host, uri.port), 60)
        self.protocol.send_request(self.protocol.connect())
        self.exchange()

    def exchange(self):
        self.socket.sendall(b"".join(self.protocol.data_to_send()))
        data = self.socket.recv(65_536)
        assert data, "the service hung up"
        self.protocol.receive_data(data)
        return self.protocol.events_received()

    def wait_for(self, opcode):
        while True:
            for frame in self.exchange():
                if frame.opcode is opcode:
                    return bytes(frame.data)

    def queue(self, request):
        self.protocol.send_text(json.dumps(request).encode())

    def ask(self, request):
        self.queue(request)
        return json.loads(self.wait_for(Opcode.TEXT))


def logged_moves(server, folder):
    """Stops the service, which must end quietly."""
    assert not complaints(server)
    return len(list(read_log(folder / "battles.jsonl")))


@pytest.mark.quick
def test_a_player_may_think_for_an_hour(tmp_path):
    async def play():
        loop, skipped = asyncio.get_running_loop(), 0
        loop.time = lambda: time.monotonic() + skipped
        async with running(ServeOptions(port=0, state=tmp_path)) as server:
            game = await asyncio.to_thread(BlockingClient, f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            with game.socket:
                await asyncio.to_thread(game.ask, ACTION)
                while skipped < 3600:
                    skipped += 10
                    await asyncio.sleep(0)
                return await asyncio.to_thread(game.ask, OUTCOME)

    assert asyncio.run(play())["recorded"] == 1


@pytest.mark.parametrize(("code", "answer"), [(None, b""), (1000, b"\x03\xe8"), (4000, b"\x0f\xa0")])
def test_a_close_is_echoed_and_the_messages_before_it_count(tmp_path, code, answer):
    with serving(tmp_path) as server:
        game = BlockingClient(server.address)
        for request in [ACTION] * 40 + [OUTCOME]:
            game.queue(request)
        game.protocol.send_close(code)
        with game.socket:
            assert game.wait_for(Opcode.CLOSE) == answer
        assert logged_moves(server, tmp_path) == 40


def test_chromium_plays_a_battle_and_closes_cleanly(tmp_path):
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.skip("needs chromium on the PATH, or its path in CHROMIUM")
    (tmp_path / "token").write_text(TOKEN)
    (tmp_path / "game.html").write_text("<title>A game</title>")
    flags = "--token-file", tmp_path / "token", "--origins", "file://", "null"
    with serving(tmp_path, *flags) as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto((tmp_path / "game.html").as_uri())
        for token, result in ("wrong", "refused"), (TOKEN, ["action", 1005, True]):
            assert page.evaluate(PLAY_AND_CLOSE, [f"{server.address}/?token={token}", ACTION, OUTCOME]) == result
        assert logged_moves(server, tmp_path) == 2
