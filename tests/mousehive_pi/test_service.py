import asyncio
import json
import random
import resource
import shutil
from contextlib import closing, suppress
from http.client import HTTPConnection
from unittest.mock import Mock

import numpy as np
import pytest
from websockets import ConnectionClosed, InvalidStatus
from websockets.asyncio.client import connect

import mousehive
from mousehive.api import conversion
from mousehive.loading.models import SHIPPED_FOLDER
from mousehive_core.ai_config import Hardware
from mousehive_core.battle_log import read_log
from mousehive_core.difficulty import DifficultySettings
from mousehive_core.errors import UserError
from mousehive_pi import cli
from mousehive_pi.options import SHIPPED_MODEL, ServeOptions
from mousehive_pi.runtime import Model
from mousehive_pi.server import protocol, records
from mousehive_pi.server.reloader import ModelReloader
from policy_jax import rollout
from tests.conftest import ROOT, finish, process
from tests.serving import OPENING, ask, client, complaints, duel, serving, wait_for_version


def open_records(folder):
    return closing(records.Records(folder / "players.sqlite", folder / "battles.jsonl", DifficultySettings()))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("state"), "--origins", "https://game.example") as running:
        yield running


@pytest.mark.quick
def test_actions_are_legal_and_sampled_anew_from_cached_probabilities(server):
    with client(server) as socket:
        replies = [ask(socket, type="action", id=n, state=OPENING, legal=["defend", "Special"]) for n in range(200)]
        assert [reply["id"] for reply in replies] == list(range(200))
        chances = {reply["action"]: reply["probability"] for reply in replies}
        assert chances.keys() == {"DEFEND", "SPECIAL"} and sum(chances.values()) == pytest.approx(1)
        assert ask(socket, type="status")["cache"]["hits"] >= 199


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("not json", "JSON"),
        ("[" * 10_000, "JSON"),
        (b"\xff\xfe", "JSON"),
        ('{"type": "dance"}', "dance"),
        ('{"type": "action"}', "state is required"),
        (json.dumps({"type": "action", "state": OPENING | {"round": float("nan")}}), "round"),
        (json.dumps({"type": "action", "state": OPENING, "legal": []}), "legal"),
        (json.dumps({"type": "status", "player": "x" * 200}), "player"),
        ('{"type": "outcome", "winner": "ai"}', "no battle in progress"),
        ("[1]", "object"),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.quick
