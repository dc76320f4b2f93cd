"""Explains a policy's decisions.

Saliency is measured by changing the state. Gradients would say nothing: a network looks positions up in tables.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Key, PyTree

from mousehive_core.errors import UserError
from policy_jax.batching import take
from policy_jax.checks import check_one_game, one_key
from policy_jax.evaluation.episodes import Turn, turn_keys
from policy_jax.evaluation.explanation import LEAST_SHOWN_EFFECT, Effect, Explanation, LikelyAction
from policy_jax.evaluation.probing import PolicyProbe, Situation, figures
from policy_jax.evaluation.rollouts import replay_turns
from policy_jax.game import Game, State
from policy_jax.policy import Act, Policy, as_policy
from policy_jax.randomness import Purpose, root_key
from policy_jax.render.viewing import Frame, View, check_view

MOST_ACTIONS = 16


def check_top(top: int) -> None:
    if not isinstance(top, Integral) or not 1 <= top <= MOST_ACTIONS:
        raise UserError(f"top must be a whole number from 1 to {MOST_ACTIONS}, not {top}")


def _probe(game: Game, policy: Policy) -> Any:
    player: Any = getattr(policy.act, "func", None)
    if not hasattr(player, "decoder"):
        return PolicyProbe(game, policy)
    from policy_jax.evaluation.network_probing import NetworkProbe  # Flax takes seconds to import

    return NetworkProbe(game, policy, player)


def _saliency(shape: tuple[int, int], effects: list[Effect]) -> list[list[float | None]] | None:
    largest = np.full(shape, None)
    placed = [effect for effect in effects if effect.cell is not None and all(shape)]
    for effect in placed:
        largest[effect.cell] = max(largest[effect.cell] or 0.0, effect.effect)
    return largest.tolist() if placed else None


def _before(turn: Turn) -> Situation:
    return take(jax.device_get(Situation(turn.before.state, turn.before.memory)), 0)


class Explainer:
    """Explains one policy in one game. It compiles once for all states, and for all games of the same shape."""

    def __init__(self, game: Game, policy: Policy | Act, view: View | None = None) -> None:
        self.game, self.policy = game, as_policy(game, policy)
        self.has_view, self.view = view is not None, view or View(game)
        check_view(self.view)
        self._probe = _probe(game, self.policy)

    def _situation(self, state: State, memory: PyTree) -> Situation:
        if self.policy.initial_memory and memory is None:
            raise UserError(f"{self.policy.name} decides by its memory too, which a state lacks: give a turn instead")
        return Situation(jax.device_get(state), memory)

    def values(self, states: Sequence[State]) -> list[float] | None:
        """A network's value of each state; None for another policy."""
        return self._probe.values([self._situation(state, None) for state in states])

    def values_before(self, turns: Sequence[Turn]) -> list[float] | None:
        """Likewise, before each turn of one game, with what the policy remembered then."""
        return self._probe.values([_before(turn) for turn in turns])

    def __call__(
        self,
        state: State,
        key: Key[Array, ""] | None = None,
        top: int = 5,
        saliency: bool = True,
        memory: PyTree = None,
    ) -> Explanation:
        """The decision in a state.

        Args:
            key: for a policy that is not a network, and draws.
            top: how many of the likeliest actions to give.
            saliency: whether to measure the effects of changes, which takes most of the time.
            memory: what a policy with memory remembers before this state.
        """
        check_top(top)
        check_one_game(state)
        state, key = jax.device_get(state), root_key(0, Purpose.EVALUATION) if key is None else one_key(key)
        if state.terminated:
            raise UserError("this game is over, so there is no decision to explain")
        now = self._situation(state, memory)
        view, probe, notes = self.view, self._probe, list(self._probe.notes)
        likeliest = probe.likeliest(now, key, top)
        best = likeliest[0].tokens
        scene = Frame(state).scene(view) if self.has_view else None
        values = probe.values([now])
        attention = probe.attention(now, best, view)
        if values and not attention:
            notes.append(probe.without_attention)
        effects = self._effects(now, key, best) if saliency else []
        if saliency and not effects:
            notes.append(f"There is no saliency map: the {self.game.name} game has no view that gives `changes`.")
        if effects and effects[0].effect < LEAST_SHOWN_EFFECT:
            notes.append(f"None of {len(effects)} changes of state alters the decision.")
        return Explanation(
            game=self.game.name,
            policy=self.policy.name,
            scene=scene,
            actions=[
                LikelyAction(tuple(tokens.tolist()), view.action_text(tokens), chance, view.paths(state, tokens))
                for tokens, chance in likeliest
            ],
            value=values[0] if values else None,
            figures=figures(self.policy, state),
            attention=attention,
            changes=effects,
            saliency=_saliency(scene.shape, effects) if scene else None,
            notes=notes,
        )

    def _effects(self, now: Situation, key: Key[Array, ""], best: np.ndarray) -> list[Effect]:
        changes = list(self.view.changes(now.state))
        if not changes:
            return []
        decisions, values = self._probe.effects(now, key, best, [now._replace(state=each.state) for each in changes])
        value_changes = [None] * len(changes) if values is None else values.tolist()
        effects = (
            Effect(text, cell, target, effect, value_change, cell and self.view.place_name(cell))
            for (text, _, cell, target), effect, value_change in zip(
                changes, decisions.tolist(), value_changes, strict=True
            )
        )
        # Of equal effects, those on pieces and bars come before those on bare cells.
        return sorted(effects, key=lambda effect: (-effect.effect, effect.target is None))

    def of_turn(self, turn: Turn, top: int = 5) -> Explanation:
        """The decision in a turn of a batch of one game."""
        state, memory = _before(turn)
        explanation = self(state, turn_keys(turn.before.key, turn.before.turn)[0][0], top, memory=memory)
        played, actions = self.view.action_text(jax.device_get(turn.actions)[0]), explanation.actions
        if played not in (action.text for action in actions if action.chance == actions[0].chance):
            explanation.notes.insert(0, "It draws its actions by chance, and this time did not draw the likeliest.")
        return explanation._replace(played=played)

    def turn(self, seed: int = 0, index: int = 0, turn: int = 0, top: int = 5) -> Explanation:
        """The decision after `turn` turns of game `index` of a rollout."""
        check_top(top)
        if not isinstance(turn, Integral) or turn < 0:
            raise UserError(f"the turn must be a whole number from 0, not {turn}")
        number = -1
        for number, played in enumerate(replay_turns(self.game, self.policy, seed, index)):
            if number == turn:
                return self.of_turn(played, top)._replace(turn=int(turn))
        turns = f"only turns 0 to {number}" if number >= 0 else "no turns"
        raise UserError(f"there is no turn {turn}: game {index} of seed {seed} has {turns}")
