import json
import random
import re

import jax
import numpy as np
import pytest

import mousehive
from battle_jax import BattleGame
from battle_jax.game import Draws
from battle_jax.samples import samples_from_log
from mousehive.api.watching import Watcher
from mousehive.options import ExportOptions, TrainOptions
from mousehive_core.battle import ACTIONS
from mousehive_core.battle_log import append_to_log, read_log, row_type
from mousehive_core.config import read_config
from mousehive_core.difficulty import Behaviour
from mousehive_core.errors import UserError
from mousehive_pi.options import SHIPPED_MODEL, ServeOptions
from policy_jax.evaluation.rollouts import sample_turns
from policy_jax.nn.checkpoints import load_model
from tests.conftest import ROOT, shared_file
from tests.reference.battle import act

LOG = ROOT / "examples" / "battles.csv"
HEADER = "player_health,player_energy,ai_health,ai_energy,round,action"
ROW = json.dumps(dict.fromkeys(HEADER.split(","), 1))


@pytest.mark.quick
def test_lockstep_with_the_plain_duel():
    game, rng, endings = BattleGame(), random.Random(0), set()
    play, opening = jax.jit(game.play), jax.device_get(game.init(jax.random.key(0)))
    for _ in range(150):
        state = opening
        ai, player = ({"health": 100, "energy": 100, "guarded": False, "afflicted": 0} for _ in range(2))
        for number in range(1, 21):
            (action, reply), luck = rng.choices(range(3), k=2), rng.choices(range(-4, 5), k=2)
            state = jax.device_get(play(state, action, Draws(np.array(luck), False, reply)))
            act(ai, player, ACTIONS[action], luck[0])
            if player["health"]:
                act(player, ai, ACTIONS[reply], luck[1])
            assert (state.ai._asdict(), state.player._asdict()) == (ai, player)
            assert state.terminated == (number == 20 or not ai["health"] or not player["health"])
            if state.terminated:
                break
        assert state.reward == np.sign(ai["health"] - player["health"])
        endings.add((number == 20, state.reward.item()))
    assert {(True, 1), (True, -1), (False, 1), (False, -1)} <= endings


def test_each_action_is_best_somewhere():
    _, actions = sample_turns(BattleGame(), mousehive.load_policy("tactician"), 2000)
    assert np.bincount(actions[:, 0]).min() > 100


def test_the_win_rate_rises_with_each_level(command):
    def win_rate(policy, level):
        return command("rollout", "--policy", policy, "--difficulty", level, "--batch", 1024)["win_rate"]

    rates = [win_rate("battle", level) for level in (0.2, 0.4, 0.6, 0.8, 0.95)]
    assert np.diff(rates).min() > 0.03 and np.ptp(rates) >= 0.4
    assert win_rate(SHIPPED_MODEL, 0.6) == pytest.approx(rates[2], abs=0.002)


def test_behaviour_weights_span_their_ranges():
    ranges = {
        "aggression": (0.3, 0.8),
        "defense": (0.5, 0.9),
        "ability_usage": (0.4, 0.95),
        "target_selection": (0.6, 0.9),
    }
    for end, level in enumerate((0.2, 0.95)):
        assert Behaviour(level).weights == pytest.approx({name: ends[end] for name, ends in ranges.items()})
        assert sum(Behaviour(level).chances([0.4, 0.4, 0.2], 0)) == pytest.approx(1)


def test_the_documents_config_loads_as_written_everywhere(tmp_path):
    document = shared_file("sources").glob("001_*.txt").__next__().read_text()
    (tmp_path / "ai_config.yaml").write_text(re.search(r"# ai_config.yaml.*use_fp16: true", document, re.DOTALL)[0])
    config = read_config(tmp_path / "ai_config.yaml")
    training = TrainOptions(**config, data=LOG, out=tmp_path)
    assert (training.model.type, training.model.hidden_dim, training.model.num_layers, training.model.dropout) == (
        "transformer",
        256,
        4,
        0.1,
    )
    assert (training.supervised.batch, training.supervised.learning_rate) == (32, 0.001)
    assert ServeOptions(**config).hardware.max_cache_mb == 256
    assert ExportOptions(**config, source="a", destination="b").hardware.use_fp16


