"""A mouse steered through a maze by short token programs."""

from mouse_jax.game import MouseGame
from mouse_jax.layout import Layout
from mouse_jax.maze import LEVEL_3, Maze
from mouse_jax.policies.baselines import random_player, running_max
from mouse_jax.policies.planner import PlannerWeights, blind_planner, planner
from mouse_jax.programs import check_program, program_from_text, program_to_text
from mouse_jax.rules import ORIGINAL, STANDARD, Rules
from mouse_jax.simulator import LightweightGameSimulator, get_state_vector
from mouse_jax.state import MouseState
from mousehive_core.card import END, LOOP

__all__ = [
    "END",
    "LEVEL_3",
    "LOOP",
    "ORIGINAL",
    "STANDARD",
    "Layout",
    "LightweightGameSimulator",
    "Maze",
    "MouseGame",
    "MouseState",
    "PlannerWeights",
    "Rules",
    "blind_planner",
    "check_program",
    "get_state_vector",
    "planner",
    "program_from_text",
    "program_to_text",
    "random_player",
    "running_max",
]
