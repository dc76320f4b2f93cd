"""The duel's row in the table of games."""

from battle_jax.game import BattleGame
from battle_jax.policies import random_player, tactician
from battle_jax.render import BattleView
from battle_jax.rules import Rules
from battle_jax.samples import read_shards
from mousehive_core.battle_log import SUFFIXES
from policy_jax.entry import Entry, Importer
from policy_jax.game import SearchConfig

ENTRY = Entry(
    game=BattleGame,
    rule_sets={"standard": Rules()},
    policies={"tactician": tactician, "random": random_player},
    view=BattleView,
    checkpoints={"standard": "battle"},
    lookahead=SearchConfig(futures=8, simulations=3, prior_weight=0.02),
    default_policy="battle",
    importers=(Importer("a battle log in .jsonl or .csv", SUFFIXES, Rules(), read_shards),),
    has_difficulty=True,
)
