"""Replays games in the recordings' layout through the JAX simulators, comparing every field after every turn."""

import math
from functools import cache

import jax
import numpy as np

import hive_jax
import mouse_jax
from hive_jax.maps import Cell, make_board
from mouse_jax.game import Draws
from mouse_jax.maze import cell_type
from mouse_jax.wanderers import Route, Wanderer
from policy_jax.batching import take
from policy_jax.grid import bitboard


def stack(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def mouse_state(record):
    size = math.isqrt(len(record["small_cheese"]))

    def cell(place):
        return cell_type(size).type(size**2 if place is None else place[0] * size + place[1])

    def wanderers(places, headings):
        return tuple(Wanderer(cell(p), np.uint8(h)) for p, h in zip(record[places], record[headings], strict=True))

    cheese = int(record["small_cheese"][::-1], 2)
    return mouse_jax.MouseState(
        cell(record["mouse"]),
        wanderers("cats", "cat_headings"),
        wanderers("moving_cheese", "moving_cheese_headings"),
        tuple(np.uint32(cheese >> 32 * word & 0xFFFFFFFF) for word in range(size**2 // 32 + 1)),
        *(np.int32(record[name]) for name in ("score", "life", "step", "run")),
        won=np.bool(record["win"]),
        invalid=np.False_,
        reward=np.float32(0),
        terminated=np.bool(record["win"] or record["lose"]),
        truncated=np.False_,
    )


def mouse_record(state, still_cheese):
    cells = len(still_cheese)

    def place(cell):
        return None if cell == cells else list(divmod(int(cell), math.isqrt(cells)))

    cheese = sum(int(word) << 32 * index for index, word in enumerate(state.small_cheese))
    return {
        "mouse": place(state.mouse),
        "cats": [place(cat.cell) for cat in state.cats],
        "cat_headings": [cat.heading for cat in state.cats],
        "moving_cheese": [place(cheese.cell) for cheese in state.moving_cheese],
        "moving_cheese_headings": [cheese.heading for cheese in state.moving_cheese],
        "still_cheese": [place(cell) for cell in np.flatnonzero(still_cheese)],
        "small_cheese": f"{cheese:0{cells}b}"[::-1],
        **{name: getattr(state, name) for name in ("score", "life", "step", "run")},
        "win": state.won,
        "lose": state.terminated and not state.won,
    }


def mouse_inputs(run):
    routes = [route + [0] * (33 - len(route)) for route in run["cat_routes"] + run["moving_cheese_routes"]]
    program = run["program"] + [mouse_jax.END] * (12 - len(run["program"]))
    headings = run["respawn_headings"] or [0] * len(run["cat_routes"])
    return np.array(program, np.int32), np.array(routes, int).reshape(-1, 33), np.array(headings, np.uint8)


@cache
def mouse_player(rules):
    game = mouse_jax.MouseGame(rules)

    def play(state, program, routes, headings):
        routes, cats = tuple(map(Route.of, routes)), len(state.cats)
        state = game.play(state, program, Draws(routes[:cats], routes[cats:], tuple(headings)))
        return state, bitboard.unpack(state.still_cheese(game.board(state)), game.size**2)

    return jax.jit(jax.vmap(play))


def replay_mouse(rules, games, boards=None):
    """Returns the final states. Games that are over keep being stepped, and must not change."""
    if boards is None:
        boards = stack([jax.jit(mouse_jax.MouseGame(rules).init)(jax.random.key(0)).board] * len(games))
    states = stack([mouse_state(game["start"]) for game in games])._replace(board=boards)
    for turn in range(max(len(game["runs"]) for game in games)):
        runs = [game["runs"][min(turn, len(game["runs"]) - 1)] for game in games]
        scores = states.score
        states, still_cheese = jax.device_get(mouse_player(rules)(states, *stack(map(mouse_inputs, runs))))
        np.testing.assert_array_equal(states.reward, states.score - scores)
        for index, run in enumerate(runs):
            expected = run["after"] | {"still_cheese": sorted(filter(None, run["after"]["still_cheese"]))}
            assert mouse_record(take(states, index), still_cheese[index]) == expected, f"game {index}, run {turn}"
    return states


def hive_record(state):
    fight = state.fight
    return {
        "hero": list(fight.hero),
        "hp": fight.hp,
        "ammo": fight.ammo,
        "has_gem": fight.has_gem,
        "monsters": [list(monster.cell) for monster in fight.monsters],
        "monster_health": [monster.health for monster in fight.monsters],
        "target": list(state.target) if state.has_target else None,
    }


def replay_hive(rules, games, **search):
    """Returns the final states. Turns that have a `value` are also checked against the search."""
    game = hive_jax.HiveGame(rules)

    def start(floor, gem, exit, weights):
        return game.start(make_board(floor, Cell.of(gem), Cell.of(exit)), weights)

    floors = np.array([[list(row) for row in record["walls"]] for record in games]) != "#"
    states = jax.jit(jax.vmap(start))(
        floors, *(np.array([g[name] for g in games]) for name in ("gem", "exit", "weights"))
    )
    play = jax.jit(jax.vmap(game.play))
    decide = jax.jit(lambda states: hive_jax.search(rules, states, counts=True, **search))
    for number in range(max(len(record["turns"]) for record in games)):
        turns = [record["turns"][min(number, len(record["turns"]) - 1)] for record in games]
        if "value" in turns[0]:
            decisions = jax.device_get(decide(states))
            for index, turn in enumerate(turns):
                if number < len(games[index]["turns"]):
                    expected = tuple(turn[name] for name in decisions._fields)
                    assert take(decisions, index) == expected, f"game {index}, turn {number + 1}"
        states = jax.device_get(
            play(states, *(np.array([turn[name] for turn in turns]) for name in ("action", "draws")))
        )
        for index, turn in enumerate(turns):
            assert hive_record(take(states, index)) == turn["after"], f"game {index}, turn {number + 1}"
    outcomes = jax.jit(jax.vmap(game.outcome))(states)
    assert states.terminated.all()
    assert [game.endings[ending] for ending in outcomes.ending.tolist()] == [record["outcome"] for record in games]
    assert outcomes.turns.tolist() == [len(record["turns"]) for record in games]
    return states
