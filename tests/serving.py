"""A real `mousehive-pi serve` on loopback, and a client that plays the duel against it."""

import json
import time
from contextlib import contextmanager

import numpy as np
import pytest
from websockets.sync.client import connect

from battle_jax import BattleGame, Rules
from policy_jax.interop.packing import Packed
from tests.conftest import process

OPENING = {"player": {"health": 100, "energy": 100}, "ai": {"health": 100, "energy": 100, "status": []}, "round": 1}


@contextmanager
def serving(folder, *arguments):
    server = process("-m", "mousehive_pi", "serve", "--port", 0, "--state", folder, "--max-rate", 100_000, *arguments)
    try:
        line = server.stdout.readline()
        assert line, server.stderr.read()
        server.address = line.split()[-1]
        yield server
    finally:
        server.kill()
        server.communicate()


def complaints(server):
    """Stops the service, and returns the lines that it logged, without LiteRT's own."""
    server.terminate()
    lines = [line for line in server.stderr if not line.startswith("INFO: ")]
    assert server.wait() == 0
    return lines


def client(server, path="", **options):
    return connect(server.address + path, proxy=None, **options)


def ask(socket, **request):
    socket.send(json.dumps(request))
    return json.loads(socket.recv(timeout=60))


def wait_for_version(socket, version):
    for _ in range(600):
        if ask(socket, type="status")["model_version"] >= version:
            return
        time.sleep(0.05)
    pytest.fail("the model was not swapped")


def duel(socket, name, skill, rng):
    """One battle against a player of some skill. Returns whether the player won, and the outcome's reply."""
    game = Packed.of(BattleGame(Rules(skill)))
    words = game.reset(rng)
    while not game.field(words, "terminated"):
        features = np.round(game.observe(words) * [100, 100, 100, 100, 20, 5, 5]).tolist()
        player, ai = (
            {"health": features[2 * i], "energy": features[2 * i + 1], "status": features[5 + i]} for i in (0, 1)
        )
        reply = ask(socket, type="action", player=name, state={"player": player, "ai": ai, "round": features[4]})
        words = game.step(words, np.int32([["ATTACK", "DEFEND", "SPECIAL"].index(reply["action"])]))
    winner = {1: "ai", 0: "draw", -1: "player"}[game.field(words, "reward")]
    return winner == "player", ask(socket, type="outcome", player=name, winner=winner)
