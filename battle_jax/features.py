"""What training is told beyond the observation. The duel has no board, so its network needs no tables."""

from jaxtyping import Array

from battle_jax.state import BattleState


def progress(state: BattleState) -> dict[str, Array]:
    return {"lead": state.ai.health - state.player.health}
