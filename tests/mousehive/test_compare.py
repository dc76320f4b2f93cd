import json

import pytest
from PIL import Image

import mousehive
from mousehive_core.errors import UserError
from policy_jax import rollout

GAME = mousehive.make_game("battle")
NAMES = "random", "tactician", "battle"


@pytest.mark.quick
def test_each_policy_plays_the_games_of_its_rollout(command, tmp_path):
    policies = {name: mousehive.load_policy(name) for name in NAMES} | {
        "battle": mousehive.load_policy("battle", top_k=1)
    }
    report = mousehive.compare(GAME, policies, games=512, seed=3)
    alone = {name: rollout(GAME, policy, 512, 3) for name, policy in policies.items()}
    assert [(row["policy"], row["win_rate"]) for row in report.rows] == [(name, alone[name].win_rate) for name in NAMES]

    pairs = [(row["policy"], row["baseline"]) for row in report.differences]
    assert pairs == [("tactician", "random"), ("battle", "random"), ("battle", "tactician")]
    gap, better, worse = report.differences[0], alone["tactician"], alone["random"]
    assert gap["wins_that_differ"] == (better.won != worse.won).sum()
    assert 0 < gap["win_rate_interval"][0] < gap["win_rate"] == pytest.approx(better.win_rate - worse.win_rate)
    assert gap["mean_score"] == pytest.approx(better.mean_score - worse.mean_score)
    assert f"{gap['win_rate']:+.2%}" in next(line for line in str(report).splitlines() if "tactician - random" in line)

    plot = tmp_path / "plot.png"
    printed = command("compare", "--policy", *NAMES, "--top-k", 1, "--batch", 512, "--seed", 3, "--plot", plot)
    assert printed["differences"] == json.loads(json.dumps(report.differences))
    assert [row["win_rate"] for row in printed["rows"]] == [alone[name].win_rate for name in NAMES]
    with Image.open(plot) as picture:
        assert picture.format == "PNG"


def test_a_policy_ties_with_itself_but_that_is_not_certain():
    gap = mousehive.compare("battle", {"a": "random", "b": "random"}, games=512).difference("a", "b")
    assert gap["win_rate"] == gap["mean_score"] == gap["scores_that_differ"] == 0
    assert gap["win_rate_interval"][1] > 0.005 and gap["mean_score_interval"][1] > 0.005


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--policy planner", "two or more"),
        ("--policy planner planner", "twice"),
        ("--policy battle hive", "different games"),
        ("--policy mouse mouse-original", "different rules"),
        ("--policy random battle --game hive", "plays the battle game"),
        ("--policy random planner --plot plot.gif", "plot.gif"),
    ],
)
def test_a_comparison_that_would_not_be_fair_is_refused(mistake, arguments, cause):
    assert cause in mistake("compare", *arguments.split())


def test_python_refuses_a_policy_of_other_rules_before_it_plays_any():
    def never(*_):
        raise AssertionError("it played")

    other = mousehive.load_policy("random", mousehive.make_game("hive", hp=7))
    with pytest.raises(UserError, match="b was made under other rules"):
        mousehive.compare("hive", {"a": never, "b": other})
