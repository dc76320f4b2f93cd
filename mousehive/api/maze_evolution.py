"""`evolve` for the target `maze`: finds mazes that a policy loses and the planner wins."""

from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from mouse_jax.game import MouseGame
from mouse_jax.generators import generator
from mouse_jax.layout import Layout
from mouse_jax.maze import Maze
from mouse_jax.maze_search import MazeSearch, generate
from mouse_jax.maze_sources import MazeList
from mouse_jax.render import save_gallery
from mousehive.api.callbacks import Callbacks
from mousehive.api.evolved import CHECKPOINT_FILE, Evolution, run_saved
from mousehive.loading.names import BUILT_IN
from mousehive.loading.policies import game_from, load_policy
from mousehive.options.evolution import EvolveOptions
from mousehive.table import change_rules, make_game
from mousehive_core.errors import UserError
from mousehive_core.files import read_json, remove, reporting_damage, write_json
from policy_jax import Game, Policy, Purpose, devices, hosts
from policy_jax.batching import take
from policy_jax.evaluation.statistics import paired_wins, wilson_interval
from policy_jax.evolution import state
from policy_jax.game import describe_game
from policy_jax.identity import identity_of
from policy_jax.randomness import root_key

REFEREE = "planner"
MAZES_FOLDER, PICTURE = "mazes", "mazes.png"
RECORD_FILE, FORMAT_VERSION = "mazes.json", 1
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
        given = make_game(options.game or MouseGame.name, options.rules)
        if given.name == MouseGame.name:
            given = change_rules(given, maze="random")
        options = options.model_copy(update={"rules": None, "game": None})
    game = game_from(options, given)
    if game.name != MouseGame.name:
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


def _verdict(policy_won: Bool[np.ndarray, " games"], referee_won: Bool[np.ndarray, " games"]) -> dict[str, Any]:
    regret = paired_wins(referee_won, policy_won)
    verdict = {"regret": regret.mean, "regret_interval": regret.interval, "confirmed": bool(regret.interval[0] > 0)}
    for name, won in ("policy", policy_won), (REFEREE, referee_won):
        verdict |= {
            f"{name}_win_rate": float(won.mean()),
            f"{name}_interval": wilson_interval(int(won.sum()), len(won)),
        }
    return verdict


def _confirm(options: EvolveOptions, search: MazeSearch, finalists: Layout) -> dict[Maze, dict[str, Any]]:
    """The finalists, on games that the search never played. The highest regret comes first."""
    won, referee_won = search.wins(finalists, root_key(options.seed, Purpose.EVALUATION), options.held_out)
    verdicts = {Maze.from_layout(take(finalists, i)): _verdict(won[i], referee_won[i]) for i in range(len(won))}
    return dict(sorted(verdicts.items(), key=lambda pair: -pair[1]["regret"]))


def _maze_file(out: Path, name: str) -> Path:
    return out / MAZES_FOLDER / f"{name}.txt"


def _names(options: EvolveOptions) -> Iterator[str]:
    return (f"hard-{number:0{len(str(options.finalists))}}" for number in count(1))


def _written_before(out: Path, options: EvolveOptions) -> list[Path]:
    """The mazes that an earlier part of the search wrote, and that nobody has changed since."""
    if (out / RECORD_FILE).exists():
        record = read_json(out / RECORD_FILE, FORMAT_VERSION)
        with reporting_damage(out / RECORD_FILE, "a record of mazes"):
            texts = {Path(name).name: [text.encode()] for name, text in record["mazes"].items()}
    elif (out / MAZES_FOLDER).exists():  # earlier releases kept no record, but wrote mazes of their last population
        with reporting_damage(out / CHECKPOINT_FILE, "a search for mazes"):
            _, arrays = state.read(out / CHECKPOINT_FILE)
            layouts = Layout._make(arrays[: len(Layout._fields)])
            population = [Maze.from_layout(take(layouts, i)).text.encode() for i in range(len(layouts.floor))]
        texts = dict.fromkeys(islice(_names(options), options.finalists), population)
    else:
        return []
    files = {name: _maze_file(out, name) for name in texts}
    return [file for name, file in files.items() if file.is_file() and file.read_bytes() in texts[name]]


def _save(out: Path, named: dict[str, Maze], verdicts: dict[Maze, dict[str, Any]]) -> None:
    record = {"format_version": FORMAT_VERSION, "mazes": {name: maze.text for name, maze in named.items()}}
    write_json(out / RECORD_FILE, record, overwrite=True)
    titles = []
    for name, maze in named.items():
        maze.save(_maze_file(out, name))
        titles.append("{}\npolicy {policy_win_rate:.0%}\nplanner {planner_win_rate:.0%}".format(name, **verdicts[maze]))
    if named:
        save_gallery(out / PICTURE, [maze.layout for maze in named.values()], titles, columns=8)


def evolve_mazes(options: EvolveOptions, callbacks: Callbacks, given: Game | None, player: Policy | None) -> Evolution:
    """The caller holds `options.out`. `player` is the policy that `options.policy` names, if the caller has it.

    The result's game plays the confirmed mazes or, if there are none, generated ones.
    """
    devices.use_all_cores()
    _check_sizes(options)
    game = start = _starting_game(options, given)
    layouts = _first_layouts(start, options.population, options.seed)
    if not callable(start.rules.maze):  # the players must expect any maze, and not just those they start from
        cheeses, size, _ = layouts.moving_cheese.shape[1:]
        game = change_rules(start, maze=generator("random", size, layouts.cats.shape[1], cheeses))
    player = player or load_policy(str(options.policy))
    policy, referee = player.for_game(game), load_policy(BUILT_IN + REFEREE, game)
    functions: list[Any] = [jax.tree.structure(each) for each in (policy, referee)]
    if functions[0] == functions[1] and policy.fingerprint() == referee.fingerprint():
        raise UserError("the planner has no regret against itself: choose another --policy")
    search = MazeSearch(game, policy, referee, layouts, options.finalists, options.games, options.generations)

    out = options.out if hosts.is_first() else None
    outdated = _written_before(out, options) if out else []
    identity = {"target": options.target, "game": describe_game(start)}
    result = run_saved(search, options, lambda: identity_of(game, policy) | identity, callbacks)
    verdicts = _confirm(options, search, result.best)
    confirmed = [maze for maze, verdict in verdicts.items() if verdict["confirmed"]]
    if out and outdated:
        for file in out / PICTURE, *outdated:
            remove(file)
    free_names = (name for name in _names(options) if not (out and _maze_file(out, name).exists()))
    named = dict(zip(free_names, confirmed, strict=False))
    if out:
        _save(out, named, verdicts)

    names = {maze: name for name, maze in named.items()}
    report = {
        "target": options.target,
        "policy": policy.name,
        "games": len(result.history) * options.population * options.games,
        "held_out_games": options.held_out,
        "starting_regret": float(result.history[0, 1]),
        "mazes": [{"name": names.get(maze), **verdict, "rows": maze.rows} for maze, verdict in verdicts.items()],
        "history": result.history.tolist(),
        "seconds": result.seconds,
        "compile_seconds": result.compile_seconds,
    }
    found = change_rules(start, maze=MazeList(tuple(confirmed), tuple(named))) if confirmed else game
    player = player.for_game(found) if player.build else policy
    return Evolution(found, player, confirmed, result.history, "regret", report)
