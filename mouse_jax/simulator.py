"""One game behind the stateful interface of the model card and its authors' simulator."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Array, Int

from mouse_jax import state_dicts
from mouse_jax.game import MouseGame
from mouse_jax.programs import check_program, expand
from mouse_jax.rules import RULE_SETS, Rules
from mouse_jax.state import MouseState
from mousehive_core.errors import UserError
from policy_jax.interop.packing import Packed

if TYPE_CHECKING:
    import torch


@jax.jit
def _bonus(program: Int[Array, "12"], game: MouseGame) -> Int[Array, ""]:
    return expand(program, game.rules).bonus(game.rules)


def _entry(name: str) -> Any:
    """An attribute that reads and writes one key of the state's dict."""

    def write(simulator: "LightweightGameSimulator", value: Any) -> None:
        simulator.restore_state(simulator.get_state_dict() | {name: value})

    return property(lambda simulator: simulator.get_state_dict()[name], write)


def _counter(name: str) -> Any:
    return _entry(name).getter(lambda simulator: simulator._field(name))


class LightweightGameSimulator:
    """`rules` is a checkpoint's `rules`, a `Rules`, or a rule set's name. Wrong ones would shift every loop count."""

    level = state_dicts.LEVEL
    score, life, step, run = map(_counter, ("score", "life", "step", "run"))
    mouse, cat, cat_direction, crzbc, crzbc_direction = map(
        _entry, ("mouse", "cat", "cat_direction", "crzbc", "crzbc_direction")
    )
    sc, movbc, wall, step_limit = map(_entry, ("sc", "movbc", "wall", "step_limit"))
    junc, deadend = (property(_entry(name).fget) for name in ("junc", "deadend"))

    def __init__(self, level: int = 3, *, rules: Rules | dict[str, Any] | str, seed: int | None = None) -> None:
        if level != self.level:
            raise UserError(f"only level 3 is built in, not {level}: give another maze in the rules")
        if isinstance(rules, str) and rules not in RULE_SETS:
            raise UserError(f"unknown rule set '{rules}': choose from {', '.join(RULE_SETS)}")
        self.game = MouseGame(
            RULE_SETS[rules] if isinstance(rules, str) else Rules(**rules) if isinstance(rules, dict) else rules
        )
        self._packed, self._generator = Packed.of(self.game), np.random.default_rng(seed)
        self._simulations = self._generator.spawn(1)[0]  # so that looking ahead changes no game
        self.reset()

    def reset(self) -> None:
        self._words = self._packed.reset(self._generator)
        self.catched = False  # the original's flag: a catch in the move that ended the game

    def execute_program(self, program: Sequence[int]) -> dict[str, Any]:
        """Plays a run. `score` and `steps` are its gains, and `success` is a win without a catch in its last move."""
        score, step, life = self._field("score"), self._field("step"), self._field("life")
        self._words = self._packed.step(self._words, check_program(program))
        if self._field("life") < life:
            self.catched = self.win_sign or self.life == 0 or self.step >= self.step_limit
        return {
            "score": float(self.score - score),
            "success": self.win_sign and not self.catched,
            "steps": self.step - step,
            "final_score": float(self.score),
        }

    def simulate_program(self, program: Sequence[int]) -> float:
        """The score after a run with wanderers' routes of its own, and no program bonus. The game stays as it is."""
        tokens = check_program(program)
        after = self._packed.step(self._packed.with_seed(self._words, self._simulations), tokens)
        has_bonus = self.game.rules.program_bonus and not self._field("terminated")
        return float(self._packed.field(after, "score") - (int(_bonus(tokens, self.game)) if has_bonus else 0))

    def simulate_program_and_apply(self, program: Sequence[int]) -> float:
        """Plays a program without spending a run, and returns the score."""
        run, was_over = self.run, self._field("terminated")
        score = self.execute_program(program)["final_score"]
        is_over = was_over or self.win_sign or self.life == 0 or self.step >= self.step_limit
        changes: dict[str, Any] = {"run": run, "terminated": is_over}
        self._words = self._packed.with_state(self._words, self.state._replace(**changes))
        return score

    def _field(self, name: str) -> Any:
        return self._packed.field(self._words, name)

    @property
    def state(self) -> MouseState:
        return self._packed.state(self._words)

    @property
    def win_sign(self) -> bool:
        return self._field("won")

    @property
    def lose_sign(self) -> bool:
        return self._field("terminated") and not self.win_sign

    def get_state_dict(self) -> dict[str, Any]:
        """The original's keys, as JSON data. It holds no key, so it tells nothing of draws to come."""
        return state_dicts.to_dict(self.game, self.state, self.observe()) | {"catched": self.catched}

    def restore_state(self, state_dict: Mapping[str, Any]) -> None:
        """Takes a dict from `get_state_dict`, or from the original's."""
        self._words = self._packed.with_state(self._words, state_dicts.from_dict(self.game, state_dict, self.state))
        self.catched = bool(state_dict.get("catched"))

    def observe(self) -> np.ndarray:
        return self._packed.observe(self._words)


def get_state_vector(simulator: LightweightGameSimulator) -> "torch.Tensor":
    """The 828 numbers as a torch tensor. `simulator.observe()` gives them without torch."""
    import torch

    return torch.from_numpy(simulator.observe())
