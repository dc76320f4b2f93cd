"""`evolve` for the target `maze`: finds mazes that a policy loses and the planner wins."""

import time
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from mouse_jax.game import MouseGame
from mouse_jax.generators import generator
from mouse_jax.layout import Layout
from mouse_jax.maze import Maze
from mouse_jax.maze_search import MazePlayer, Population, generate, next_generation
from mouse_jax.maze_sources import MazeList
from mouse_jax.render import save_gallery
from mousehive.api.callbacks import Callbacks
from mousehive.api.evolved import Evolution
from mousehive.api.search_defaults import CHECKPOINT_FILE
from mousehive.loading.names import BUILT_IN
from mousehive.loading.policies import game_from, load_policy
from mousehive.options.evolution import EvolveOptions
from mousehive.table import change_rules, make_game
from mousehive_core.errors import UserError
from policy_jax import Game, Policy, Purpose, devices, hosts
from policy_jax.batching import take
from policy_jax.evaluation.statistics import paired_wins, wilson_interval
from policy_jax.evolution import checkpoints
from policy_jax.evolution.checkpoints import History
from policy_jax.evolution.engine import CHECKPOINT_SECONDS
from policy_jax.evolution.search import SearchState
from policy_jax.game import describe_game
from policy_jax.randomness import root_key

REFEREE = "planner"
MAZES_FOLDER, PICTURE = "mazes", "mazes.png"
MAX_POPULATION, MAX_GAMES = 65_536, 2**24


def _check_sizes(options: EvolveOptions) -> None:
    if options.population % options.finalists or options.population < 2 * options.finalists:
        raise UserError(
            f"each of {options.finalists} finalists has an equal family of two or more, so the population must be "
            f"{2 * options.finalists}, {3 * options.finalists} and so on, not {options.population}"
        )
    if options.population > MAX_POPULATION or options.population * options.games > MAX_GAMES:
        raise UserError(f"a generation has at most {MAX_POPULATION:,} mazes and {MAX_GAMES:,} games")


def _starting_game(options: EvolveOptions, given: Game | None) -> Game:
    if given is None and not options.maze:
        given = make_game(MouseGame.name, options.rules, maze="random")
        options = options.model_copy(update={"rules": None})
    game = game_from(options, given)
    if not isinstance(game, MouseGame):
        raise UserError(f"the target 'maze' belongs to the mouse game, not to {game.name}")
    return game


def _first_layouts(game: Game, count: int, seed: int) -> Layout:
    source = game.rules.maze
    if callable(source):
        return jax.device_get(generate(source, jax.random.fold_in(root_key(seed, Purpose.OPTIMISER), 0), count))
    layouts = [maze.layout for maze in (source.mazes if isinstance(source, MazeList) else [source])]
    if len({(layout.cats.shape, layout.moving_cheese.shape) for layout in layouts}) > 1:
        raise UserError("the mazes to start from must all have the same size, cats and moving cheeses")
    if len(layouts) > count:
        raise UserError(f"a population of {count} cannot start from {len(layouts)} mazes")
    return take(Layout.stack(layouts), np.arange(count) % len(layouts))


def _as_checkpoint(population: Population, generation: int) -> SearchState:
    unused: Any = None
    zero: Any = np.int32(0)
    return SearchState(unused, unused, population, unused, zero + generation, zero, zero)


def _identity(options: EvolveOptions, game: Game, players: list[MazePlayer], first: Population) -> dict[str, Any]:
    identity = options.model_dump(include={"target", "seed", "population", "finalists", "games"})
    for role, player in zip(("policy", "referee"), players, strict=True):
        identity[role] = {"name": player.policy.name, "weights": player.policy.fingerprint(), **player.policy.settings}
    first_mazes = zlib.crc32(b"".join(np.asarray(leaf).tobytes() for leaf in first.layouts))
    return identity | {"game": describe_game(game), "first mazes": first_mazes}


def _search(
    options: EvolveOptions,
    callbacks: Callbacks,
    game: Game,
    players: list[MazePlayer],
    first: Population,
    path: Path | None,
) -> tuple[Population, History]:
    identity, state, history = _identity(options, game, players, first), _as_checkpoint(first, 0), np.zeros((0, 2))
    with hosts.first_host_first():
        if path and path.exists():
            state, history = checkpoints.load(path, identity, state)
        if len(history) > options.generations:
            raise UserError(f"{path} has already run {len(history):,} generations, past {options.generations:,}")
    population, done = hosts.from_first((state.algorithm, state.generation))
    rows, saved = list(hosts.from_first(np.resize(history, (done, 2)))), time.perf_counter()
    policy, referee = players
    for generation in range(int(done), options.generations):
        population, regret = next_generation(
            population, generation, options.finalists, options.games, policy, referee, options.seed
        )
        rows.append((regret.max() / options.games, regret.mean() / options.games))
        if path and (len(rows) == options.generations or time.perf_counter() - saved > CHECKPOINT_SECONDS):
            checkpoints.save(path, identity, _as_checkpoint(population, len(rows)), np.array(rows))
            saved = time.perf_counter()
        callbacks.on_generation(generation, *rows[-1])
    return population, np.array(rows)


