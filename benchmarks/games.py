"""The simulators and their built-in players."""

import random
from collections import Counter
from functools import partial
from typing import Any

import jax
import numpy as np

import hive_jax
import mouse_jax
import mousehive
from benchmarks.timing import Figures, peak_gigabytes, seconds, threaded
from mouse_jax.programs import expand
from policy_jax import rollout
from policy_jax.batching import take
from policy_jax.evaluation.rollouts import sample_turns
from policy_jax.grid import bitboard
from tests.reference.hive import Hive, paths_from
from tests.reference.mouse import Mouse

BATCH = 8192


def programs_per_second(batch: int = BATCH, budget: float = 2.0, **rules: Any) -> tuple[float, float]:
    """Random programs on live states of real games, and the moves that they make on average."""
    game = mousehive.make_game("mouse", **rules)
    states, programs = jax.device_put(sample_turns(game, mousehive.load_policy("random"), batch))
    inputs = states, programs, jax.random.split(jax.random.key(0), batch)
    rate = batch / seconds(partial(jax.jit(jax.vmap(game.step)), *inputs), budget)
    return rate, float(jax.jit(jax.vmap(partial(moves_made, game)))(*inputs).mean())


def moves_made(game: mouse_jax.MouseGame, state: mouse_jax.MouseState, program: jax.Array, key: jax.Array) -> jax.Array:
    """By `game.step` on these arguments. A run that ends early makes fewer than its program has."""
    return game.make_moves(state, expand(program, game.rules), game.draw(state, key)).moves * ~state.terminated


def jumanji_steps_per_second(env: Any) -> float:
    """The better of single donated steps and a scan. Its finished games count as work."""
    turns, step = 16, jax.vmap(env.step)
    actions = jax.random.randint(jax.random.key(0), (turns, BATCH), 0, env.action_spec.num_values)
    games = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.PRNGKey(0), BATCH))[0]
    start = partial(jax.jit(step), games, actions[0])
    once = jax.jit(lambda last: step(last[0], actions[0]), donate_argnums=0)
    scan = jax.jit(lambda last: jax.lax.scan(lambda c, a: (step(c[0], a), None), last, actions)[0], donate_argnums=0)
    return max(count * BATCH / seconds(threaded(work, start())) for count, work in ((1, once), (turns, scan)))


def mouse_step() -> Figures:
    import jumanji

    (ours, moves), pacman = programs_per_second(), jumanji_steps_per_second(jumanji.make("PacMan-v1"))
    figures = {
        "programs/s": ours,
        "moves a program": moves,
        "Jumanji PacMan-v1 steps/s": pacman,
        "ratio": ours / pacman,
    }
    for rules in "standard", "original":
        results = rollout(mousehive.make_game("mouse", rules), mousehive.load_policy("planner"), BATCH)
        figures[f"planner, {rules}: % won"] = 100 * results.win_rate
        figures[f"planner, {rules}: a game's time in programs"] = ours * results.seconds / BATCH
    return figures


def _plain_copy(state: hive_jax.HiveState) -> Hive:
    def place(cell: tuple) -> tuple[int, int]:
        return int(cell[0]), int(cell[1])

    game, fight = Hive(hive_jax.RANDOM_MAPS, random.Random(0)), state.fight
    game.floor = {divmod(int(cell), 10) for cell in np.flatnonzero(bitboard.unpack(state.board.floor, 100))}
    game.hero, game.gem, game.exit = map(place, (fight.hero, state.board.gem, state.board.exit))
    game.to_gem, game.to_exit = paths_from(game.gem, game.floor), paths_from(game.exit, game.floor)
    game.hp, game.ammo, game.has_gem = int(fight.hp), int(fight.ammo), bool(fight.has_gem)
    game.monsters, game.health = [place(m.cell) for m in fight.monsters], [int(m.health) for m in fight.monsters]
    game.visits = Counter({divmod(cell, 10): count for cell, count in enumerate(state.visits.tolist())})
    return game


def hive_search() -> Figures:
    game = hive_jax.HiveGame()
    states, actions = sample_turns(game, hive_jax.minimax(game), BATCH)
    plain = [_plain_copy(take(states, index)) for index in range(2048)]
    assert [copy.search()[0] for copy in plain] == actions[: len(plain), 0].tolist()
    python = len(plain) / seconds(lambda: sum(copy.search(count_pruned=False)[0] for copy in plain))
    ours = BATCH / seconds(partial(jax.jit(partial(hive_jax.search, game.rules)), jax.device_put(states)))
    return {"decisions/s": ours, "recursive Python alpha-beta": python, "ratio": ours / python}


def single_game() -> Figures:
    rng, simulator = random.Random(0), mouse_jax.LightweightGameSimulator(rules="standard", seed=0)
    programs = sample_turns(simulator.game, mousehive.load_policy("random"), 2000)[1].tolist()

    def ours() -> None:
        for program in programs:
            if simulator.win_sign or simulator.lose_sign:
                simulator.reset()
            simulator.execute_program(program)

    def python() -> None:
        game = Mouse(mouse_jax.STANDARD, rng)
        for program in programs:
            if game.win or game.lose:
                game = Mouse(mouse_jax.STANDARD, rng)
            game.execute(program)

    rates = [len(programs) / seconds(play) for play in (ours, python)]
    return {"LightweightGameSimulator programs/s": rates[0], "plain Python": rates[1], "ratio": rates[0] / rates[1]}


def rollouts_on_one_core() -> Figures:
    figures = {}
    for game, policy, games in (
        ("mouse", "random", 262_144),
        ("mouse", "planner", BATCH),
        ("mouse", "transformer", BATCH),
        ("hive", "minimax", 65_536),
        ("hive", "transformer", BATCH),
    ):
        results = rollout(mousehive.make_game(game), mousehive.load_policy(policy), games)
        figures[f"{game} {policy}: games/s"] = games / results.seconds
        figures[f"{game} {policy}: seconds to compile"] = results.compile_seconds
    return figures


rollouts_on_two_cores = rollouts_on_one_core


def million_games() -> Figures:
    games = {
        name: rollout(mousehive.make_game(name), mousehive.load_policy("random"), 10**6) for name in ("mouse", "hive")
    }
    return {f"{name}: seconds": results.seconds for name, results in games.items()} | {"peak GB": peak_gigabytes()}
