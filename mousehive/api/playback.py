"""`mousehive.play`."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mousehive.loading.policies import load_policy
from mousehive.table import entry_of, make_game
from mousehive_core.files import local_path
from policy_jax import Game, Policy, devices
from policy_jax.policy import Act, as_policy
from policy_jax.render.terminal import LINE_WIDTH
from policy_jax.render.viewing import Frame, View, film, frame_text


def about_text(game: Game) -> str:
    """Its aim and rules, if its entry gives them."""
    return "\n".join(textwrap.fill(line, LINE_WIDTH, subsequent_indent="  ") for line in entry_of(game).about(game))


@dataclass(frozen=True, eq=False)
class Playback:
    """One game, turn by turn. Printing it draws every turn as text.

    Attributes:
        states: the opening state, and the state after each turn.
        actions: each turn's action, in words.
    """

    game: Game = field(repr=False)
    policy: str
    seed: int
    index: int
    view: View = field(repr=False)
    frames_by_turn: list[list[Frame]] = field(repr=False)

    @property
    def states(self) -> list[Any]:
        return [frames[-1].state for frames in self.frames_by_turn]

    @property
    def actions(self) -> list[str]:
        return [frames[-1].action for frames in self.frames_by_turn[1:]]

    def summary(self) -> dict[str, Any]:
        """How the game went, as JSON data."""
        outcome = self.game.outcome(self.states[-1])
        return {
            "game": self.game.name,
            "policy": self.policy,
            "seed": self.seed,
            "index": self.index,
            "won": bool(outcome.won),
            "score": outcome.score.item(),
            "turns": int(outcome.turns),
            "ending": self.game.endings[outcome.ending],
            "actions": self.actions,
        }

    def result_text(self) -> str:
        return "Game {index} of seed {seed}: {ending} after {turns} turns, score {score}".format(**self.summary())

    def __str__(self) -> str:
        turns = (frame_text(self.view, frames[-1]) for frames in self.frames_by_turn)
        return "\n\n".join(filter(None, [about_text(self.game), *turns, self.result_text()]))

    def save(self, path: str | Path, fps: float | None = None, overwrite: bool = False) -> None:
        """Saves it as a GIF."""
        from policy_jax.render.animation import save_gif

        save_gif(self.view, self._frames(), local_path(path), fps or self.view.fps, overwrite)

    def show(self, fps: float | None = None) -> None:
        """Animates it in a matplotlib window."""
        from policy_jax.render.animation import show_window

        show_window(self.view, self._frames(), fps or self.view.fps)

    def _frames(self) -> list[Frame]:
        return [frame for frames in self.frames_by_turn for frame in frames]


def play(
    game: Game | str,
    policy: Policy | Act | str | Path,
    *,
    seed: int = 0,
    index: int = 0,
    view: View | None = None,
    on_turn: Callable[[str], None] | None = None,
) -> Playback:
    """Plays game number `index` of a seed's rollout, and keeps every turn.

    Args:
        game: a game, or its name.
        policy: a policy, a function, or what `load_policy` takes.
        view: how to draw the game, if not as its entry says.
        on_turn: is given each turn's drawing as text, as soon as that turn is played.
    """
    devices.use_all_cores()
    if isinstance(game, str):
        game = make_game(game)
    player = load_policy(policy, game) if isinstance(policy, str | Path) else as_policy(game, policy)
    view = view or entry_of(game).view(game)
    turns = []
    for frames in film(game, view, player, seed, index):
        turns.append(frames)
        if on_turn:
            on_turn(frame_text(view, frames[-1]))
    return Playback(game, player.name, seed, index, view, turns)
