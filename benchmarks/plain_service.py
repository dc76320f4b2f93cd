"""The duel's service as one would first write it, for `benchmarks.service` to time: python plain_service.py MODEL STATE

It checks each request, caches predictions, mixes in casual moves, and has a battle and its level on disk before it
answers the outcome. It has no tokens, limits or hot swap.
"""

import asyncio
import hashlib
import json
import os
import sqlite3
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from pydantic import BaseModel
from websockets.asyncio.server import ServerConnection, serve

ACTIONS = ["ATTACK", "DEFEND", "SPECIAL"]
COLUMNS = ["player_health", "player_energy", "ai_health", "ai_energy", "round", "player_status", "ai_status"]
SCALES = np.array([100, 100, 100, 100, 20, 5, 5], np.float32)
EASY_ODDS, HARD_ODDS = np.array([0.3, 0.5, 0.4]), np.array([0.8, 0.9, 0.95])
EASIEST, HARDEST, FIRST_LEVEL = 0.2, 0.95, 0.5


class Fighter(BaseModel):
    health: float
    energy: float
    status: list[str] = []


class State(BaseModel):
    player: Fighter
    ai: Fighter
    round: float


class ActionRequest(BaseModel):
    state: State
    legal: list[Literal["ATTACK", "DEFEND", "SPECIAL"]] = ACTIONS


class Service:
    def __init__(self, model: Path, folder: Path) -> None:
        self.runner = Interpreter(str(model), num_threads=1).get_signature_runner("prefill")
        self.predict = lru_cache(2000)(self._predict)
        self.rng = np.random.default_rng(0)
        self.levels: dict[str, float] = {}
        self.log, self.disk = folder / "battles.jsonl", ThreadPoolExecutor(1)
        self.database = sqlite3.connect(folder / "players.sqlite", check_same_thread=False)
        self.database.execute("CREATE TABLE levels (player TEXT PRIMARY KEY, level REAL)")

    def _predict(self, features: tuple[float, ...]) -> np.ndarray:
        logits = self.runner(observation=np.array([features], np.float32) / SCALES)["logits"][0]
        odds = np.exp(logits - logits.max())
        return odds / odds.sum()

    def act(self, request: ActionRequest, level: float, moves: list[dict[str, Any]]) -> dict[str, Any]:
        player, ai, turn = request.state.player, request.state.ai, request.state.round
        features = player.health, player.energy, ai.health, ai.energy, turn, len(player.status), len(ai.status)
        legal = np.array([action in request.legal for action in ACTIONS])
        skill = (level - EASIEST) / (HARDEST - EASIEST)
        focus = 0.6 + 0.3 * skill
        casual = EASY_ODDS + skill * (HARD_ODDS - EASY_ODDS)
        predicted = self.predict(features)
        chances = (1 - skill) * casual / casual.sum() + skill * (1 - focus) * predicted
        chances[np.argmax(predicted * legal)] += skill * focus
        chances *= legal
        chances /= chances.sum()
        index = self.rng.choice(len(ACTIONS), p=chances)
        move = {"action": ACTIONS[index], "probability": float(chances[index]), "difficulty": level, "fallback": False}
        moves.append(dict(zip(COLUMNS, features, strict=True)) | move)
        return move

    def save(self, rows: list[dict[str, Any]], player: str, level: float) -> None:
        with open(self.log, "a") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
            file.flush()
            os.fsync(file.fileno())
        with self.database:
            self.database.execute("INSERT OR REPLACE INTO levels VALUES (?, ?)", (player, level))

    async def finish(self, winner: str, name: str, moves: list[dict[str, Any]]) -> dict[str, Any]:
        outcome, change = {"ai": ("win", -0.05), "draw": ("draw", 0), "player": ("loss", 0.05)}[winner]
        level = self.levels[name] = min(max(self.levels.get(name, FIRST_LEVEL) + change, EASIEST), HARDEST)
        battle, player = uuid.uuid4().hex, hashlib.sha256(name.encode()).hexdigest()
        rows = [move | {"battle": battle, "player_id": player, "outcome": outcome} for move in moves]
        await asyncio.get_running_loop().run_in_executor(self.disk, self.save, rows, player, level)
        return {"battle": battle, "recorded": len(rows), "difficulty": level}

    async def converse(self, socket: ServerConnection) -> None:
        battles: dict[str, list[dict[str, Any]]] = {}
        async for message in socket:
            try:
                request = json.loads(message)
                name = request.get("player", "anonymous")
                if request["type"] == "action":
                    level = self.levels.get(name, FIRST_LEVEL)
                    reply = self.act(ActionRequest(**request), level, battles.setdefault(name, []))
                else:
                    reply = await self.finish(request["winner"], name, battles.pop(name))
                reply |= {"type": request["type"], "id": request.get("id")}
            except (ValueError, KeyError) as error:
                reply = {"type": "error", "error": str(error)}
            await socket.send(json.dumps(reply))


async def main(model: Path, folder: Path) -> None:
    async with serve(Service(model, folder).converse, "127.0.0.1", 0, compression=None, backlog=256) as server:
        print(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*map(Path, sys.argv[1:])))
