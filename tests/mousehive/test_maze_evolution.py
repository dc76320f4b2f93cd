"""`evolve --target maze`, on 5x5 mazes and against the random player, so that little compiles."""

import jax
import numpy as np
import pytest
from matplotlib.image import imread

import mousehive
from mouse_jax.generators import generator
from mouse_jax.maze import Maze
from mouse_jax.maze_search import MazeSearch, Population, breed, deal, generate
from mousehive_core.errors import UserError
from policy_jax import Purpose, rollout
from policy_jax.batching import take
from policy_jax.evolution import fitness
from policy_jax.randomness import root_key
from tests.stopping import check_resumes

MAZES = {"maze": "scattered", "maze_size": 5, "cats": 1, "moving_cheeses": 0}
SEARCH = {"policy": "random", "population": 8, "finalists": 2, "games": 8, "held_out": 64, "seed": 4} | MAZES
FLAGS = ["--target", "maze", *(f"--{key.replace('_', '-')}={value}" for key, value in SEARCH.items())]


@pytest.fixture(scope="module", autouse=True)
def _few_envs():
    """Programs that are sized for thousands of games would mostly play idle envs here."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitness, "FEWEST_JOBS_PLANNED", 128)
        yield


@pytest.fixture(scope="module")
def whole():
    return mousehive.evolve("maze", generations=6, **SEARCH)


def test_the_search_raises_regret(whole):
    assert len(whole.best) == len(set(whole.best)) == 2
    assert whole.game.rules.maze.mazes == tuple(whole.best)
    for maze, row in zip(whole.best, whole.report["mazes"], strict=True):
        assert row["rows"] == maze.rows
        assert row["regret_interval"][0] > 0
        assert row["regret"] == pytest.approx(row["planner_win_rate"] - row["policy_win_rate"])
    assert whole.report["mazes"][0]["regret"] > whole.report["starting_regret"]


def test_many_mazes_at_once_play_the_games_of_a_rollout_on_each():
    game = mousehive.make_game("mouse", **MAZES)
    layouts = jax.device_get(generate(generator("scattered", 5, 1, 0), jax.random.key(0), 8))
    players = (mousehive.load_policy(name, game) for name in ("random", "planner"))
    search = MazeSearch(game, *players, layouts, families=2, games=8, generations=1)
    search.compile(search.init(0))  # the programs of a search, which then play these games in several chunks
    won, _ = search.wins(layouts, root_key(4, Purpose.EVALUATION), 50)
    assert won.any()
    for index in range(8):
        alone = mousehive.make_game("mouse", maze=Maze.from_layout(take(layouts, index)))
        np.testing.assert_array_equal(won[index], rollout(alone, mousehive.load_policy("random", alone), 50, 4).won)


def test_the_command_resumes_exactly_and_writes_mazes_and_a_picture(whole, command, mistake, tmp_path):
    command("evolve", *FLAGS, "--generations", 2, "--out", tmp_path)
    assert "pass --resume" in mistake("evolve", *FLAGS, "--out", tmp_path)
    assert "other settings" in mistake("evolve", *FLAGS, "--seed", 5, "--out", tmp_path, "--resume")
    report = command("evolve", *FLAGS, "--generations", 6, "--out", tmp_path, "--resume")
    np.testing.assert_array_equal(report["history"], whole.history)
    assert [Maze.load(path) for path in sorted((tmp_path / "mazes").iterdir())] == whole.best
    assert imread(tmp_path / "mazes.png").std() > 0.1


def test_resuming_replaces_only_the_mazes_that_it_wrote_and_that_are_unchanged(whole, tmp_path):
    first = mousehive.evolve("maze", generations=2, out=tmp_path, **SEARCH)
    assert len(first.best) == 2
    mine = dict.fromkeys(("hard-1 copy.txt", "hard-1-edited.txt", "hard-7.txt"), first.best[0].text)
    mine["hard-1.txt"] = "0....\n.#.#.\n.....\n.#.#.\n....M\n"
    for name, text in mine.items():
        (tmp_path / "mazes" / name).write_text(text)
    report = mousehive.evolve("maze", generations=6, out=tmp_path, **SEARCH).report
    found = {"hard-2.txt": whole.best[0].text, "hard-3.txt": whole.best[1].text}
    assert {path.name: path.read_text() for path in (tmp_path / "mazes").iterdir()} == mine | found
    assert [row["name"] for row in report["mazes"]] == ["hard-2", "hard-3"]


def test_a_search_that_is_stopped_at_any_moment_resumes_to_the_same_mazes(tmp_path):
    def mazes(folder):
        return {path.name: path.read_text() for path in (folder / "mazes").iterdir()}, (folder / "mazes.png").exists()

    mousehive.evolve("maze", generations=2, out=tmp_path / "run", **SEARCH)
    check_resumes(lambda out: mousehive.evolve("maze", generations=3, out=out, **SEARCH), tmp_path / "run", mazes, 3)


def test_each_family_keeps_its_best_with_its_record():
    layouts = jax.device_get(generate(generator("scattered", 5, 1, 0), jax.random.key(0), 8))
    layouts = layouts._replace(kind=np.arange(8, dtype=np.int32))  # which mutants inherit
    # Maze 1 had one lucky generation, and maze 2 has done nearly as well in five.
    regret, games = np.int32([[0, 8, 36, 1, 2, 0, -3, 5], [8, 8, 40, 8, 8, 8, 8, 8]])
    population = Population(layouts, regret, games)
    bred = jax.device_get(breed(population, jax.random.key(1), 2))
    assert bred.layouts.kind.tolist() == [2] * 4 + [7] * 4
    assert (bred.regret.tolist(), bred.games.tolist()) == ([36, 0, 0, 0, 5, 0, 0, 0], [40, 0, 0, 0, 8, 0, 0, 0])
    jax.tree.map(np.testing.assert_array_equal, take(bred.layouts, [0, 4]), take(layouts, [2, 7]))
    assert (bred.layouts.floor[1:4] != layouts.floor[2]).any()
    assert deal(population, 2).layouts.kind.tolist() == [2, 7, 3, 0, 1, 4, 5, 6]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"policy": None}, "needs the `policy`"),
        ({"policy": "planner"}, "no regret against itself"),
        ({"population": 7}, "must be 4, 6 and so on, not 7"),
        ({"population": 2**17}, "at most 65,536 mazes"),
        ({"sigma": 0.1}, 'sigma has no effect on target="maze"'),
        ({"algorithm": "cma-es"}, "algorithm has no effect"),
        ({"target": "planner", "policy": None}, 'finalists has no effect without target="maze"'),
    ],
)
def test_mistakes_are_named(changes, cause):
    with pytest.raises(UserError, match=cause):
        mousehive.evolve({"target": "maze"} | SEARCH | changes)


def test_files_to_start_from_must_be_alike():
    mazes = [Maze.from_text("M....\n" + ".....\n" * 3 + last) for last in ("....0", "...10")]
    with pytest.raises(UserError, match="the same size, cats and moving cheeses"):
        mousehive.evolve("maze", policy="random", game=mousehive.make_game("mouse", maze=mazes))
