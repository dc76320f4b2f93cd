"""Three changes to the mouse game: a reward, a rule and a maze generator. docs/variants.md shows how to play them."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Key

import mouse_jax
from mouse_jax import Layout, MouseGame, MouseState

SIZE = 11


@dataclass(frozen=True)
class TollRules(mouse_jax.Rules):
    toll: int = 2


@dataclass(frozen=True)
class Toll(MouseGame):
    """A changed reward: every move costs points."""

    rules: TollRules = field(default_factory=TollRules)

    def step(self, state: MouseState, action: Int[Array, "12"], key: Key[Array, ""]) -> MouseState:
        after = super().step(state, action, key)
        cost = self.rules.toll * (after.step - state.step)
        return after._replace(score=after.score - cost, reward=after.reward - cost)


class Crumbs(MouseGame):
    """A changed rule: when a turn ends, each cat drops a small cheese where it stands."""

    def step(self, state: MouseState, action: Int[Array, "12"], key: Key[Array, ""]) -> MouseState:
        after = super().step(state, action, key)
        cheese = self.cheese_grid(after)
        for cat in after.cats:
            cheese = cheese.at[divmod(cat.cell, self.size)].set(True, mode="drop")
        return self.with_cheese(after, cheese)


def pillars(key: Key[Array, ""]) -> Layout:
    """A new generator: an open hall, in which each of 25 places has a pillar half of the time."""
    has_pillar = jax.random.bernoulli(key, 0.5, (SIZE // 2, SIZE // 2))
    nowhere = jnp.zeros((SIZE, SIZE), bool)
    return Layout(
        floor=~nowhere.at[1::2, 1::2].set(has_pillar),
        mouse=jnp.int32(0),
        cats=jnp.array([SIZE * SIZE - 1]),
        still_cheese=nowhere.at[0, -1].set(True),
        moving_cheese=nowhere.at[-1, :-1].set(True)[None],
    )
