"""The page's server: its games are those of a rollout, and it refuses what it should."""

import json
import signal
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import jax
import numpy as np
import pytest

from hive_jax.maps import Map
from mouse_jax.maze import Maze
from mousehive import load_policy, make_game
from mousehive.api.ui.catalogue import Catalogue
from mousehive.api.ui.requests import BLOCK, Setup
from mousehive.loading.policies import save_result
from mousehive.options import UiOptions
from mousehive_core.errors import UserError
from policy_jax import rollout
from policy_jax.evaluation.rollouts import replay
from tests.conftest import ROOT, process

BATTLE, MOUSE, HIVE = {"game": "battle"}, {"game": "mouse"}, {"game": "hive"}
UP, DOWN, LEFT, RIGHT, THREE, LOOP, END = 0, 1, 2, 3, 102, 110, 112
MAP = "\n".join(["0.........", "..#.......", "..#..H..G.", *["." * 10] * 5, "....1.....", "E.......2."])


def drawn(game, text):
    return {"game": game, "board": "drawn", "drawing": text}


def legal(position):
    return {token["name"] for token in position["tokens"] if token["legal"]}


def places(film, scene=-1):
    pieces = (film["pieces"][index] for index in film["scenes"][scene]["pieces"])
    return {piece["id"]: (piece["row"], piece["column"]) for piece in pieces}


@contextmanager
def counting_compiles():
    compiled = []

    def listener(event, _, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            compiled.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        yield compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)


def test_watching_rating_and_the_next_loss_agree_with_a_rollout(server):
    game, request = make_game("battle"), {"setup": BATTLE, "policy": "tactician", "seed": 5}
    results = rollout(game, load_policy("tactician", game), 4 * BLOCK, seed=5)
    losses = np.flatnonzero(~results.won).tolist()
    assert 2 < len(losses) < BLOCK

    for games in 30, 4 * BLOCK:
        assert server.ask("rate", **request, games=games)["wins"] == results.won[:games].sum()
    found = {"index": losses[0]}
    for index in losses[1:]:
        found = server.ask("next-loss", **request, index=found["index"])
        while not found["found"]:
            found = server.ask("next-loss", **request, index=found["index"])
        assert found["index"] == index
    for index in losses[0], int(results.won.argmax()):
        outcome = server.ask("watch", **request, index=index)["outcome"]
        assert (outcome["won"], outcome["turns"]) == (results.won[index], results.turns[index])


@pytest.mark.parametrize("setup", [MOUSE, {"game": "swarm", "opponent": "random"}], ids=["mouse", "swarm"])
def test_following_every_hint_plays_the_policys_own_game(server, setup):
    game = {"setup": setup, "seed": 2, "index": 7}
    watched, moves = server.ask("watch", **game, policy="random"), []
    for turn in watched["turns"]:
        hint = server.ask("hint", **game, moves=moves, policy="random")
        position = server.ask("play", **game, moves=moves, draft=hint["draft"])
        moves = position["moves"]
        assert places(position["film"]).items() <= places(turn["film"]).items()
    assert position["outcome"] == watched["outcome"]
    assert not legal(position)
    assert "the game is over" in server.refusal("play", **game, moves=moves, draft=[0])


def test_a_program_is_offered_only_legal_tokens_and_its_path_stops_at_walls(server):
    def after(*draft):
        return server.ask("play", setup=MOUSE, draft=draft)

    directions = {"UP", "DOWN", "LEFT", "RIGHT"}
    assert legal(after()) == directions | {"LOOP", "END"}
    assert legal(after(LOOP)) == set(map(str, range(1, 11)))
    assert legal(after(LOOP, THREE)) == directions
    assert legal(after(*[UP] * 8)) == directions | {"END"}
    assert legal(after(*[UP] * 12)) == {"END"}

    program = UP, UP, LOOP, THREE, LEFT
    assert after(*program, LOOP)["paths"][0]["cells"] == [[10, 10], [9, 10], [9, 9], [9, 8], [9, 7]]
    played = after(*program, END)
    route = [places(played["film"], scene)["mouse"] for scene in range(len(played["film"]["scenes"]))]
    assert route == [(9, 10), (9, 10), (9, 9), (9, 8), (9, 7)]
    assert played["played"] == [{"text": "UP UP LOOP 3 LEFT END", "reward": 4 * 10 - 10}]
    assert len(after(*[UP] * 12, END)["moves"]) == 1


