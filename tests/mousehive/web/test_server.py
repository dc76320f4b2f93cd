"""The page's server: its games are those of a rollout, and it refuses what it should."""

import json
import signal
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mousehive
from examples import dice
from hive_jax.maps import Map
from hive_jax.render import place
from mouse_jax.maze import Maze
from mousehive import load_policy, make_game
from mousehive.api.ui.catalogue import Catalogue
from mousehive.api.ui.requests import BLOCK, Setup
from mousehive.api.ui.turns import state_of
from mousehive.cli import main
from mousehive.loading.policies import save_result
from mousehive.options import UiOptions
from mousehive.table import GAMES
from mousehive_core.errors import UserError
from policy_jax import Policy, rollout
from policy_jax.evaluation.rollouts import replay
from tests.conftest import ROOT, process
from tests.mousehive.web.conftest import serving

BATTLE, MOUSE, HIVE = {"game": "battle"}, {"game": "mouse"}, {"game": "hive"}
UP, DOWN, LEFT, RIGHT, THREE, LOOP, END = 0, 1, 2, 3, 102, 110, 112
MAP = "\n".join(["0.........", "..#.......", "..#..H..G.", *["." * 10] * 5, "....1.....", "E.......2."])


def drawn(game, text):
    return {"game": game, "board": "drawn", "drawing": text}


def offered(position):
    return {token["name"] for token in position["tokens"] if not token["objection"]}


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
    assert not offered(position)
    assert "the game is over" in server.refusal("play", **game, moves=moves, draft=[0])


def test_a_program_is_offered_only_legal_tokens_and_its_path_stops_at_walls(server):
    def after(*draft):
        return server.ask("play", setup=MOUSE, draft=draft)

    directions = {"UP", "DOWN", "LEFT", "RIGHT"}
    assert offered(after()) == directions | {"LOOP"}
    assert offered(after(LOOP)) == set(map(str, range(1, 11)))
    assert offered(after(LOOP, THREE)) == directions
    assert offered(after(*[UP] * 8)) == directions | {"END"}
    assert offered(after(*[UP] * 12)) == {"END"}

    program = UP, UP, LOOP, THREE, LEFT
    assert after(*program, LOOP)["paths"][0]["cells"] == [[10, 10], [9, 10], [9, 9], [9, 8], [9, 7]]
    played = after(*program, END)
    route = [places(played["film"], scene)["mouse"] for scene in range(len(played["film"]["scenes"]))]
    assert route == [(9, 10), (9, 10), (9, 9), (9, 8), (9, 7)]
    assert played["played"] == [{"text": "UP UP LOOP 3 LEFT END", "reward": 4 * 10 - 10}]
    assert len(after(*[UP] * 12, END)["moves"]) == 1


def test_a_player_is_not_shown_what_a_watcher_sees_in_the_fog(server):
    seen = server.ask("play", setup=HIVE)
    assert offered(seen) == {"EAST", "SOUTH", "INTERACT"}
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
    catalogue = Catalogue(UiOptions())

    def static_parts(maze, name):
        match, policy = catalogue.player(Setup(**drawn("mouse", maze)), name)
        return jax.tree.flatten(jax.tree.map(np.shape, (match.opener, policy.params))), jax.tree.structure(policy.act)

    first, second = "M....\n.###.\n..0..\n.....\n....C", "0......\n.#.#.#.\n.......\n.#...#.\n......M"
    for name in "transformer", "transformer+search", *GAMES["mouse"].policies:
        assert static_parts(first, name) == static_parts(second, name), name


def test_the_editor_says_why_a_drawing_cannot_be_played_and_where(server):
    def check(game, *rows):
        return server.ask("check", game=game, text="\n".join(rows))

    shut_in = check("mouse", "M.#..", "..#..", "###..", ".....", ".....")
    assert "disconnected" in shut_in["problem"]
    assert shut_in["cell"] == [0, 3]
    walled = check("hive", MAP.replace("E.", "E#").replace("....1", "#...1"))
    assert walled["problem"].endswith("the exit at row 10, cell 1") and walled["cell"] == [9, 0]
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


def test_the_swarm_is_shown_what_it_remembers_and_told_only_what_it_knows():
    match = Catalogue(UiOptions()).match(Setup(game="swarm", opponent="random"))
    view, state = match.view, state_of(match.openings(0, np.array([0])))
    gem = place(state.board.gem)
    memory = state.memory._replace(found_gem=np.True_, gem_taken=np.False_)
    state = state._replace(memory=memory, has_target=np.True_, target=state.board.exit)
    robbed = state._replace(fight=state.fight._replace(has_gem=np.True_))
    assert view.scene(robbed).as_seen() == view.scene(state).as_seen()
    seen = {piece.id: (piece.row, piece.column) for piece in view.scene(robbed).as_seen().pieces}
    assert (seen["gem"], seen["last seen"]) == (gem, place(state.board.exit)) and "hero" not in seen
    assert view.events(state, np.full(3, 4), None, robbed) == []


