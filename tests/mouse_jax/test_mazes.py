"""Mazes as data: other sizes and counts, lists, generators and functions."""

import json
import os
import random
import warnings
from collections import Counter
from dataclasses import replace
from functools import cache, partial

import chex
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hive_jax import Map
from mouse_jax import END, LEVEL_3, ORIGINAL, STANDARD, Layout, Maze, MouseGame, Rules
from mouse_jax.board import Board
from mouse_jax.policies.baselines import random_program
from mouse_jax.render import MouseView
from mouse_jax.wanderers import Wanderer, draw_route
from mousehive import make_game
from mousehive.table import stock_game
from mousehive_core.errors import UserError
from policy_jax import AutoReset, Purpose
from policy_jax.batching import take
from policy_jax.devices import accelerator_path
from policy_jax.evaluation.episodes import new_episodes
from policy_jax.game import describe_game
from policy_jax.pytrees import Traced
from policy_jax.randomness import root_key
from policy_jax.render.terminal import board_lines
from tests.conftest import ROOT
from tests.mouse_jax.test_game import COURTYARD, any_program
from tests.reference.mouse import STEPS, Mouse
from tests.replaying import replay_mouse

KEY = jax.random.key(0)
TINY = Maze(("M...#", ".#.C#", "...0#", "#####", "#####"))
ROOM = Maze(("M" + "." * 12, *["." * 13] * 11))