def test_a_malformed_message_gets_an_error_and_the_connection_lives(server, message, cause):
    with client(server) as socket:
        socket.send(message)
        assert cause in json.loads(socket.recv())["error"]
        assert ask(socket, type="status")["game"] == "battle"


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"type": "action", "state": OPENING | {"ai": {"health": 1, "energy": 1, "statuses": []}}}, "ai.statuses'"),
        ({"type": "move", "state": OPENING | {"turn": 1}, "action": 0}, "state.turn'"),
        ({"type": "action", "state": OPENING, "allowed": ["DEFEND"]}, "allowed'"),
        ({"type": "action", "state": OPENING, "observation": [0] * 7}, "no observation"),
        ({"type": "move", "state": OPENING, "action": 0, "legal": [0]}, "legal'"),
        ({"type": "status", "difficulty": 0.9}, "difficulty'"),
        ({"type": "outcome", "winner": "nobody"}, "winner"),
        ({"type": "outcome", "winner": "ai"}, "no battle"),
        ({"type": "dance"}, "dance"),
        ({}, "type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_field_with_no_effect_is_refused_and_every_reply_repeats_its_id(server, request_, cause):
    with client(server) as socket:
        for id in 0, "7", 0.25, True, 2**70, "x" * 200, {"turn": [1]}:
            refusal, status = ask(socket, **request_, id=id), ask(socket, type="status", id=id)
            assert cause in refusal["error"] and status["type"] == "status"
            assert repr(refusal["id"]) == repr(status["id"]) == repr(id)


def test_a_client_that_stops_reading_is_waited_for_and_loses_no_reply(server):
    async def flood():
        async with connect(server.address, proxy=None, max_queue=1) as socket:
            sent = 0
            with suppress(TimeoutError):
                while sent < 2000:  # 120 MB, which no socket's buffers hold
                    message = json.dumps({"type": "status", "id": [sent, "x" * 60_000]})
                    sent += 1
                    await asyncio.wait_for(socket.send(message), 0.5)
            return sent, [json.loads(await socket.recv())["id"][0] for _ in range(sent)]

    sent, answered = asyncio.run(flood())
    assert sent < 2000 and answered == list(range(sent))


def test_a_second_service_on_one_state_or_log_is_refused(mistake, tmp_path):
    first, log = tmp_path / "first", tmp_path / "first/battles.jsonl"
    (tmp_path / "link.jsonl").symlink_to(log)
    with serving(first):
        for taken, flags in (
            (first, ["--state", first, "--log", tmp_path / "own.jsonl"]),
            (log, ["--state", tmp_path / "second", "--log", log]),
            (log, ["--state", tmp_path / "second", "--log", tmp_path / "link.jsonl"]),
        ):
            assert f"{taken} is in use" in mistake("serve", "--port", 0, *flags, main=cli.main)
        with serving(tmp_path / "second", "--log", first / "other.jsonl") as server, client(server) as socket:
            assert ask(socket, type="status")["game"] == "battle"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--hardware.use-fp16", "unrecognized"),
        ("--difficulty.initial-level 0.9 --difficulty.max-level 0.5", "initial_level 0.9 is outside"),
        ("--origins game.example", "an origin is"),
        ("--origins https://*.example", "an origin is"),
        ("--origins https://game.example/play", "an origin is"),
        ("--log battles.csv", "must end in .jsonl"),
        ("--state gs://bucket/state", "is a URL"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused_and_claims_nothing(mistake, monkeypatch, tmp_path, flags, cause):
    monkeypatch.chdir(tmp_path)
    assert cause in mistake("serve", "--port", 0, *flags.split(), main=cli.main)
    assert not list(tmp_path.iterdir())


def test_origins_and_paths_are_read_as_users_write_them(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    options = ServeOptions(origins=["HTTPS://Game.example:443/", "http://localhost:8080/", "null"], state="~/state")
    assert options.origins == ("https://game.example", "http://localhost:8080", "null")
    assert options.state == tmp_path / "state"


def test_connections_that_arrive_together_keep_to_the_limit(tmp_path):
    async def admitted(address):
        results = await asyncio.gather(*(connect(address, proxy=None) for _ in range(8)), return_exceptions=True)
        sockets = [result for result in results if not isinstance(result, InvalidStatus)]
        await asyncio.gather(*(socket.close() for socket in sockets))
        return len(sockets)

    with serving(tmp_path, "--max-connections", 5) as server:
        assert asyncio.run(admitted(server.address)) == 5


def test_a_damaged_players_file_is_named_or_gives_the_same_levels(tmp_path):
    path, names = tmp_path / "players.sqlite", map(records.player_id, "ab")
    with open_records(tmp_path) as store:
        levels = {name: asyncio.run(store.add(records.FinishedBattle(name, 1, []))) for name in names}
    content = path.read_bytes()
    for damaged in b"", content[:50], content[:4096], content[:-10]:
        path.write_bytes(damaged)
        with pytest.raises(UserError, match=r"players\.sqlite is damaged"):
            open_records(tmp_path)
        assert path.read_bytes() == damaged
    for at in np.flatnonzero(np.frombuffer(content, np.uint8))[::3]:
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        try:
            with open_records(tmp_path) as store:
                assert store.levels == levels
        except UserError as error:
            assert str(path) in str(error)


def test_browsers_need_a_listed_origin_and_messages_a_bounded_size(server):
    with pytest.raises(InvalidStatus, match="403"):
        client(server, origin="https://other.example")
    with client(server, origin="https://game.example") as socket, pytest.raises(ConnectionClosed, match="1009"):
        ask(socket, type="status", padding="x" * 70_000)


def handshake(server, **headers):
    """The status of the answer to a handshake as Firefox makes it."""
    headers |= {
        "Connection": "keep-alive, Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "A" * 22 + "==",
        "Sec-WebSocket-Extensions": "permessage-deflate",
    }
    with closing(HTTPConnection(server.address.removeprefix("ws://"))) as browser:
        browser.request("GET", "/", headers=headers)
        return browser.getresponse().status


def test_firefoxs_handshake_and_a_message_in_fragments_are_understood(server):
    assert handshake(server, Origin="https://game.example") == 101
    with client(server) as socket:
        socket.send(['{"type": "sta', 'tus", "id": "ü"}'])
        assert json.loads(socket.recv())["id"] == "ü" and socket.ping().wait(60)
        with pytest.raises(ConnectionClosed, match="1009"):
            socket.send([" " * 40_000] * 2)
            socket.recv()
    with client(server) as socket, pytest.raises(ConnectionClosed, match="1009"):
        socket.send([""] * 5000)
        socket.recv()


@pytest.mark.parametrize(
    ("name", "status"), [("127.0.0.1", 101), ("localhost", 101), ("[::1]", 101), ("a.example", 403)]
)
def test_a_client_may_give_the_services_own_loopback_address_as_its_origin(server, name, status):
    assert handshake(server, Host=f"{name}:8765", Origin=f"http://{name}:8765") == status
    assert handshake(server, Host=f"{name}:8765", Origin=f"http://{name}:8000") == 403


def test_battles_that_wait_together_are_one_write_and_share_its_failure(tmp_path, monkeypatch):
    writes = Mock(side_effect=[None, OSError("the disk is full"), None])

    async def add_three_times(store):
        wins = [records.FinishedBattle(name, 1, [name]) for name in "aab"]
        return [await asyncio.gather(*map(store.add, wins), return_exceptions=True) for _ in range(3)]

    with open_records(tmp_path) as store:
        monkeypatch.setattr(records, "append_to_log", writes)
        first, failed, last = asyncio.run(add_three_times(store))
    assert [call.args[1] for call in writes.call_args_list] == [["a", "a", "b"]] * 3
    assert list(map(str, failed)) == ["the disk is full"] * 3
    assert first + last == pytest.approx([0.55, 0.6, 0.55, 0.65, 0.7, 0.6])


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit another process's files")
@pytest.mark.parametrize(("moves", "file"), [(20, "battles.jsonl"), (1, "players.sqlite")])
def test_a_failed_write_is_one_line_and_keeps_nothing_so_a_retry_counts_once(tmp_path, moves, file):
    log, unlimited = tmp_path / "battles.jsonl", resource.RLIM_INFINITY
    with serving(tmp_path) as server, client(server) as socket:
        ask(socket, type="action", state=OPENING)
        ask(socket, type="outcome", winner="draw")
        before = log.read_bytes()
        for _ in range(moves):
            ask(socket, type="action", state=OPENING)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (2000, unlimited))
        assert "send the outcome again" in ask(socket, type="outcome", winner="player")["error"]
        assert log.read_bytes() == before and ask(socket, type="status")["difficulty"] == 0.5
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        assert ask(socket, type="outcome", winner="player")["difficulty"] == pytest.approx(0.55)
        (line,) = complaints(server)
    assert f"{file}: cannot be written" in line and len(list(read_log(log))) == 1 + moves
    with open_records(tmp_path) as store:
        assert list(store.levels.values()) == pytest.approx([0.55])


def test_battles_that_end_together_are_all_on_disk_and_all_move_the_level(tmp_path):
    async def lose(address):
        async with connect(address, proxy=None) as socket:
            for request in {"type": "action", "state": OPENING}, {"type": "outcome", "winner": "player"}:
                await socket.send(json.dumps(request))
                reply = json.loads(await socket.recv())
            return reply["battle"]

    async def lose_together(address):
        return await asyncio.gather(*(lose(address) for _ in range(30)))

    with serving(tmp_path, "--difficulty.adaptation-rate", 0.02) as server:
        battles = asyncio.run(lose_together(server.address))
    assert sorted(row.battle for row in read_log(tmp_path / "battles.jsonl")) == sorted(battles)
    with open_records(tmp_path) as store:
        assert list(store.levels.values()) == pytest.approx([0.8])


def test_tokens_rates_and_connections_are_enforced(mistake, tmp_path):
    assert "needs a token" in mistake("serve", "--host", "0.0.0.0", "--state", tmp_path, main=cli.main)
    (tmp_path / "token").write_text("a-long-enough-secret\n")
    with serving(tmp_path, "--token-file", tmp_path / "token", "--max-rate", 2, "--max-connections", 1) as server:
        for path, authorization in ("/?token=wrong", "Bearer wrong"), ("", "Basic a-long-enough-secret"):
            with pytest.raises(InvalidStatus, match="401"):
                client(server, path, additional_headers={"Authorization": authorization})
        for scheme in "bearer ", "BEARER  ":
            with client(server, additional_headers={"Authorization": scheme + "a-long-enough-secret"}) as socket:
                assert ask(socket, type="status")["game"] == "battle"
        with client(server, additional_headers={"Authorization": "Bearer a-long-enough-secret"}) as socket:
            replies = [ask(socket, type="status", id=n) for n in range(30)]
            assert "limit of 2" in str(replies) and [reply["id"] for reply in replies] == list(range(30))
            with pytest.raises(InvalidStatus, match="503"):
                client(server, "/?token=a-long-enough-secret")


def test_the_example_client_plays(server):
    assert "'recorded'" in finish(process(ROOT / "examples/battle_client.py", server.address))


def test_weak_and_strong_players_settle_near_half(server):
    rng, levels = np.random.default_rng(0), []
    with client(server) as socket:
        for name, skill in ("weak", 0.1), ("strong", 0.9):
            battles = [duel(socket, name, skill, rng) for _ in range(250)][50:]
            assert 0.4 <= np.mean([won for won, _ in battles]) <= 0.6
            levels.append(np.mean([reply["difficulty"] for _, reply in battles]))
    assert levels[0] + 0.2 < levels[1]


def test_a_kill_loses_no_acknowledged_battle_or_level(tmp_path):
    name, log = "=cmd|../../x", tmp_path / "battles.jsonl"
    for round, level in (1, 0.55), (2, 0.6):
        with serving(tmp_path) as server, client(server) as socket:
            ask(socket, type="action", player=name, state=OPENING)
            ask(socket, type="move", player=name, state=OPENING, action="defend")
            assert ask(socket, type="outcome", player=name, winner="player")["difficulty"] == pytest.approx(level)
            server.kill()
        with open(log, "a") as file:
            file.write('{"battle": "torn')
        assert [(row.actor, row.outcome) for row in read_log(log)] == [("ai", "loss"), ("player", "loss")] * round
    assert not any(b"cmd" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_fault_is_logged_and_answered_with_a_marked_legal_fallback(tmp_path, caplog, monkeypatch):
    reloader, store = ModelReloader(SHIPPED_MODEL, Hardware(), 0), open_records(tmp_path).thing
    session = protocol.Session(protocol.Shared(reloader, store, random.Random(0)))
    monkeypatch.setattr(reloader.model, "first_logits", lambda _: [0.0, np.nan, 0.0])
    request = session.shared.parse(json.dumps({"type": "action", "state": OPENING, "legal": ["SPECIAL", "DEFEND"]}))
    reply = asyncio.run(session.answer(request))
    assert (reply["action"], reply["fallback"], "Inference failed" in caplog.text) == ("DEFEND", True, True)
    monkeypatch.setattr(records, "MAX_PLAYERS", 0)
    with pytest.raises(UserError, match="limit of 0 players"):
        asyncio.run(protocol.Session(session.shared).answer(request))


@pytest.mark.parametrize(
    ("game", "legal", "idle"), [("mouse", None, [112]), ("swarm", None, [4] * 3), ("swarm", [1, 1, 0, 0, 0], [1] * 3)]
)
def test_the_fallback_of_a_longer_action_is_a_whole_and_legal_one(game, legal, idle):
    model = Mock()
    model.spec.grammar, model.act.side_effect = mousehive.make_game(game).grammar, RuntimeError
    session = protocol.Session(protocol.Shared(Mock(model=model, schema=None), Mock(), random.Random(0)))
    request = session.shared.parse(json.dumps({"type": "action", "observation": [0], "legal": legal}))
    assert asyncio.run(session.answer(request)) == {"action": idle, "fallback": True}


def test_the_cache_stays_within_its_memory():
    reloader = ModelReloader(SHIPPED_MODEL, Hardware(max_cache_mb=0.01, optimize_for_inference=False), 0)
    for health in range(100):
        reloader.probabilities((health, 100, 100, 100, 1, 0, 0))
    assert 0 < reloader.status()["cache"]["entries"] * reloader.entry_bytes <= 0.01 * 2**20


def test_it_serves_the_mouse_and_keeps_its_model_when_the_new_file_is_bad(mistake, tmp_path):
    path = tmp_path / "model.tflite"
    conversion.export(SHIPPED_FOLDER / "mouse", path)
    good, observation = path.read_bytes(), Model.load(path).samples[0].tolist()
    for flag in ("--log", tmp_path / "a.jsonl"), ("--difficulty.max-level", 0.5), ("--hardware.max-cache-mb", 1):
        assert "no effect on a mouse model" in mistake("serve", path, "--state", tmp_path, *flag, main=cli.main)
    with serving(tmp_path, path, "--config", ROOT / "configs/ai_config.yaml") as server, client(server) as socket:
        assert "for a battle model" in ask(socket, type="action", observation=observation, state={})["error"]
        only_up = [[token == 0 for token in range(113)]] + [[token == 112 for token in range(113)]] * 11
        assert ask(socket, type="action", observation=observation, legal=only_up)["action"] == [0, 112]
        assert "differ in length" in ask(socket, type="action", observation=observation, legal=[[1], []])["error"]
        for bad, cause in (good[:5000], "partly copied"), (SHIPPED_MODEL.read_bytes(), "plays battle"):
            path.write_bytes(bad)
            assert any(cause in line for line in server.stderr)
            assert ask(socket, type="action", observation=observation)["action"][-1] == 112
        assert "shape" in ask(socket, type="action", observation=[1, 2])["error"]
        path.write_bytes(good)
        wait_for_version(socket, 2)


def full_strength(source):
    return rollout(mousehive.make_game("battle"), mousehive.load_policy(source), 4096, seed=99).win_rate


@pytest.fixture
def quick_judge(monkeypatch):
    monkeypatch.setattr("mousehive.api.watching.JUDGING_GAMES", 4096)


def test_ten_cycles_on_easy_battles_do_not_weaken_the_model(command, quick_judge, tmp_path):
    rng, out, log = np.random.default_rng(1), tmp_path / "watch", tmp_path / "battles.jsonl"
    flags = "--cycles", 1, "--resume", "--training.max-memory", 800, "--training.episodes-per-update", 40
    with serving(tmp_path, "--difficulty.max-level", 0.2) as server, client(server) as socket:
        for _ in range(10):
            assert {duel(socket, "easy", 0.6, rng)[1]["difficulty"] for _ in range(40)} == {0.2}
            assert len(command("train", "--watch", log, "--out", out, *flags)["cycles"]) == 1
    assert full_strength(out / json.loads((out / "watch.json").read_text())["model"]) >= full_strength("battle") - 0.005


def test_serve_play_retrain_export_and_swap(command, quick_judge, tmp_path):
    flags = "--game battle --model.type mlp --supervised.teacher random --supervised.games 200 --evaluation-games 0"
    command("train", *flags.split(), "--out", tmp_path / "novice")
    command("convert", tmp_path / "novice", tmp_path / "novice.pt")
    command("export", tmp_path / "novice.pt", served := tmp_path / "served.tflite")
    rng, out = np.random.default_rng(2), tmp_path / "watch"
    with serving(tmp_path, served, "--difficulty.max-level", 0.3) as server, client(server) as socket:
        for _ in range(700):
            duel(socket, "regular", 0.3, rng)
        watch = "--watch", tmp_path / "battles.jsonl", "--start", tmp_path / "novice"
        (tmp_path / "fp16.yaml").write_text("hardware: {use_fp16: true}")
        (cycle,) = command("train", *watch, "--config", tmp_path / "fp16.yaml", "--out", out, "--cycles", 1)["cycles"]
        assert cycle["accepted"] and Model.load(out / "battle.tflite").quantize == "fp16"
        shutil.copy(out / "battle.tflite", served)
        wait_for_version(socket, 2)
        assert ask(socket, type="status")["cache"]["entries"] == 0
        assert duel(socket, "regular", 0.3, rng)[1]["recorded"] > 0
    assert full_strength(out / "model-1") > full_strength(tmp_path / "novice") + 0.05
