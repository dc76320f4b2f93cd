"""Why a policy chose its action, as plain data."""

from pathlib import Path as FilePath
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mousehive_core.errors import UserError
from mousehive_core.files import local_path, write_json
from policy_jax.evaluation.compare import PLOT_SUFFIXES, save_figure
from policy_jax.render.scene import Path, Place, Scene, to_json
from policy_jax.render.terminal import scene_text

FORMAT_VERSION = 1
SHOWN_CHANGES, SHOWN_KEYS, LEAST_SHOWN_EFFECT = 8, 3, 0.001
CHANGES_TITLE = "Changes of state, by the chance that they alter the decision"


class Action(NamedTuple):
    tokens: tuple[int, ...]
    text: str
    chance: float
    paths: tuple[Path, ...]


class AttentionLayer(NamedTuple):
    """How much each head looks at each key while it chooses each token of the likeliest action."""

    name: str
    queries: list[str]
    keys: list[str]
    weights: Float[np.ndarray, "heads queries keys"]


class Effect(NamedTuple):
    """What one change of the state does.

    Attributes:
        cell, target: where the change is in the scene, and the id of the piece or bar that it changes.
        effect: the chance that it alters the decision.
    """

    text: str
    cell: Place | None
    target: str | None
    effect: float
    value_change: float | None

    @property
    def label(self) -> str:
        return self.text if self.cell is None else f"at ({self.cell[0]}, {self.cell[1]}), {self.text}"


def check_explanation_path(path: FilePath) -> None:
    if path.suffix.lower() not in (".json", *PLOT_SUFFIXES):
        raise UserError(f"cannot tell the format of {path}: end its name in .png, .svg, .pdf or .json")


class Explanation(NamedTuple):
    """One decision. Printing it gives a report.

    Attributes:
        scene: the state, if the game has a view.
        actions: the likeliest, first to last.
        value: a network's estimate of the reward to come, in the units that it was trained on.
        figures: the policy's own numbers, such as the nodes that minimax searched.
        changes: by falling effect.
        saliency: for each cell of the scene, the largest effect of a change there; None where nothing was changed.
        notes: why anything is missing.
        turn, played: in a game that was played for this, the turns before the decision, and the action taken.
    """

    game: str
    policy: str
    scene: Scene | None
    actions: list[Action]
    value: float | None
    figures: dict[str, float]
    attention: list[AttentionLayer]
    changes: list[Effect]
    saliency: list[list[float | None]] | None
    notes: list[str]
    turn: int | None = None
    played: str | None = None

    @property
    def title(self) -> str:
        title = f"{self.policy} in the {self.game} game"
        return title if self.turn is None else f"{title}, turn {self.turn}: it played {self.played}"

    @property
    def numbers(self) -> str:
        numbers = self.figures if self.value is None else {"value": self.value} | self.figures
        return "  ".join(f"{name} {number:.4g}" for name, number in numbers.items())

    @property
    def largest_changes(self) -> list[Effect]:
        return [change for change in self.changes[:SHOWN_CHANGES] if change.effect >= LEAST_SHOWN_EFFECT]

    def to_dict(self) -> dict[str, Any]:
        scene = self.scene and self.scene.to_dict()
        return {"format_version": FORMAT_VERSION} | to_json(self._replace(scene=None)) | {"scene": scene}

    def plot(self) -> Any:
        """A matplotlib figure."""
        from policy_jax.render.explanation import explanation_figure

        return explanation_figure(self)

    def save(self, path: str | FilePath, overwrite: bool = False) -> None:
        """As a picture (.png, .svg or .pdf), or as .json."""
        path = local_path(path)
        check_explanation_path(path)
        if path.suffix.lower() == ".json":
            write_json(path, self.to_dict(), overwrite)
        else:
            save_figure(self.plot(), path, overwrite)

    def __str__(self) -> str:
        sections = [
            [self.title],
            [scene_text(self.scene._replace(paths=self.actions[0].paths))] if self.scene else [],
            ["Likeliest actions", *(f"{action.chance:8.1%}  {action.text}" for action in self.actions)],
            [self.numbers],
            self._change_lines(),
            self._attention_lines(),
            self.notes,
        ]
        return "\n\n".join(filter(None, map("\n".join, sections)))

    def _change_lines(self) -> list[str]:
        lines = []
        for change in self.largest_changes:
            value = "" if change.value_change is None else f"  value {change.value_change:+.3f}"
            lines.append(f"{change.effect:8.1%}{value}  {change.label}")
        return [CHANGES_TITLE, *lines] if lines else []

    def _attention_lines(self) -> list[str]:
        lines = []
        for layer in self.attention:
            shares = dict.fromkeys(layer.keys, 0.0)
            for key, share in zip(layer.keys, layer.weights.mean((0, 1)), strict=True):
                shares[key] += share
            largest = sorted(shares, key=shares.__getitem__, reverse=True)[:SHOWN_KEYS]
            lines.append(f"  {layer.name}: " + ", ".join(f"{key} {shares[key]:.0%}" for key in largest))
        return ["Attention, as a mean over heads and tokens", *lines] if lines else []
