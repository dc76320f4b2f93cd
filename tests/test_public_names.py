"""What the docs and examples of release 0.1 showed, and the games that its seeds gave."""

import zlib
from pkgutil import resolve_name

import numpy as np
import pytest

import mousehive
import policy_jax

NAMES = {
    "mousehive": "load_policy make_game",
    "mousehive.cli": "main",
    "mousehive.gym": "Env VectorEnv",
    "mousehive.table": "GAMES Entry",
    "mousehive_core.grammar": "Grammar Grammar.single_choice Grammar.check_choice",
    "mousehive_pi.runtime": "Model.load Model.act",
    "policy_jax": "AutoReset EvolutionSettings Game Outcome Policy Purpose Results TimeLimit evolve replay rollout "
    "use_all_cores",
    "policy_jax.batching": "select",
    "policy_jax.game": "Features",
    "policy_torch": "StructureAwareTransformer2B load save",
    "mouse_jax": "END LEVEL_3 LOOP ORIGINAL STANDARD LightweightGameSimulator Maze.load MouseGame.draw MouseGame.play "
    "MouseState PlannerWeights Rules blind_planner check_program get_state_vector planner program_from_text "
    "program_to_text random_player running_max",
    "hive_jax": "ACTIONS DEFAULT_MAP FIXED_MAP RANDOM_MAPS HeroWeights HiveGame.draw HiveGame.legal_actions "
    "HiveGame.play HiveState Map.load Rules minimax random_player search",
    "battle_jax": "BattleGame BattleState Rules random_player tactician",
}
# CRC-32 of the scores, turns and endings of 64 games of seed 3.
HASHES = {
    ("mouse", "standard", "planner"): 78162632,
    ("mouse", "original", "random"): 4006053474,
    ("hive", "random", "minimax"): 2550614541,
    ("hive", "fixed", "random"): 676172382,
    ("battle", "standard", "tactician"): 3232155607,
    ("battle", "standard", "random"): 2736550747,
}


@pytest.mark.parametrize("module", NAMES)
def test_documented_names_are_where_they_were(module):
    for name in NAMES[module].split():
        assert resolve_name(f"{module}:{name}") is not None


@pytest.mark.parametrize(("game", "rules", "policy"), HASHES)
def test_a_seed_gives_the_games_that_it_gave(game, rules, policy):
    results = policy_jax.rollout(mousehive.make_game(game, rules), mousehive.load_policy(policy), games=64, seed=3)
    columns = np.stack([results.score, results.turns, results.ending]).astype("<i4")
    assert zlib.crc32(columns.tobytes()) == HASHES[game, rules, policy]
