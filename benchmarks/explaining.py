"""How long an explanation takes, and whether its saliency follows the cats."""

import time
from itertools import cycle

import numpy as np

import mousehive
from benchmarks.timing import Figures, seconds
from mouse_jax import LEVEL_3
from mousehive.table import GAMES
from policy_jax import replay
from policy_jax.evaluation.explain import Explainer

SEED, CAT_GAMES, NEAR, FAR = 1, 32, 2, 8


def _explainer(name: str, policy: str) -> Explainer:
    game = mousehive.make_game(name)
    return Explainer(game, mousehive.load_policy(policy, game), GAMES[name].view(game))


def explanations() -> Figures:
    """The median over the turns of one game, with saliency."""
    figures = {}
    for name, policy in ("mouse", "mouse"), ("mouse", "planner"), ("hive", "hive"), ("battle", "battle"):
        explainer = _explainer(name, policy)
        states = cycle([state for state, *_ in replay(explainer.game, explainer.policy, SEED)])
        began = time.perf_counter()
        explainer(next(states))
        figures[f"{policy}, the first call, s"] = time.perf_counter() - began
        figures[f"{policy}, later calls, ms"] = 1000 * seconds(lambda: explainer(next(states)))  # noqa: B023
    return figures


def cat_saliency() -> Figures:
    """In the turns where one cat is near the likeliest program's path and the other far from it."""
    explainer, pairs = _explainer("mouse", "mouse"), []
    for index in range(CAT_GAMES):
        for state, *_ in replay(explainer.game, explainer.policy, SEED, index):
            explanation = explainer(state, top=1)
            path = [row * LEVEL_3.size + column for row, column in explanation.actions[0].paths[0].cells]
            effects = {change.target: change.effect for change in explanation.changes}
            cats = ((LEVEL_3.distances[path, cat.cell].min(), effects[f"cat {i}"]) for i, cat in enumerate(state.cats))
            (nearer, near_effect), (further, far_effect) = sorted(cats)
            if nearer <= NEAR and further >= FAR:
                pairs.append((near_effect, far_effect))
    near, far = np.transpose(pairs)
    return {
        "turns": len(pairs),
        "the near cat matters more, turns": int((near > far).sum()),
        "the near cat's mean effect": near.mean(),
        "the far cat's mean effect": far.mean(),
    }
