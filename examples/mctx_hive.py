"""Tree search on the hive with mctx, and no network: pip install mctx, then python examples/mctx_hive.py

The game's `step` is mctx's model, `legal_actions` its mask, and a rule of thumb its value function.
"""

import jax
import jax.numpy as jnp
import mctx
from jaxtyping import Array, Float, Int, Key

from hive_jax import HiveGame, HiveState
from policy_jax import Policy, rollout

GAMES, SIMULATIONS, DISCOUNT = 128, 32, 0.98
ILLEGAL = -1e9
game = HiveGame()


def value(state: HiveState) -> Float[Array, ""]:
    """Near the goal and unhurt is good. A finished game has nothing more to give."""
    measures = game.progress(state)
    guess = 0.4 * measures["hp"] / game.rules.hp - 0.03 * measures["to_go"] - 0.04 * measures["monster_health"]
    return jnp.where(state.terminated, 0, guess)


def prior_logits(states: HiveState) -> Float[Array, "games 6"]:
    return jnp.where(jax.vmap(game.legal_actions)(states), 0.0, ILLEGAL)


def simulate(
    _: None, key: Key[Array, ""], actions: Int[Array, " games"], states: HiveState
) -> tuple[mctx.RecurrentFnOutput, HiveState]:
    states = jax.vmap(game.step)(states, actions[:, None], jax.random.split(key, len(actions)))
    output = mctx.RecurrentFnOutput(
        reward=states.reward,
        discount=jnp.where(states.terminated, 0, DISCOUNT),
        prior_logits=prior_logits(states),
        value=jax.vmap(value)(states),
    )
    return output, states


def search(_: None, states: HiveState, keys: Key[Array, " games"]) -> Int[Array, " games"]:
    logits = prior_logits(states)
    root = mctx.RootFnOutput(prior_logits=logits, value=jax.vmap(value)(states), embedding=states)
    # mctx takes one key for a whole batch, so unlike our own players its games depend on the batch's size.
    result = mctx.gumbel_muzero_policy(
        None, keys[0], root, simulate, SIMULATIONS, invalid_actions=logits == ILLEGAL, gumbel_scale=0
    )
    return result.action


def main() -> float:
    win_rate = rollout(game, Policy(search, name="mctx", sees="state"), GAMES).win_rate
    print(f"{SIMULATIONS} simulations a move win {win_rate:.1%} of {GAMES} games")
    assert win_rate > 0.45, "minimax, which cannot see into the fog, wins 47%, and random play almost never"
    return win_rate


if __name__ == "__main__":
    main()
