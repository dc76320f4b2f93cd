"""How the duel looks."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Array, Int, Key

from battle_jax.game import BattleGame
from battle_jax.rules import FULL, ROUNDS, Fighter
from battle_jax.state import BattleState
from mousehive_core.battle import ACTIONS
from policy_jax.render.viewing import INK, choice_text, ending_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _effects(fighter: Fighter) -> str:
    return ", ".join(["guarded"] * bool(fighter.guarded) + ["burning", "weakened"] * bool(fighter.afflicted))


class BattleView:
    fps = 1.5

    def __init__(self, game: BattleGame) -> None:
        self.game = game

    def action_text(self, action: Int[np.ndarray, "1"]) -> str:
        return "AI: " + choice_text(ACTIONS, action)

    def between(self, state: BattleState, action: Int[np.ndarray, "1"], key: Key[Array, ""]) -> list[BattleState]:
        return []

    def status(self, state: BattleState) -> str:
        played = self.game.outcome(state).turns
        reply = f"opponent: {ACTIONS[state.reply]}" if played and state.player.health else ""
        return f"round {played}/{ROUNDS}  {reply}  {ending_text(self.game, state)}".strip()

    def text(self, state: BattleState) -> str:
        return "\n".join(
            f"{name:8} {'#' * (int(f.health) // 5):20} health {f.health:3}  energy {f.energy:3}  {_effects(f)}".rstrip()
            for name, f in (("AI", state.ai), ("opponent", state.player))
        )

    def draw(self, axes: "Axes", state: BattleState) -> None:
        for top, name, fighter in (7, "AI", state.ai), (3, "Opponent", state.player):
            axes.text(0, top + 0.7, f"{name}   {_effects(fighter)}", color=INK, size=12)
            for row, label, colour in (top, "health", "#2a9d5c"), (top - 1, "energy", "#1d6fe0"):
                axes.barh(row, [FULL, getattr(fighter, label)], color=["#2b303d", colour])
                axes.text(2, row, f"{label} {getattr(fighter, label)}", color="white", va="center")
        axes.set(xlim=(-2, FULL + 2), ylim=(0, 9))
