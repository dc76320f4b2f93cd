"""The duel's row in the table of games."""

from battle_jax import state
from battle_jax.game import BattleGame
from battle_jax.policies import random_player, tactician
from battle_jax.render import BattleView
from battle_jax.rules import Rules
from battle_jax.samples import read_shards
from mousehive_core.battle_log import SUFFIXES
from policy_jax.entry import Entry, Importer
from policy_jax.game import SearchConfig


def _about(game: BattleGame) -> list[str]:
    scripted = f"Red plays a careful action {game.rules.opponent_skill:.0%} of the time, and otherwise a random one."
    return [
        f"Blue must knock red out, or have more health left after {game.max_turns} turns.",
        f"Attack deals about {state.ATTACK_DAMAGE} damage, and gains {state.ATTACK_ENERGY} energy.",
        f"Defend gains {state.DEFEND_ENERGY} energy and cures a burn. It halves an attack, and quarters a special.",
        f"Special costs {state.SPECIAL_COST} energy, and deals about {state.SPECIAL_DAMAGE}. "
        f"It burns and weakens a fighter who is not guarded, for {state.AFFLICTION_TURNS} turns.",
        f"Red is played by {game.opponent_name}." if game.describe_opponents() else scripted,
    ]


ENTRY = Entry(
    game=BattleGame,
    rule_sets={"standard": Rules()},
    policies={"tactician": tactician, "random": random_player},
    view=BattleView,
    about=_about,
    checkpoints={"standard": "battle"},
    lookahead=SearchConfig(futures=8, simulations=3, prior_weight=0.02),
    default_policy="battle",
    importers=(Importer("a battle log in .jsonl or .csv", SUFFIXES, Rules(), read_shards),),
    has_difficulty=True,
)