def random_maze(rng, rows, columns, cats, cheeses):
    """Floor that grows from one cell, so that it is connected."""
    floor = [(rng.randrange(rows), rng.randrange(columns))]
    wanted = rng.choice([20, max(20, rows * columns * 2 // 3)])
    while len(floor) < wanted:
        (row, column), (down, right) = rng.choice(floor), rng.choice(STEPS)
        if 0 <= row + down < rows and 0 <= column + right < columns and (row + down, column + right) not in floor:
            floor.append((row + down, column + right))
    symbols = "M" + "012345"[:cats] + "ABDEF"[:cheeses] + "CC" + "AXDE"[:cheeses]
    grid = dict(zip(rng.sample(floor, wanted), symbols.ljust(wanted, "."), strict=True))
    try:
        return Maze(tuple("".join(grid.get((r, c), "#") for c in range(columns)) for r in range(rows)))
    except UserError:  # A and B share a row
        return random_maze(rng, rows, columns, cats, cheeses)


@cache
def mixed_mazes(longest, cats, cheeses):
    rng = random.Random(longest)
    shapes = [(longest, longest, cats, cheeses), (5, 5, cats, cheeses), (5, longest, 0, 0)]
    for _ in range(21):
        shapes.append((rng.randint(5, longest), rng.randint(5, longest), rng.randint(0, cats), rng.randint(0, cheeses)))
    return [random_maze(rng, *shape) for shape in shapes]


def padded(record, cats, cheeses):
    """A plain game's record, with the wanderers that its maze lacks marked as absent."""
    fill = {"cats": None, "cat_headings": 0, "cat_routes": [], "respawn_headings": 0}
    fill |= {"moving_cheese": None, "moving_cheese_headings": 0, "moving_cheese_routes": []}
    return record | {
        name: (record[name] + [value] * 6)[: cheeses if "cheese" in name else cats]
        for name, value in fill.items()
        if record.get(name) is not None
    }


@pytest.mark.parametrize(
    ("base", "shape"),
    [(replace(STANDARD, lives=9), (21, 6, 5)), (replace(ORIGINAL, lives=5), (11, 3, 1)), (STANDARD, (15, 0, 0))],
)
def test_lockstep_with_the_plain_game_on_a_maze_for_each_game(base, shape):
    rng, mazes = random.Random(0), mixed_mazes(*shape)
    game = MouseGame(replace(base, maze=mazes))
    plain = [Mouse(replace(base, maze=maze), rng) for maze in mazes]
    recordings = []
    for one in plain:
        recordings.append({"start": padded(one.record(game.size), *shape[1:]), "runs": []})
        while not (one.win or one.lose):
            program = any_program(rng)
            run = dict(
                zip(("cat_routes", "moving_cheese_routes", "respawn_headings"), one.execute(program), strict=True)
            )
            after = padded(one.record(game.size), *shape[1:])
            recordings[-1]["runs"].append(padded(run, *shape[1:]) | {"program": program, "after": after})

    starts = jax.jit(jax.vmap(game.start))(game.params, jax.random.split(KEY, len(mazes)))
    states = replay_mouse(game.rules, recordings, starts.board)
    observations = jax.jit(jax.vmap(game.observe))(states)
    np.testing.assert_allclose(observations, [one.observe(game.size) for one in plain], atol=1e-4)
    low, high = game.observation_bounds()
    assert ((low <= np.asarray(observations)) & (np.asarray(observations) <= high)).all()
    assert states.run.max() <= game.max_turns and (states.run.max() > 20) == (game.size > 11)

    for index, maze in enumerate(mazes):
        start = take(jax.device_get(starts), index)
        places = [divmod(int(one.cell), game.size) for one in start.cats + start.moving_cheese]
        symbols = [maze.rows[row][column] for row, column in places if row < game.size]
        allowed = [*"012345"[: len(plain[index].cats)], *["AX", "BX", "D", "E", "F"][: len(plain[index].moving_cheese)]]
        assert all(symbol in options for symbol, options in zip(symbols, allowed, strict=True))
        assert start.small_cheese_left == len(plain[index].floor) - 1


@pytest.mark.parametrize("size", [11, 15, 16, 21])
def test_routes_take_every_way_that_the_plain_game_allows_and_no_other(size):
    rng = random.Random(size)
    rows = random_maze(rng, size, size, 0, 0).rows
    # Open rows and an open column, so that the floor reaches every edge and corner.
    maze = Maze(
        tuple(row.replace("#", ".", size if index % 2 == 0 else row[0] == "#") for index, row in enumerate(rows))
    )
    plain = Mouse(Rules(maze), rng)
    poses = [(cell, heading) for cell in sorted(plain.floor) for heading in range(4)] * 40

    @jax.jit
    @jax.vmap
    def route(cell, heading, seed):
        board = Board.of(maze.layout)
        drawn = draw_route(board, Wanderer(cell.astype(board.mouse_start.dtype), heading), seed, 3)
        return jax.vmap(drawn.direction)(jnp.arange(3))

    cells, headings = np.array([(cell[0] * size + cell[1], heading) for cell, heading in poses]).T
    seeds, taken = np.arange(len(poses), dtype=np.uint32), {}
    for (cell, heading), directions in zip(poses, route(cells, headings.astype(np.uint8), seeds).tolist(), strict=True):
        for direction in directions:
            taken.setdefault((cell, heading), set()).add(direction)
            cell, heading = plain.ahead(cell, direction), direction
    assert taken == {pose: set(plain.options(*pose)) for pose in poses}


def test_the_cards_maze_plays_the_same_games_from_its_tables_and_from_the_state():
    game = MouseGame()

    @jax.jit
    @jax.vmap
    def play(key):
        def turn(states, key):
            return [game.imagine(game.step(state, random_program(key), key), key) for state in states], None

        states, _ = jax.lax.scan(turn, [game.init(key), game.start(LEVEL_3.layout, key)], jax.random.split(key, 6))
        return [(state._replace(board=None), game.observe(state)) for state in states]

    chex.assert_trees_all_equal(*play(jax.random.split(KEY, 64)))


def test_an_accelerator_draws_the_same_routes():
    game, keys = MouseGame(replace(ORIGINAL, maze=COURTYARD)), jax.random.split(KEY, 16)
    on_cpu = jax.jit(jax.vmap(lambda key: game.draw(game.init(key), key)))(keys)
    with accelerator_path(), jax.numpy_rank_promotion("raise"):
        chex.assert_trees_all_equal(jax.jit(jax.vmap(lambda key: game.draw(game.init(key), key)))(keys), on_cpu)


def test_moving_cheeses_start_uniformly_and_never_together():
    layout = Maze(("MAAX.", ".....", "XB...", "....B", "....D")).layout
    layout = layout._replace(moving_cheese=np.stack([*layout.moving_cheese[:2], layout.moving_cheese[1]]))
    states = jax.jit(jax.vmap(partial(MouseGame().start, layout)))(jax.random.split(KEY, 22_000))
    first, second, third = (cheese.cell.tolist() for cheese in states.moving_cheese)
    pairs = Counter(zip(first, second, strict=True))
    assert set(pairs) == {(a, b) for a in (1, 2, 3, 22) for b in (3, 22, 23, 37) if a // 11 != b // 11}
    assert all(abs(count - 2000) < 180 for count in pairs.values())
    assert set(third) == {3, 22, 23, 37} and all(
        len(set(cells)) == 3 for cells in zip(first, second, third, strict=True)
    )


def test_limits_follow_the_floor_unless_they_are_given():
    def limits(**rules):
        game = make_game("mouse", **rules)
        return tuple(map(int, jax.jit(lambda: game.limits(game.init(KEY)))()))

    assert (STANDARD.max_steps, STANDARD.max_runs) == limits(maze=TINY) == (200, 20)
    assert limits(maze=ROOM) == (411, 42)  # 156 cells against the card's 76
    assert limits(maze=ROOM, max_steps=200) == (200, 42) and limits(maze=ROOM, max_runs=20) == (411, 20)
    saved = stock_game(describe_game(make_game("mouse", max_runs=7)))
    assert (replace(saved.rules, maze=ROOM).max_steps, replace(saved.rules, maze=ROOM).max_runs) == (None, 7)


def test_a_maze_survives_its_layout_and_its_file(tmp_path):
    for number, maze in enumerate([LEVEL_3, COURTYARD, TINY, *mixed_mazes(21, 6, 5)]):
        maze.save(path := tmp_path / f"{number}.txt")
        assert Maze.load(path) == maze
        chex.assert_trees_all_equal(Maze.from_layout(maze.layout).layout, maze.layout)
    assert Maze.from_layout(COURTYARD.layout) == COURTYARD
    with pytest.raises(UserError, match="already exists"):
        TINY.save(path)
    with pytest.raises(UserError, match="puts 0 on # at row 2, cell 2"):
        Maze.from_layout(TINY.layout._replace(cats=np.array([6])))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["M...."] + ["....."] * 3, "4 rows of 5 cells"),
        (["M" + "." * 21] + ["." * 22] * 5, "each side needs 5 to 21"),
        (["M..2.", "0...."] + ["....."] * 3, "exactly one cat 1"),
        (["M.A.E", "B...."] + ["....."] * 3, "there is no D"),
        (["M.B.."] + ["....."] * 4, "need an A and a B"),
        (["M####"] + ["#####"] * 4, "no cheese"),
        (["..?..", "M...."] + ["....."] * 4, "line 1, cell 3"),
        (["....", "M...."] + ["....."] * 4, "line 1 has 4 cells"),
        ([], "0 rows"),
    ],
)
def test_bad_sizes_and_counts_name_the_cause(rows, cause):
    with pytest.raises(UserError, match=cause):
        Maze(tuple(rows))


@pytest.mark.parametrize(
    "title",
    ["Maze 1", "# my maze, no. 2", "=====", "A maze\nby me", "Small level", "2027-01-02", "迷路", "V1,V2,V3,V4,V5"],
)
def test_a_title_is_no_row(title):
    assert Maze.from_text(f"{title}\n{TINY.text}") == TINY


@pytest.mark.parametrize(
    "row", ["#,,,,,#,,,,,", "..#.0.#", "…#…", "A,,B", "W W W . W", "WWWWWWWWWWW", "███████████", "__#__#__"]
)
def test_a_damaged_first_row_is_no_title(row):
    with pytest.raises(UserError, match="line 2"):
        Maze.from_text("\n".join(["My maze", row, *LEVEL_3.rows]))
    with pytest.raises(UserError, match="line 1"):
        Map.from_text(f"{row}\n{(ROOT / 'examples' / 'ambush.txt').read_text()}")


def test_an_editors_ellipses_are_floor():
    assert Maze.from_text(LEVEL_3.text.replace("...", "…")) == LEVEL_3


@pytest.mark.parametrize("maze", [Maze(("M....", *["....."] * 4)), TINY, LEVEL_3])
@pytest.mark.parametrize(("header", "index"), [(True, False), (True, True), (False, True)])
@pytest.mark.parametrize("first", [0, 1])
def test_the_numbers_that_pandas_and_r_write_are_no_cats(maze, header, index, first):
    rows = [[str(number)] * index + list(row) for number, row in enumerate(maze.rows, first)]
    heading = [""] * index + [str(first + column) for column in range(len(maze.rows[0]))]
    assert Maze.from_text("\n".join(map(",".join, [heading] * header + rows))) == maze


def test_cats_in_a_row_are_still_cats():
    assert len(Maze(("01234", "M....", *["....."] * 3)).cat_starts) == 5


def shuffled(key):
    """A user's function: the tiny maze with the mouse anywhere in its first row."""
    return TINY.layout._replace(mouse=jax.random.randint(key, (), 0, 4, jnp.int32))


@pytest.fixture
def folder(tmp_path):
    for name, maze in {"tiny": TINY, "room": ROOM, "yard": COURTYARD}.items():
        maze.save(tmp_path / "mazes" / f"{name}.txt")
    (tmp_path / "mazes" / "picture.png").write_bytes(b"\x89PNG")
    return tmp_path / "mazes"


def test_a_folder_may_hold_notes_and_names_what_it_leaves_out(folder):
    (folder / "README.txt").write_text(f"Like this:\n{TINY.text}")
    (folder / "notes.txt").write_text("The yard is the hardest.\n")
    TINY.save(folder / "held-out.txt" / "secret.txt")
    with pytest.warns(UserWarning) as notes:
        assert make_game("mouse", maze=folder).kinds == ("room", "tiny", "yard")
    assert [str(note.message).split("(")[1] for note in notes] == ["held-out.txt)", "notes.txt)"]
    with pytest.raises(UserError, match=r"holds no maze files.*subfolders are not read .*\(mazes\)"):
        make_game("mouse", maze=folder.parent)
    (folder / "damaged.txt").write_text(TINY.text.replace("C", "?"))
    with pytest.raises(UserError, match=r"damaged\.txt: line 2"), warnings.catch_warnings(action="ignore"):
        make_game("mouse", maze=folder)


def test_any_file_name_gives_a_name_that_can_be_shown(tmp_path):
    for name in b"caf\xe9", b"two\nlines", "เขาวงกต".encode(), b"random", b"-":
        TINY.save(tmp_path / os.fsdecode(name + b".txt"))
    game = make_game("mouse", maze=tmp_path)
    assert game.kinds == ("-", r"caf\xe9", "random", r"two\x0alines", "เขาวงกต")
    assert stock_game(json.loads(json.dumps(describe_game(game)))) == game


def test_every_source_of_mazes_survives_its_description(folder):
    sources = [{"maze": maze} for maze in (ROOM, folder, [folder / "tiny.txt", LEVEL_3], "random")]
    for rules in [*sources, {"maze": "Rooms", "maze_size": 15, "cats": 0, "moving_cheeses": 5, "max_runs": 20}]:
        game = make_game("mouse", **rules)
        assert stock_game(json.loads(json.dumps(describe_game(game)))) == game
    assert make_game("mouse", maze=folder).kinds == ("room", "tiny", "yard")

    own = make_game("mouse", maze=shuffled)
    loaded = stock_game(describe_game(own))
    assert describe_game(loaded) == describe_game(own) and own == make_game("mouse", maze=shuffled) != loaded
    with pytest.raises(UserError, match=r"test_mazes:shuffled, and saved files hold no code"):
        loaded.init(KEY)


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"maze": "room"}, "no maze file or folder, nor one of the generators random"),
        ({"maze": ROOT / "mouse_jax"}, "holds no maze files"),
        ({"maze": []}, "holds 1 to 10,000"),
        ({"maze": [TINY, "rooms"]}, "cannot be part of a list"),
        ({"maze": 3}, "not 3"),
        ({"cats": 3}, "for generated mazes"),
        ({"maze": "rooms", "maze_size": 22}, "from 5 to 21"),
        ({"maze": lambda key: TINY}, "must be a mouse_jax.Layout"),
        (
            {"maze": lambda key: TINY.layout._replace(still_cheese=np.zeros(3, bool))},
            r"still_cheese must be .*\[5, 5\]",
        ),
        ({"maze": lambda key: TINY.layout._replace(cats=np.arange(7))}, "7 cats"),
    ],
)
def test_bad_sources_name_the_cause(rules, cause):
    with pytest.raises(UserError, match=cause):
        make_game("mouse", **rules)