def test_a_player_is_not_shown_what_a_watcher_sees_in_the_fog(server):
    seen = server.ask("play", setup=HIVE)
    assert legal(seen) == {"EAST", "SOUTH", "INTERACT"}
    assert set(places(seen["film"])) == {"hero", "gem", "exit"}
    assert "monster 0" in places(server.ask("watch", setup=HIVE, policy="random")["opening"])

    swarm = {"game": "swarm", "opponent": "random"}
    seen, watched = (
        server.ask("play", setup=swarm)["film"],
        server.ask("watch", setup=swarm, policy="random")["opening"],
    )
    assert "hero" in places(watched).keys() - places(seen)
    assert "wall in fog" in set(np.ravel(watched["grids"])) - set(np.ravel(seen["grids"]))


def test_a_drawn_map_plays_as_its_file_does_and_compiles_only_its_opening(server):
    server.ask("watch", setup=HIVE, policy="random")
    with counting_compiles() as compiled:
        watched = server.ask("watch", setup=drawn("hive", MAP), policy="random", index=4)
    assert compiled == ["jit(new_episodes)"]

    game = make_game("hive", map=Map.from_text(MAP))
    fights = [after.fight for *_, after in replay(game, load_policy("random", game), 0, 4)]
    assert [places(turn["film"])["hero"] for turn in watched["turns"]] == [fight.hero for fight in fights]
    assert places(watched["turns"][-1]["film"])["monster 2"] == fights[-1].monsters[2].cell


def test_drawn_mazes_of_one_shape_share_every_compiled_program():
    catalogue = Catalogue()

    def static_parts(maze, name):
        match, policy = catalogue.player(Setup(**drawn("mouse", maze)), name)
        return jax.tree.flatten(jax.tree.map(np.shape, (match.opener, policy.params))), jax.tree.structure(policy.act)

    first, second = "M....\n.###.\n..0..\n.....\n....C", "0......\n.#.#.#.\n.......\n.#...#.\n......M"
    for name in catalogue.policies["mouse"]:
        assert static_parts(first, name) == static_parts(second, name), name


def test_the_editor_says_why_a_drawing_cannot_be_played_and_where(server):
    def check(game, *rows):
        return server.ask("check", game=game, text="\n".join(rows))

    shut_in = check("mouse", "M.#..", "..#..", "###..", ".....", ".....")
    assert "disconnected" in shut_in["problem"]
    assert shut_in["cell"] == [0, 3]
    assert "exactly one gem" in check("hive", MAP.replace("G", "."))["problem"]
    from_a_spreadsheet = check("mouse", "My maze;;;;\r", "m;.;.;.;.\r", *[".;.;#;.;.\r"] * 3, ".;.;.;.;c\r")
    assert from_a_spreadsheet == {"rows": ["M....", *["..#.."] * 3, "....C"], "problem": None, "cell": None}
    assert "line 2, cell 3: '?'" in server.refusal("check", game="mouse", text="M....\n..?..\n.....\n.....\n.....")

    assert Maze(tuple(server.ask("editor", game="mouse")["example"])) == make_game("mouse").rules.maze
    assert (
        Map.from_text("\n".join(server.ask("editor", game="hive")["example"])) == make_game("hive", "fixed").rules.map
    )
    maps = [server.ask("generate", game="hive", kind="random", size=10, seed=seed)["rows"] for seed in (1, 1, 2)]
    assert maps[0] == maps[1] != maps[2]
    assert check("hive", *maps[2])["problem"] is None


def test_the_maze_flags_choose_the_mazes_that_the_page_opens_on():
    maze_rules = UiOptions(maze="rooms", cats=3).maze_rules
    match = Catalogue(maze_rules=maze_rules).match(Setup(game="mouse", rules="original"))
    assert match.game == make_game("mouse", "original", maze="rooms", cats=3)
    with pytest.raises(UserError, match="the hive game has no rule 'maze'"):
        Catalogue(game="hive", maze_rules=maze_rules)