def test_the_hero_is_told_of_the_gem_and_of_blows(server):
    def after(*actions):
        setup = drawn("hive", "\n".join(["HG.0......", *["." * 10] * 8, "E.....1..2"]))
        return server.ask("play", setup=setup, moves=[[action] for action in actions])

    east, fire, interact = 1, 4, 5
    on_the_gem = after(east)
    assert on_the_gem["events"] == [
        "The hero stands on the gem, and has yet to take it.",
        "The hero was hit, and lost 20 HP.",
    ]
    buttons = {token["name"]: (token["label"], token["objection"]) for token in on_the_gem["tokens"]}
    assert buttons["INTERACT"] == ("Take the gem", "") and buttons["EAST"][1] == "A monster is in the way."
    assert after(east, interact)["events"][0] == "The hero took the gem."
    assert after(east, fire, fire)["events"][0] == "The hero killed a monster."


def test_a_catch_is_announced_and_a_special_without_energy_is_not_offered(server):
    turns = server.ask("watch", setup=MOUSE, policy="random", seed=2, index=7)["turns"]
    lives = [3, *(int(dict(turn["film"]["scenes"][-1]["status"])["lives"]) for turn in turns)]
    is_announced = ["caught by a cat" in " ".join(turn["events"]) for turn in turns]
    assert any(is_announced) and is_announced == (np.diff(lives) < 0).tolist()

    tired = server.ask("play", setup=BATTLE, moves=[[2], [2]])
    assert offered(tired) == {"ATTACK", "DEFEND"}
    assert "needs 40 energy, and you have 20" in tired["tokens"][2]["objection"]


@pytest.mark.parametrize(
    ("name", "rules", "words"),
    [
        ("mouse", {"lives": 1, "maze": "rooms", "cats": 4}, ["1 life,", "rooms, with 4 cats"]),
        ("hive", {"hp": 77, "ammo": 9}, ["77 HP", "9 shots", "neither side wins"]),
        ("swarm", {"rules": "contest"}, ["must keep the hero from", "the swarm wins"]),
        ("battle", {"opponent_skill": 0.25}, ["25% of the time"]),
    ],
)
def test_a_games_aim_and_rules_come_from_its_settings(name, rules, words):
    about = " ".join(GAMES[name].about(make_game(name, **rules)))
    assert [word for word in words if word not in about] == []


def test_play_prints_the_aim_and_what_happened(capsys):
    main(["play", "--game", "battle", "--policy", "tactician"])
    printed = capsys.readouterr().out
    assert printed.startswith("Blue must knock red out") and "Red lost" in printed
    assert printed.strip() == str(mousehive.play("battle", "tactician"))


def test_an_explanation_names_places_and_says_when_the_likeliest_action_was_not_drawn(server):
    request = {"setup": HIVE, "policy": "random"}
    turns = [server.ask("explain", **request, turn=turn) for turn in range(6)]
    changes = [change for turn in turns for change in turn["changes"] if change["cell"]]
    assert changes and all(change["effect"] for change in changes)
    assert all(change["text"].endswith("at row {}, cell {}".format(*np.add(change["cell"], 1))) for change in changes)
    is_unlikely = [
        {action["text"]: action["chance"] for action in turn["actions"]}[turn["played"]] < turn["actions"][0]["chance"]
        for turn in turns
    ]
    assert any(is_unlikely) and is_unlikely == ["did not draw the likeliest" in turn["notes"][0] for turn in turns]


def test_python_opens_the_page_on_a_game_of_ones_own_without_a_view():
    def stubborn(_, states, keys):
        return jnp.zeros(len(keys), jnp.int32)

    game = dice.DiceGame()
    with serving({"stubborn": stubborn}, game, seed=4) as client:
        assert client.ask("catalogue")["opening"] == {"game": "dice", "policy": "stubborn", "seed": 4}
        setup = {"game": "dice"}
        watched = client.ask("watch", setup=setup, policy="stubborn", seed=4)
        assert watched["outcome"]["score"] == rollout(game, stubborn, 1, seed=4).score[0]
        assert offered(client.ask("play", setup=setup)) == {"0", "1"}
    with pytest.raises(UserError, match="in a dict by name"):
        mousehive.ui([stubborn])