def test_other_mazes_of_the_same_shape_share_a_program():
    traces = []

    @jax.jit
    def floor(game):
        traces.append(game)
        return game.value.init(KEY).small_cheese_left

    wider = Maze(tuple(row + "#" for row in ("M....", *TINY.rows[1:])))
    assert [floor(Traced(make_game("mouse", maze=maze))) for maze in (TINY, wider)] == [10, 11]
    assert len(traces) == 1


def test_purposes_share_no_maze():
    def anywhere(key):
        return Layout(jax.random.bernoulli(key, 0.7, (11, 11)), *LEVEL_3.layout[1:])

    game = make_game("mouse", maze=anywhere)
    boards = [new_episodes(game, root_key(0, purpose), jnp.arange(500)).state.board for purpose in Purpose]
    floors = np.concatenate([np.transpose(board.floor) for board in boards])
    assert len(np.unique(floors, axis=0)) == len(floors)


def test_a_rollout_reports_each_maze(command, folder):
    flags = ["--policy", "random", "--batch", "90", "--max-steps", "5000", "--max-runs", "40", "--lives", "50"]
    report = command("rollout", "--maze", folder, *flags, "--out", folder / "games.json")
    games, rows = json.loads((folder / "games.json").read_text())["results"], report["by_kind"]
    assert list(rows) == ["room", "tiny", "yard"] and sum(row["games"] for row in rows.values()) == 90
    # A random mouse clears only the tiny maze, which shows that each game has the right name.
    assert rows["tiny"]["win_rate_interval"][0] > 0.7 and rows["room"]["win_rate"] == rows["yard"]["win_rate"] == 0
    for name, row in rows.items():
        assert row["mean_score"] == pytest.approx(np.mean(games["score"], where=np.array(games["kind"]) == name))