def test_saved_policies_are_offered_in_their_own_game_with_their_own_rules(tmp_path):
    hero, swarm = str(tmp_path / "hero.json"), str(tmp_path / "swarm.json")
    save_result(tmp_path / "hero.json", "hero", make_game("hive", hp=60), {}, {"best": [5, 1, 1, 1]})
    save_result(tmp_path / "swarm.json", "swarm", make_game("hive"), {}, {"best": [1, 0.5, 2]})
    catalogue = Catalogue([hero, swarm])
    offered = catalogue.describe()
    assert offered["opening"] == {"game": "hive", "policy": hero, "seed": 0}
    assert offered["games"]["hive"]["own_rules"] == [hero]
    assert swarm in set(offered["games"]["hive"]["opponents"]) & set(offered["games"]["swarm"]["policies"])

    match, policy = catalogue.player(Setup(game="hive", rules=hero, opponent=swarm), hero)
    assert (match.game.rules.hp, list(policy.params), match.game.params.tolist()) == (60, [5, 1, 1, 1], [1, 0.5, 2])


@pytest.mark.parametrize(
    ("name", "request_", "cause"),
    [
        ("watch", {"setup": BATTLE, "policy": str(ROOT / "mousehive/checkpoints/battle")}, "unknown battle policy"),
        ("watch", {"setup": BATTLE, "policy": "examples/dice.py:act"}, "unknown battle policy"),
        ("watch", {"setup": BATTLE, "policy": ""}, "unknown battle policy"),
        ("play", {"setup": HIVE | {"opponent": "1,2,3"}}, "unknown swarm policy"),
        ("play", {"setup": MOUSE | {"opponent": "random"}}, "takes no opponent"),
        ("play", {"setup": MOUSE | {"board": str(ROOT / "examples/courtyard.txt")}}, "unknown board"),
        ("play", {"setup": drawn("mouse", str(ROOT / "examples/courtyard.txt"))}, "line 1, cell 1"),
        ("play", {"setup": drawn("battle", MAP)}, "no board to draw"),
        ("play", {"setup": {"game": "chess"}}, "unknown game 'chess'"),
        ("play", {"setup": BATTLE, "seed": -1}, "seed"),
        ("play", {"setup": BATTLE, "depth": 9}, "unknown key 'depth'"),
        ("play", {"setup": BATTLE, "moves": [[0], [10**30]]}, "cannot come next in turn 2"),
        ("play", {"setup": BATTLE, "moves": [[]]}, "not finished"),
        ("play", {"setup": BATTLE, "moves": [[0]] * 1001}, "at most 1000"),
        ("rate", {"setup": BATTLE, "policy": "random", "games": 10**6}, "games"),
        ("explain", {"setup": BATTLE, "policy": "tactician", "turn": 99}, "no decision follows turn 99"),
        ("generate", {"game": "mouse", "kind": "rooms", "size": 500}, "from 5 to 21"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(server, name, request_, cause):
    assert cause in server.refusal(name, **request_)


def test_only_the_pages_own_requests_are_answered(server):
    def status(body="{}", **headers):
        return server.send("/api/catalogue", body, **headers)[0]

    own, forwarded = server.address.rstrip("/"), "localhost:9000"
    assert status(Origin=own) == status(Host=forwarded, Origin=f"http://{forwarded}") == 200
    assert status(Host="other.test") == status(Host="other.test", Origin="http://other.test") == 400
    assert status(Origin="http://other.test") == status(Origin="null") == status(Origin="http://127.0.0.1:1") == 403
    assert status(Content_Type="text/plain") == 415
    assert status("", Content_Length="1000000") == 413
    assert status("[" * 50_000) == status("{") == status(b"\xff") == 400
    assert server.send("/../app.py")[0] == 404
    assert "default-src 'none'" in server.send("/")[1]["Content-Security-Policy"]


def test_the_command_listens_on_loopback_until_interrupted():
    running = process(ROOT / "scripts/ui.py", "--no-browser", "--port", 0, "--json", devices=1)
    try:
        address = running.stderr.readline().split()[-1]
        assert urlsplit(address).hostname == "127.0.0.1"
        with socket.create_connection(("127.0.0.1", urlsplit(address).port), timeout=60) as connection:
            connection.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert connection.makefile().readline().split()[1] == "200"
        running.send_signal(signal.SIGINT)
        assert json.loads(running.communicate(timeout=60)[0]) == {"address": address}
        assert running.returncode == 0
    finally:
        running.kill()


def test_the_command_names_its_mistakes(server, mistake):
    assert "choose another with --port" in mistake("ui", "--no-browser", "--port", server.port)
    assert "'nobody' is not a file" in mistake("ui", "--no-browser", "--policy", "nobody")
    assert "unknown game 'chess'" in mistake("ui", "--no-browser", "--game", "chess")
