"""How the hive game looks. Monsters in the fog are drawn faintly: the viewer sees them, the hero does not."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Array, Bool, Int, Key

from hive_jax.maps import CELLS, SIZE, Cell
from hive_jax.state import ACTIONS, STEPS, HiveState
from hive_jax.swarm import is_spotted
from policy_jax.game import Game
from policy_jax.grid import bitboard
from policy_jax.render.viewing import choice_text, ending_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FLOOR, WALL, FOG_LIGHT = (0.80, 0.79, 0.74), (0.33, 0.30, 0.30), 0.42


class HiveView:
    fps = 2.5

    def __init__(self, game: Game) -> None:
        self.game = game

    def action_text(self, action: Int[np.ndarray, "1"]) -> str:
        return choice_text(ACTIONS, action)

    def between(self, state: HiveState, action: Int[np.ndarray, "1"], key: Key[Array, ""]) -> list[HiveState]:
        return []

    def status(self, state: HiveState) -> str:
        fight = state.fight
        seen = "SPOTTED" if is_spotted(self.game.rules, fight) else "unseen"
        news = ending_text(self.game, state) or seen
        gem = "yes" if fight.has_gem else "no"
        return f"turn {state.turn}/{self.game.max_turns}  HP {fight.hp}  ammo {fight.ammo}  gem {gem}  {news}"

    def _floor_and_fog(self, state: HiveState) -> tuple[Bool[np.ndarray, "10 10"], Bool[np.ndarray, "10 10"]]:
        fog = Cell(*np.indices((SIZE, SIZE))).distance(state.fight.hero) > self.game.rules.vision
        return np.reshape(bitboard.unpack(state.board.floor, CELLS), (SIZE, SIZE)), np.asarray(fog)

    def text(self, state: HiveState) -> str:
        floor, fog = self._floor_and_fog(state)
        letters = np.where(floor, np.where(fog, "~", "."), "#")
        letters[state.board.exit] = "E"
        if not state.fight.has_gem:
            letters[state.board.gem] = "G"
        for monster in state.fight.monsters:
            if monster.alive:
                letters[monster.cell] = "m" if fog[monster.cell] else "M"
        letters[state.fight.hero] = "H"
        return "\n".join(" ".join(row) for row in letters)

    def draw(self, axes: "Axes", state: HiveState) -> None:
        floor, fog = self._floor_and_fog(state)
        axes.imshow(
            np.where(floor[..., None], FLOOR, WALL) * np.where(fog, FOG_LIGHT, 1)[..., None], interpolation="nearest"
        )

        def piece(cell: Cell, marker: str, size: int, colour: str, label: str = "", alpha: float = 1) -> None:
            axes.plot(cell.column, cell.row, marker=marker, markersize=size, color=colour, alpha=alpha)
            axes.text(
                float(cell.column),
                float(cell.row),
                label,
                ha="center",
                va="center_baseline",
                color="white",
                size=8,
                weight="bold",
                alpha=alpha,
            )

        piece(state.board.exit, "s", 28, "#2a9d5c", "EXIT")
        if not state.fight.has_gem:
            piece(state.board.gem, "D", 16, "#b565f0")
        for monster in state.fight.monsters:
            if monster.alive:
                piece(monster.cell, "o", 23, "#d62839", str(monster.health), 0.35 if fog[monster.cell] else 1)
        piece(state.fight.hero, "o", 24, "#1d6fe0", "H")


class SwarmView(HiveView):
    """The same board, with the swarm's orders."""

    def action_text(self, action: Int[np.ndarray, " monsters"]) -> str:
        return "swarm: " + " ".join(choice_text(STEPS, token) for token in action[:, None])