def test_a_log_trains_the_64_32_3_network(command, tmp_path):
    report = command(
        "train", "--data", LOG, "--training.epochs", 100, "--training.learning-rate", 0.01, "--out", tmp_path
    )
    assert report["validation_accuracy"] > 0.75
    params = load_model(tmp_path).variables["params"]
    assert [params[name]["kernel"].shape for name in ("hidden_0", "hidden_1", "policy_head")] == [
        (7, 64),
        (64, 32),
        (32, 3),
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(";100;", ";100,0;"),
        lambda text: text.replace(",", "\t").lower().replace("player_health", "Player Health"),
        lambda text: "My battles, spring\n\n" + text.replace("\n", "\n,,,\n\n").rstrip(",\n"),
        lambda text: '"' + text.replace(",", '", "').replace("\n", '"\n"')[:-1],
        lambda text: text.replace("win\n", 'win,"a note, with\n""two"" lines"\n').replace("outcome", "outcome,note"),
    ],
)
@pytest.mark.quick
def test_a_log_as_users_save_it_gives_the_same_rows(tmp_path, change):
    (tmp_path / "log.csv").write_bytes(change(LOG.read_text()).encode())
    assert list(read_log(tmp_path / "log.csv")) == list(read_log(LOG))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (
            "a.csv",
            "player_health,player_energy,ai_health,ai_energy,round,action\n\n1,2,x,4,5,ATTACK",
            "line 3, column ai_health",
        ),
        (
            "a.csv",
            "player_health,player_energy,ai_health,ai_energy,round,action\n1,2,3,4,5,FLEE",
            "line 2, column action",
        ),
        (
            "a.csv",
            "player_health,player_energy,ai_health,ai_energy,round,action\n1,5,2,3,4,5,0",
            "line 2: there are 7 cells",
        ),
        ("a.csv", "player_health,player_energy,ai_health,round,action", "column ai_energy"),
        ("a.jsonl", '\n{"round": 1,,}\n', "line 2, column 13"),
        ("a.jsonl", '{"format_version": 2}\n', "line 1, column format_version"),
        ("a.csv", f"{HEADER},outcome\n1,2,3,4,5,0,win\n1,2,3,4,5,0", "line 3: there are 6 cells"),
        ("a.csv", f"1,2,3,4,5,0\n{HEADER}\n1,2,3,4,5,0\n", "line 2: the header must come before"),
        ("a.csv", f"{HEADER},probabilty\n1,2,3,4,5,0,0.5\n", "line 1: the column probabilty looks like probability"),
        ("a.csv", f"{HEADER},note\n1,2,3,4,5,0,a\0\0\0b\n", "line 2: the log is damaged"),
        ("a.csv", f'note,{HEADER}\n"a, b,1,2,3,4,5,0\n"c",1,2,3,4,5,0\n', "line 2: a quote is not closed"),
        ("a.csv", "", "a.csv is damaged"),
        ("a.jsonl", "", "a.jsonl has no rows"),
        ("a.jsonl", ROW[:-1] + ', "Round": 2}\n', "line 1: the column round is given twice"),
        ("a.jsonl", f"{ROW}\n{ROW}{ROW}", "line 2, column 98: the log is damaged"),
        ("a.jsonl", f"{ROW}\n{ROW[:-1]},}}", "line 2, column 9.: the log is damaged"),
    ],
)
@pytest.mark.quick
def test_a_bad_row_is_reported_by_line_and_column(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=cause):
        list(read_log(tmp_path / name))


@pytest.mark.parametrize("is_growing", [False, True])
@pytest.mark.parametrize("layout", ["{row},{note}\n", "{note},{row}\n"])
@pytest.mark.parametrize(("rows", "closed_on"), [(21, None), (22, 22), (50, 30), (20_000, None)])
def test_an_open_quote_that_would_swallow_rows_is_reported_where_it_opens(
    tmp_path, rows, closed_on, layout, is_growing
):
    notes = {21: '"nice hit', closed_on: 'twelve"'}
    lines = (layout.format(row="1,2,3,4,5,0", note=notes.get(line, "ok")) for line in range(2, rows + 2))
    (tmp_path / "log.csv").write_text(layout.format(row=HEADER, note="note") + "".join(lines))
    with pytest.raises(UserError, match="line 21: a quote is not closed"):
        list(read_log(tmp_path / "log.csv", is_growing))


def test_only_a_torn_last_row_is_ever_dropped(tmp_path):
    log, row = tmp_path / "log.jsonl", ROW[:-1] + ', "fallback": false, "probability": 1.5e-3, "battle": "\\u00e9"}'
    for length in range(len(row) + 1):
        log.write_text(f"{row}\n{row[:length]}")
        assert len(list(read_log(log))) == 1 + (length == len(row))
        append_to_log(log, [json.loads(row)])
        assert len(list(read_log(log))) == 2 + (length == len(row))
    log.write_text(row + row)
    with pytest.raises(UserError, match="is damaged"):
        append_to_log(log, [])
    assert log.read_text() == row + row


def test_sampled_moves_are_judged_by_outcome_and_fallbacks_left_out():
    state = {"player_health": 10, "player_energy": 20, "ai_health": 30, "ai_energy": 40, "round": 2, "ai_status": ["x"]}
    Row = row_type()
    samples, _ = samples_from_log(
        [
            Row(**state, action="ATTACK", outcome="win", probability=0.5),
            Row(**state, action="DEFEND", outcome="loss", probability=0.25),
            Row(**state, action="ATTACK", outcome="win", fallback=True),
            Row(**state, action="SPECIAL", outcome="loss", actor="player"),
            Row(**state, action="SPECIAL", outcome="win", actor="player"),
        ],
        winners_only=True,
    )
    np.testing.assert_allclose(samples.weight, [1 / 3, -2 / 3, 1], atol=1e-6)
    np.testing.assert_allclose(
        samples.observations[[0, 2]], [[0.1, 0.2, 0.3, 0.4, 0.1, 0, 0.2], [0.3, 0.4, 0.1, 0.2, 0.1, 0.2, 0]]
    )


def test_watching_waits_out_a_half_copied_log_and_can_start_another_kind_of_model(tmp_path):
    log, text = tmp_path / "log.jsonl", "".join(json.dumps(row.model_dump()) + "\n" for row in read_log(LOG))
    model, training = (
        {"type": "transformer", "hidden_size": 16, "num_layers": 1},
        {"episodes_per_update": 10, "epochs": 1},
    )
    watcher = Watcher(TrainOptions(watch=log, out=tmp_path / "out", judge="log", model=model, training=training))
    assert (watcher.model.spec.config.hidden_dim, (tmp_path / "out/battle.tflite").exists()) == (16, True)
    for content, retrains in (text[:3000], False), (text, True), (text[: len(text) // 2], False), (text, False):
        log.write_text(content)
        assert (watcher.poll(log) is not None) == retrains
