"""The duel with both sides open. Each reads a state in which it is the AI, so any policy can play either."""

from dataclasses import dataclass, field
from typing import ClassVar

from jaxtyping import Array, Int, Key

from battle_jax.game import BattleGame, ai_moves, draw, player_moves
from battle_jax.policies.baselines import scripted, tactician
from battle_jax.rules import Rules
from battle_jax.state import BattleState
from policy_jax.checks import one_token
from policy_jax.game import Game, Outcome
from policy_jax.policy import Policy
from policy_jax.two_player import FIRST, Side, TwoPlayerGame


class _SecondFighter(BattleGame):
    def outcome(self, state: BattleState) -> Outcome:
        """A knockout comes before this fighter's move in the round."""
        outcome = super().outcome(state)
        return outcome._replace(turns=outcome.turns - (state.ai.health == 0))


@dataclass(frozen=True)
class TwoPlayerBattle(TwoPlayerGame):
    """The duel with both sides open: `ai`, which moves first, and `player`."""

    rules: Rules = field(default_factory=Rules)

    players: ClassVar[tuple[str, str]] = ("ai", "player")

    def side(self, side: int) -> Side:
        return BattleGame(self.rules) if side == FIRST else _SecondFighter(self.rules)

    def one_player(self, side: int) -> Game:
        return BattleGame(self.rules) if side == FIRST else super().one_player(side)

    def default_player(self, side: int) -> Policy:
        game = self.one_player(side)
        return tactician(game) if side == FIRST else scripted(game)

    def start(self, key: Key[Array, ""]) -> BattleState:
        return BattleGame(self.rules).init(key)

    def draw(self, key: Key[Array, ""]) -> tuple[Int[Array, "2"], Key[Array, ""]]:
        return draw(key)

    def move(self, position: BattleState, side: int, action: Int[Array, "1"], dice: Int[Array, "2"]) -> BattleState:
        moves = ai_moves if side == FIRST else player_moves
        return moves(position, one_token(action), dice[side])

    def seen_by(self, position: BattleState, side: int) -> BattleState:
        if side == FIRST:
            return position
        won = position.terminated & (position.player.health > position.ai.health)
        return position._replace(ai=position.player, player=position.ai, won=won)
