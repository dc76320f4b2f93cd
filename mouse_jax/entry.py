"""The mouse game's row in the table of games."""

from collections.abc import Callable

import numpy as np

from mouse_jax.features import privileged_features
from mouse_jax.game import MouseGame
from mouse_jax.generators import MazeGenerator
from mouse_jax.maze import LEVEL_3, Maze
from mouse_jax.maze_sources import MazeList, MazeSource
from mouse_jax.original_data import read_shards
from mouse_jax.policies.baselines import random_player, running_max
from mouse_jax.policies.planner import (
    BLIND_WEIGHTS,
    DEFAULT_WEIGHTS,
    HIGHEST_WEIGHTS,
    LOWEST_WEIGHTS,
    PlannerWeights,
    blind_planner,
    planner,
)
from mouse_jax.render import MouseView
from mouse_jax.rules import ORIGINAL, RULE_SETS
from mousehive_core.card import MAX_TOKENS
from policy_jax.entry import Entry, Importer, Target
from policy_jax.evolution.fitness import Trial
from policy_jax.game import SearchConfig
from policy_jax.policy import Policy
from policy_jax.render.viewing import counted


def _planner_target(build: Callable[..., Policy], default: PlannerWeights) -> Target:
    return Target(
        game=MouseGame.name,
        names=PlannerWeights._fields,
        default=lambda _: default,
        bounds=tuple(zip(LOWEST_WEIGHTS, HIGHEST_WEIGHTS, strict=True)),  # type: ignore[arg-type]
        label="win rate",
        maximise=True,
        tidy=lambda weights: np.round(np.asarray(weights, float), 3).tolist(),
        setup=lambda game, weights: (game, build(game, PlannerWeights(*weights))),
        trial=Trial(params=lambda weights: PlannerWeights(*weights.T)),
        settings={"algorithm": "cma-es", "games": 256, "population": 32, "sigma": 0.08, "fresh_games": True},
    )


def _checkpoint_for(game: MouseGame) -> str:
    if game.rules.repeats == ORIGINAL.repeats:  # no other network knows these loop counts
        return "mouse-original"
    return "mouse" if game.rules.maze == LEVEL_3 else "mouse-any"


def _mazes_text(maze: MazeSource) -> str:
    if isinstance(maze, MazeGenerator):
        pieces = f"{counted(maze.cats, 'cat')} and {counted(maze.moving_cheeses, 'moving cheese')}"
        return f"Each game has a new {maze.size}x{maze.size} maze from the generator {maze.name}, with {pieces}."
    if isinstance(maze, MazeList):
        return f"Each game is on one of {counted(len(maze.kinds), 'maze')}."
    return "Every game is on the same maze." if isinstance(maze, Maze) else "Each game has a new maze."


def _about(game: MouseGame) -> list[str]:
    rules = game.rules
    turns = counted(rules.max_runs, "turn") if rules.max_runs else "the turns shown"
    moves = counted(rules.max_steps, "move") if rules.max_steps else "the moves shown"
    bonus = f" Each program also earns a bonus of {rules.program_bonus}, and more with loops."
    return [
        "The mouse must eat every small cheese, and keep away from the cats.",
        f"In each turn it runs a whole program of up to {MAX_TOKENS} tokens, while the cats wander. "
        "An arrow is one move. Loop, a number and an arrow repeat a move.",
        f"It has {counted(rules.lives, 'life', 'lives')}, {turns} and {moves}. A catch costs a life.",
        f"A small cheese scores {rules.small_cheese_points}, and a big or moving one {rules.big_cheese_points}. "
        f"A catch costs {rules.catch_penalty} points, and walking into a wall {rules.wall_penalty}."
        + (bonus if rules.program_bonus else ""),
        _mazes_text(rules.maze),
    ]


ENTRY = Entry(
    game=MouseGame,
    rule_sets=RULE_SETS,
    policies={"planner": planner, "blind-planner": blind_planner, "running-max": running_max, "random": random_player},
    view=MouseView,
    about=_about,
    checkpoints={"standard": "mouse", "original": "mouse-original", "any maze": "mouse-any", "plain": "mouse-plain"},
    checkpoint_for=_checkpoint_for,
    lookahead=SearchConfig(
        candidates=6,
        futures=64,
        blind=False,
        prior_weight=0.002,
        privileged_features=privileged_features,
        temperature=2.0,
    ),
    targets={
        "planner": _planner_target(planner, DEFAULT_WEIGHTS),
        "blind-planner": _planner_target(blind_planner, BLIND_WEIGHTS),
    },
    importers=(Importer("a .pt file", (".pt",), ORIGINAL, read_shards),),
)