def test_auto_reset_makes_mazes_only_for_games_that_have_ended():
    made = []

    def counted(key):
        layout = shuffled(key)
        jax.debug.callback(made.append, layout.mouse)
        return layout

    game, keys = make_game("mouse", maze=counted, max_runs=2), jax.random.split(KEY, 64)
    pool = jax.jit(jax.vmap(game.init))(keys)
    states = pool._replace(run=np.int32(np.arange(64) % 16 == 0))
    ended, programs = states.run == 1, np.full((64, 12), END)
    for wrapper, count in (AutoReset(game), 4), (AutoReset(game, take(pool, slice(0, 3))), 0):
        jax.effects_barrier(), made.clear()
        after = jax.device_get(jax.jit(jax.vmap(wrapper.step))(states, programs, keys))
        jax.effects_barrier()
        assert len(made) == count and (after.terminated == ended).all() and (after.state.run == ~ended).all()
        if count:
            fresh = jax.jit(jax.vmap(game.init))(jax.vmap(jax.random.split)(keys)[:, 1])
            chex.assert_trees_all_equal(take(after.state, ended), take(jax.device_get(fresh), ended))
    assert set(after.state.mouse[ended].tolist()) <= set(pool.mouse[:3].tolist())


def test_gymnasium_plays_a_new_maze_in_each_game():
    rules = {"maze": [TINY, Maze(("M...#", ".#..#", "#..0#", "#####", "#####"))], "max_runs": 2}
    envs = gymnasium.make_vec("mousehive.gym:Mouse-v0", 3, **rules)
    single = gymnasium.make("mousehive.gym:Mouse-v0", **rules)
    envs.reset(seed=0), single.reset(seed=0)
    walls = set()
    for _ in range(12):
        observation, _, terminated, _, _ = single.step([END])
        observation = single.reset()[0] if terminated else observation
        np.testing.assert_array_equal(envs.step([[END]] * 3)[0][0], observation)
        walls.add(observation[:121].tobytes())
    assert len(walls) == 2


@pytest.mark.parametrize("maze", [TINY, mixed_mazes(21, 6, 5)[0]])
def test_a_maze_is_shown_at_its_own_size(maze):
    game = make_game("mouse", maze=maze)
    lines = board_lines(MouseView(game).scene(jax.device_get(jax.jit(game.init)(KEY))))
    for shown, row in zip(lines, maze.rows, strict=True):
        for letter, symbol in zip(shown[::2], row, strict=True):
            assert letter in {"#": "#", "M": "M", "C": "C", ".": "."}.get(symbol, "&" if symbol.isdigit() else "*.")
