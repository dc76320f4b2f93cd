"""What a game supplies to be drawn, and the frames of one game."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Int, Key, UInt8

from mousehive_core.errors import UserError
from policy_jax.evaluation.probing import figures
from policy_jax.evaluation.rollouts import replay
from policy_jax.game import Game, State
from policy_jax.grid.text import cell_text
from policy_jax.policy import Policy
from policy_jax.render.scene import Path, Place, Scene
from policy_jax.render.terminal import scene_text


class Change(NamedTuple):
    """A state with one thing altered, to see how much that thing matters to a policy.

    Attributes:
        text: what was done, such as "remove the cheese".
        cell: where in the scene, if anywhere.
        target: the id of the piece or bar that was changed, if any.
    """

    text: str
    state: State
    cell: Place | None = None
    target: str | None = None


class Button(NamedTuple):
    """How a token is offered to a person.

    Attributes:
        objection: a sentence that says why it cannot be pressed now, or why it would do nothing.
    """

    label: str
    objection: str = ""


class View:
    """How one game looks. A subclass writes `scene`, and any of the rest that it wants. States hold NumPy values.

    Attributes:
        fps: frames a second.
        token_names: what each token of an action is called.
        player: the look of the pieces that the player moves, and what to call that player.
    """

    fps = 2.0
    token_names: Mapping[int, str] = {}
    player: tuple[str, str] | None = None

    def __init__(self, game: Any) -> None:
        self.game = game

    def scene(self, state: State) -> Scene:
        raise UserError(f"{type(self).__name__} needs a method scene, which describes a state")

    def action_text(self, action: Int[np.ndarray, " tokens"]) -> str:
        tokens, end = action.tolist(), self.game.grammar.end_token
        tokens = tokens[: tokens.index(end) + 1] if end in tokens else tokens
        return " ".join(self.token_names.get(token, str(token)) for token in tokens)

    def between(self, state: State, action: Int[np.ndarray, " tokens"], key: Key[Array, ""]) -> list[State]:
        """The states that an animation shows on the way through one turn."""
        return []

    def paths(self, state: State, action: Int[np.ndarray, " tokens"]) -> tuple[Path, ...]:
        """Where an action leads."""
        return ()

    def events(self, state: State, action: Int[np.ndarray, " tokens"], key: Key[Array, ""], after: State) -> list[str]:
        """Sentences that say what happened in a turn, as far as the player can tell."""
        return []

    def button(self, state: State, draft: Sequence[int], token: int) -> Button:
        """For a person who has pressed the tokens of `draft` in this turn."""
        return Button(self.token_names.get(token, str(token)).capitalize())

    def place_name(self, cell: Place) -> str | None:
        """What to call a cell of the scene; None where cells are only a backdrop."""
        return cell_text(*cell)

    def changes(self, state: State) -> Iterable[Change]:
        """The changes whose effects make a saliency map."""
        return ()

    def input_name(self, start: int) -> str | None:
        """What the part of a flat observation that begins at this index holds."""
        return None


def numbered(names: Iterable[str]) -> Mapping[int, str]:
    return dict(enumerate(names))


def counted(count: int, thing: str, things: str = "") -> str:
    """Such as "1 cat" or "3 cats"."""
    return f"{count} {thing if count == 1 else things or thing + 's'}"


def check_view(view: View) -> None:
    if not isinstance(view, View):
        raise UserError(f"{type(view).__name__} must subclass policy_jax.render.viewing.View, and have a method scene")


class Frame(NamedTuple):
    """A state, with the action that led to it. The last frame of a turn has its events."""

    state: State
    action: str = ""
    note: str = ""
    paths: tuple[Path, ...] = ()
    events: Sequence[str] = ()

    @property
    def caption(self) -> str:
        return f"{self.action}  {self.note}".strip()

    def scene(self, view: View) -> Scene:
        check_view(view)
        scene = view.scene(self.state)
        return scene._replace(paths=scene.paths + self.paths)


def ending_text(game: Game, state: State) -> str:
    return game.endings[game.outcome(state).ending].upper() if state.terminated else ""


def film(game: Game, view: View, policy: Policy, seed: int, index: int) -> Iterator[list[Frame]]:
    """The opening position, and then each turn's frames."""
    check_view(view)
    for turn, (before, action, key, after) in enumerate(replay(game, policy, seed, index)):
        if turn == 0:
            yield [Frame(before)]
        note = "  ".join(f"{name} {value:g}" for name, value in figures(policy, before).items())
        text, paths = view.action_text(action), view.paths(before, action)
        on_the_way = [Frame(state, text, note, paths) for state in view.between(before, action, key)]
        yield [*on_the_way, Frame(after, text, note, paths, view.events(before, action, key, after))]


def frame_text(view: View, frame: Frame) -> str:
    return "\n".join(filter(None, (frame.caption, " ".join(frame.events), scene_text(frame.scene(view)))))


def frame_pixels(view: View, frame: Frame) -> UInt8[np.ndarray, "height width 3"]:
    from policy_jax.render.picture import paint

    return np.array(paint(frame.scene(view), [frame.caption]))


class ObservationView(View):
    """For a game that has no view of its own."""

    shown = 16

    def scene(self, state: State) -> Scene:
        numbers = np.ravel(self.game.observe(state))
        text = " ".join(f"{number:.3g}" for number in numbers[: self.shown]) + " ..." * (len(numbers) > self.shown)
        return Scene({}, status=(("observation", text),), banner=ending_text(self.game, state))
