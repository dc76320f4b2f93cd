"""A schema whose feature is a board, from the first message to the retrained export."""

import asyncio
import csv
import json
import random
from contextlib import closing

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

from battle_jax.samples import samples_from_log
from mousehive.api.watching import Watcher, describe_cycle
from mousehive.options import TrainOptions
from mousehive_core.ai_config import Hardware
from mousehive_core.battle import schema_of
from mousehive_core.battle_log import read_log, row_type
from mousehive_core.battle_schema import BattleSchema
from mousehive_core.difficulty import DifficultySettings
from mousehive_core.errors import one_line
from mousehive_pi.options import SHIPPED_MODEL
from mousehive_pi.runtime import Model
from mousehive_pi.server import protocol
from mousehive_pi.server.records import Records
from mousehive_pi.server.reloader import ModelReloader
from tests.conftest import process

KEYS = {"features": {"board": {"min": 0, "max": 2, "shape": [2, 3]}, "turn": [0, 4]}, "actions": ["A", "B", "C"]}
read_schema = TypeAdapter(BattleSchema).validate_python
SCHEMA, BOARD = read_schema(KEYS), [[0, 1, 2], [2, 0.5, 0]]
INPUTS = [-1, 0, 1, 1, -0.5, -1, 0.5]  # of BOARD in turn 3


def parsed(board):
    return protocol.request_parser(SCHEMA)(json.dumps({"type": "action", "state": {"board": board, "turn": 3}})).state


@pytest.mark.parametrize("board", [BOARD, [0, 1, 2, 2, 0.5, 0], [[False, True, 2], [2, 0.5, False]]])
def test_a_message_gives_a_board_by_rows_or_flat(board):
    assert SCHEMA.observations([SCHEMA.values(parsed(board))]).tolist() == [INPUTS]


@pytest.mark.parametrize(
    ("board", "cause"),
    [
        ([[0, 1], [2, 2], [1, 0]], "must be 2 by 3 numbers, not 3 by 2"),
        ([[0, 1, 2], [2]], "must be 2 by 3 numbers"),
        ([["X", 1, 2], [2, 0, 0]], "must be 2 by 3 numbers"),
        ([[0, 1, 3], [2, 0, 0]], "from 0 to 2"),
        ([[0, 1, None], [2, 0, 0]], "from 0 to 2"),
    ],
)
def test_a_bad_board_is_refused_by_name(board, cause):
    with pytest.raises(ValidationError) as refusal:
        parsed(board)
    assert "state.board" in one_line(refusal.value) and cause in one_line(refusal.value)


@pytest.mark.parametrize("cell", [json.dumps(BOARD), "0 1 2 2 0.5 0", "0|1|2|2|0.5|0", "0, 1, 2, 2, 0.5, 0"])
def test_a_csv_holds_a_board_in_one_cell(tmp_path, cell):
    with open(tmp_path / "log.csv", "w", newline="") as file:
        csv.writer(file).writerows([["board", "turn", "action"], [cell, 3, "A"]])
    (row,) = read_log(tmp_path / "log.csv", schema=SCHEMA)
    assert SCHEMA.observations([row.seen_by_actor()]).tolist() == [INPUTS]


def test_arrays_have_limits_and_a_feature_may_still_be_named_shape():
    def schema(**features):
        return read_schema(KEYS | {"features": features})

    assert schema(piece={"shape": [0, 6]}).columns == ("piece_shape",)
    hands = schema(ai={"hand": {"min": 0, "max": 1, "shape": 5}}, player={"hand": {"min": 0, "max": 1, "shape": 4}})
    assert "player_hand of the shape of ai_hand" in hands.why_one_sided
    assert "shape" in schema(board={"min": 0, "max": 2, "shape": [3, 2]}, turn=[0, 4]).unlike(SCHEMA)
    with pytest.raises(ValidationError, match="2,048 numbers in all, not 2,500"):
        schema(board={"min": 0, "max": 1, "shape": [50, 50]})


def test_a_log_with_fewer_rows_than_cells_still_teaches():
    schema = read_schema(KEYS | {"features": {"board": {"min": 0, "max": 1, "shape": [8, 8]}}})
    boards, outcomes = np.random.default_rng(0).integers(0, 2, (16, 64)).tolist(), ["win", "loss"] * 8
    moves = zip(boards, outcomes, strict=True)
    rows = [row_type(schema)(board=board, action="A", probability=1 / 3, outcome=end) for board, end in moves]
    assert (samples_from_log(rows, schema)[0].weight * np.tile([1, -1], 8)).min() > 0.1


def test_the_ai_learns_to_read_a_board_from_its_own_log(tmp_path):
    """The AI wins by naming the column of the board's one stone."""
    log, export, rng = tmp_path / "log.jsonl", tmp_path / "run/battle.tflite", random.Random(0)
    records = Records(tmp_path / "players", log, DifficultySettings())
    session = protocol.Session(protocol.Shared(ModelReloader(None, Hardware(), 0, SCHEMA), records, rng))
    boards = (2 * np.eye(6, dtype=int)).reshape(6, 2, 3).tolist()

    async def ask(**request):
        return await session.answer(session.shared.parse(json.dumps(request)))

    async def play():
        for game in range(240):
            reply = await ask(type="action", state={"board": boards[game % 6], "turn": 0})
            await ask(type="outcome", winner="ai" if reply["action"] == "ABC"[game % 3] else "player")

    with closing(records):
        asyncio.run(play())
    rows = list(map(json.loads, log.read_text().splitlines()))
    assert (rows[0]["format_version"], rows[0]["board"]) == (2, boards[0])

    keys = {"battle_schema": KEYS, "training": {"epochs": 20, "learning_rate": 0.01}}
    export.parent.mkdir()
    cycle = Watcher(TrainOptions.read(keys, {"watch": log, "out": export.parent})).poll(log)
    wins = sum(row["outcome"] == "win" for row in rows)
    report = describe_cycle(cycle, "log")
    assert f"The AI won {wins} of the last 240 battles." in report and "it was better than the old one" in report

    spec = Model.load(export).spec
    assert schema_of(spec) == SCHEMA and spec.to_dict()["format_version"] == 2
    assert Model.load(SHIPPED_MODEL).spec.to_dict()["format_version"] == 1
    reloader = ModelReloader(export, Hardware(), 0)
    assert [reloader.probabilities(SCHEMA.values(parsed(board) | {"turn": 0}))[1] for board in boards] == [0, 1, 2] * 2


def test_the_service_waits_until_its_model_is_whole(tmp_path):
    path, content = tmp_path / "battle.tflite", SHIPPED_MODEL.read_bytes()
    server = process("-m", "mousehive_pi", "serve", path, "--port", 0, "--state", tmp_path / "state")
    try:
        assert "does not exist yet" in server.stderr.readline()
        path.write_bytes(content[:1000])
        assert "damaged" in server.stderr.readline()
        path.write_bytes(content)
        assert server.stdout.readline().startswith("Serving battle.tflite")
    finally:
        server.kill()
        server.communicate()
