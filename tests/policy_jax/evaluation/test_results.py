"""The reports and files of results, from made-up games."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from policy_jax import Comparison, Results

pytestmark = pytest.mark.quick


def results(kind, kinds, won=None):
    kind = np.array(kind)
    won = np.ones(len(kind), bool) if won is None else won
    scores = (won - np.arange(len(kind)) % 4 / 4).astype(np.float32)
    facts = "mouse", "mine", "state", 0, 1.0, 1.0, "a CPU"
    return Results(won, scores, kind * 0 + 1, 1 - won, ("won", "lost"), *facts, kind=kind, kinds=tuple(kinds))


def comparison(**policies):
    return Comparison({"name": "mouse", "rules": {}}, 0, next(iter(policies.values())).games, policies)


def test_a_maze_of_few_games_has_no_score_interval(tmp_path):
    played = results([0] * 40 + [1] * 2, ["often", "seldom", "never"])
    often, seldom = played.by_kind().values()
    assert often["mean_score_interval"][0] < often["mean_score"] == 0.625 < often["mean_score_interval"][1]
    assert seldom["mean_score_interval"] is None and played.summary()["unplayed_kinds"] == 1
    assert str(played).endswith("0.88       unknown") and "1 went unplayed" in str(played)

    few = results([0, 0], ["seldom"])
    assert "mean score  0.88  (95% interval unknown)" in str(few)
    comparison(first=few, second=few).plot(tmp_path / "plot.png")


def test_ten_thousand_mazes_give_a_summary_and_the_worst_few():
    kind = np.append(np.arange(6000), [77] * 9)
    good = results(kind, [f"maze-{number}" for number in range(10_000)])
    bad = results(kind, good.kinds, won=(kind != 77) & (kind != 5))
    for report in str(bad), str(comparison(good=good, bad=bad)):
        listed = [line.split()[0] for line in report.splitlines() if "maze-" in line]
        assert listed[:2] == ["maze-77", "maze-5"] and len(listed) == 10
        assert "6,000 of 10,000" in report and "4,000 went unplayed" in report
    assert len(bad.summary()["by_kind"]) == 6000


def test_no_name_is_a_formula_in_a_csv_file(tmp_path):
    names = ["=1+1", "-wide", "+2 cats", "@home", "a, plain name"]
    played = results(range(5), names, won=np.zeros(5, bool))
    played.save(tmp_path / "games.csv"), played.save(tmp_path / "games.json")
    rows = list(csv.DictReader((tmp_path / "games.csv").read_text().splitlines()))
    assert [row["kind"] for row in rows] == ["'=1+1", "'-wide", "'+2 cats", "'@home", "a, plain name"]
    assert [float(row["score"]) for row in rows] == [0, -0.25, -0.5, -0.75, 0]
    assert json.loads((tmp_path / "games.json").read_text())["results"]["kind"] == names


def test_a_policy_of_any_file_name_is_printed_and_plotted(tmp_path):
    name = "runs/caf\udce9\n$^$"
    played = replace(results([0, 0], ["yard"]), policy=name, opponent=name, transfer=("other mazes",))
    report = comparison(**{name: played, "other": played})
    for text in str(played), str(report):
        assert text.encode().count(rb"runs/caf\xe9\x0a$^$") >= 2
    report.plot(tmp_path / "plot.svg")
