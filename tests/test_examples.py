"""The examples."""

from functools import cache

import pytest

from examples import dice, dqn, grpo, mctx_hive, ppo
from mousehive.table import GAMES


def test_ppo_in_one_file_learns_the_duel(optimised):
    assert ppo.main() > 0.97


def test_dqn_learns_the_duel(optimised):
    assert dqn.main() > 0.95


def test_grpo_learns_to_eat_cheese(optimised):
    random, learned = grpo.main()
    assert random.mean_score < 0 and learned.mean_score > 300  # thirty small cheeses, where standing still gives 0


def test_mctx_plays_the_hive_about_as_well_as_minimax(optimised):
    assert mctx_hive.main() > 0.45


def test_the_example_game_rolls_out_trains_and_exports(command, mistake, tmp_path, monkeypatch):
    @cache
    def chance(total):
        return float(total <= 21) if total >= 18 else sum(chance(total + die) for die in range(1, 7)) / 6

    monkeypatch.setitem(GAMES, "dice", dice.ENTRY)
    assert dice.main() == pytest.approx(chance(0), abs=0.015)
    flags = "--game dice --model.type mlp --supervised.teacher careful --supervised.learning-rate 0.01"
    command("train", *flags.split(), "--out", tmp_path / "run")
    command("export", tmp_path / "run", tmp_path / "dice.tflite")
    assert command("rollout", "--policy", tmp_path / "dice.tflite")["win_rate"] == pytest.approx(chance(0), abs=0.015)
    assert command("play", "--game", "dice")["actions"][0] == str(dice.THROW)