def test_a_game_and_mazes_from_the_users_files_are_offered_only_by_the_server_that_was_given_them(server, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from mouse_jax.generators import MazeGenerator\nmaze = MazeGenerator('rooms').__call__"
    )
    opening = Catalogue(UiOptions(maze=f"{tmp_path}/mine.py:maze")).opening
    assert "unknown board" in server.refusal("play", setup=MOUSE | {"board": opening["board"]})

    catalogue = Catalogue(UiOptions(game=f"{ROOT}/examples/dice.py:ENTRY", policy="careful"))
    match, policy = catalogue.player(Setup(game="dice"), "careful")
    assert (catalogue.opening["game"], match.game.class_name, policy.name) == ("dice", "DiceGame", "careful")


def test_a_policy_and_its_opponent_keep_their_memories_through_a_game():
    def in_rotation(_, states, keys, memory):
        return memory % 3, memory + 1

    counting = Policy(in_rotation, initial_memory=lambda _, games: jnp.zeros(games, jnp.int32))
    with serving({"counting": counting}, "battle") as client:
        setup = BATTLE | {"opponent": "counting"}
        turns = client.ask("watch", setup=setup, policy="counting")["turns"][:3]
        assert [turn["text"] for turn in turns] == ["ATTACK", "DEFEND", "SPECIAL"]
        assert [turn["events"][1] for turn in turns] == ["Red attacked.", "Red defended.", "Red used a special."]
        assert client.ask("hint", setup=setup, policy="counting", moves=[[0], [0]])["text"] == "SPECIAL"
        assert client.ask("explain", setup=setup, policy="counting", turn=1)["actions"][0]["text"] == "DEFEND"


def test_saved_policies_are_offered_in_their_own_game_with_their_own_rules(tmp_path):
    hero, swarm = str(tmp_path / "hero.json"), str(tmp_path / "swarm.json")
    save_result(tmp_path / "hero.json", "hero", make_game("hive", hp=60), {}, {"best": [5, 1, 1, 1]})
    save_result(tmp_path / "swarm.json", "swarm", make_game("hive"), {}, {"best": [1, 0.5, 2]})
    catalogue = Catalogue(UiOptions(policy=[hero, swarm]))
    games = catalogue.describe()["games"]
    assert catalogue.opening == {"game": "hive", "policy": hero, "seed": 0}
    assert games["hive"]["own"] == [hero]
    assert swarm in set(games["hive"]["opponents"]) & set(games["swarm"]["policies"])
    assert Catalogue(UiOptions(opponent=swarm)).opening["game"] == "hive"

    for rules, policy, hp in ("", "random", 100), (hero, "random", 60), ("fixed", hero, 100):
        assert catalogue.player(Setup(game="hive", rules=rules), policy)[0].opener.rules.hp == hp
    match, policy = catalogue.player(Setup(game="hive", opponent=swarm), hero)
    assert match.own_rules == ["hp 60"]
    named_as_a_rule_set = Catalogue(UiOptions(), {"fixed": hero})
    assert named_as_a_rule_set.player(Setup(game="hive"), "fixed")[0].opener.rules.hp == 60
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
        ("play", {"setup": drawn("mouse", str(ROOT / "examples/courtyard.txt"))}, "is not one of"),
        ("play", {"setup": drawn("battle", MAP)}, "no board to draw"),
        ("play", {"setup": {"game": "chess"}}, "unknown game 'chess'"),
        ("play", {"setup": BATTLE, "seed": "1.5"}, "seed: it must be a whole number from 0 to 4,294,967,295"),
        ("play", {"setup": BATTLE | {"rules": "examples/dice.py:act"}}, "unknown rules"),
        ("play", {"setup": {"game": "examples/dice.py:DiceGame"}}, "unknown game"),
        ("play", {"setup": MOUSE | {"board": "examples/dice.py:maze"}}, "unknown board"),
        ("play", {"setup": HIVE, "moves": [[0]]}, "turn 1 cannot be played. The map ends there."),
        ("play", {"setup": MOUSE, "draft": [UP] * 13}, "at most 12 tokens: Run it, or Erase one"),
        ("play", {"setup": BATTLE, "depth": 9}, "unknown key 'depth'"),
        ("play", {"setup": BATTLE, "moves": [[0], [10**30]]}, "turn 2 cannot be played. There is no token"),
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
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background would pass on its deafness to it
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
    assert "no rule 'maze'" in mistake("ui", "--no-browser", "--game", "hive", "--maze", "rooms")
    assert "are for generated mazes" in mistake("ui", "--no-browser", "--cats", 3)
    assert "takes no opponent" in mistake("ui", "--no-browser", "--game", "mouse", "--opponent", "random")