def _verdict(policy_won: Bool[np.ndarray, " games"], referee_won: Bool[np.ndarray, " games"]) -> dict[str, Any]:
    regret = paired_wins(referee_won, policy_won)
    verdict = {"regret": regret.mean, "regret_interval": regret.interval, "confirmed": bool(regret.interval[0] > 0)}
    for name, won in ("policy", policy_won), (REFEREE, referee_won):
        verdict |= {
            f"{name}_win_rate": float(won.mean()),
            f"{name}_interval": wilson_interval(int(won.sum()), len(won)),
        }
    return verdict


def _confirm(options: EvolveOptions, players: list[MazePlayer], population: Population) -> dict[Maze, dict[str, Any]]:
    """Each family's best maze, on games that the search never played. The highest regret comes first."""
    best = np.asarray(population.ranked(options.finalists))[:, 0]
    layouts = take(population.layouts, np.resize(best, options.population))  # the shape that the players compiled for
    root = root_key(options.seed, Purpose.EVALUATION)
    won = [player.wins(layouts, len(best), options.held_out, root) for player in players]
    verdicts = {Maze.from_layout(take(layouts, i)): _verdict(won[0][i], won[1][i]) for i in range(len(best))}
    return dict(sorted(verdicts.items(), key=lambda pair: -pair[1]["regret"]))


def _write(out: Path, named: dict[str, Maze], verdicts: dict[Maze, dict[str, Any]]) -> None:
    """Replaces what an earlier part of the same search wrote."""
    for stale in *(out / MAZES_FOLDER).glob("hard-[0-9]*.txt"), out / PICTURE:
        stale.unlink(missing_ok=True)
    titles = []
    for name, maze in named.items():
        maze.save(out / MAZES_FOLDER / f"{name}.txt")
        titles.append("{}\npolicy {policy_win_rate:.0%}\nplanner {planner_win_rate:.0%}".format(name, **verdicts[maze]))
    if named:
        save_gallery(out / PICTURE, [maze.layout for maze in named.values()], titles, columns=8)


def evolve_mazes(options: EvolveOptions, callbacks: Callbacks, given: Game | None, player: Policy | None) -> Evolution:
    """The caller holds `options.out`. `player` is the policy that `options.policy` names, if the caller has it.

    The result's game plays the confirmed mazes or, if there are none, generated ones.
    """
    began = time.perf_counter()
    devices.use_all_cores()
    _check_sizes(options)
    start = _starting_game(options, given)
    first = Population.untested(_first_layouts(start, options.population, options.seed))
    game = start
    if not callable(start.rules.maze):  # the players must expect any maze, and not just those they start from
        cheeses, size, _ = first.layouts.moving_cheese.shape[1:]
        game = change_rules(start, maze=generator("random", size, first.layouts.cats.shape[1], cheeses))
    player = player or load_policy(str(options.policy))
    policy, referee = player.for_game(game), load_policy(BUILT_IN + REFEREE, game)
    if policy.on_host:
        raise UserError(f"{policy.name} does not run in JAX, so it is too slow to search mazes with")
    if policy.act == referee.act and policy.fingerprint() == referee.fingerprint():
        raise UserError("the planner has no regret against itself: choose another --policy")
    assert isinstance(game, MouseGame)
    players = [MazePlayer(game, each, options.population * options.games) for each in (policy, referee)]
    for each in players:
        each.compile(first.layouts)

    ready, out = time.perf_counter(), options.out if hosts.is_first() else None
    population, history = _search(options, callbacks, start, players, first, out and out / CHECKPOINT_FILE)
    verdicts = _confirm(options, players, population)
    confirmed = [maze for maze, verdict in verdicts.items() if verdict["confirmed"]]
    named = {f"hard-{number:0{len(str(options.finalists))}}": maze for number, maze in enumerate(confirmed, 1)}
    if out:
        _write(out, named, verdicts)

    names = {maze: name for name, maze in named.items()}
    report = {
        "target": options.target,
        "policy": policy.name,
        "games": len(history) * options.population * options.games,
        "held_out_games": options.held_out,
        "starting_regret": float(history[0, 1]),
        "mazes": [{"name": names.get(maze), **verdict, "rows": maze.rows} for maze, verdict in verdicts.items()],
        "history": history.tolist(),
        "seconds": time.perf_counter() - ready,
        "compile_seconds": ready - began,
    }
    found = change_rules(start, maze=MazeList(tuple(confirmed), tuple(named))) if confirmed else game
    return Evolution(found, player.for_game(found) if player.build else policy, confirmed, history, "regret", report)
