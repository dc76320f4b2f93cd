"""A game of the user's own, through its battle schema."""

import asyncio
import json
import random
import sys
import unicodedata
from collections import Counter
from contextlib import closing
from dataclasses import replace

import jax
import numpy as np
import pytest

from examples import auction
from mousehive.api.watching import Watcher
from mousehive.options import TrainOptions
from mousehive_core.ai_config import AiConfig, Hardware
from mousehive_core.battle import DUEL, schema_of
from mousehive_core.battle_log import append_to_log, read_log
from mousehive_core.config import read_config
from mousehive_core.difficulty import DifficultySettings
from mousehive_core.errors import UserError, one_line
from mousehive_pi import cli
from mousehive_pi.options import SHIPPED_MODEL
from mousehive_pi.runtime import Model
from mousehive_pi.server import protocol
from mousehive_pi.server.records import Records
from mousehive_pi.server.reloader import ModelReloader
from policy_jax.nn.checkpoints import load_model
from tests.conftest import ROOT
from tests.serving import ask, client, serving, wait_for_version

CONFIG = ROOT / "examples/auction.yaml"
AUCTION = AiConfig(**read_config(CONFIG)).battle_schema
STATE = {"prize": 4, "lots_left": 5, "ai": {"coins": 9}, "player": {"coins": 2}}
SIEGE = """
Battle-Schema:
  Features:
    wallHeight: [-10, 30]
    copy: {Min: 0, Max: 1}
    ai: {traps: {min: 0, max: 4, count: true}}
  Actions:
    Dig in: 6
    charge: [0, 3]
    parley: 0
"""


def schema_from(folder, text):
    (folder / "schema.yaml").write_text(text)
    return AiConfig(**read_config(folder / "schema.yaml")).battle_schema


@pytest.fixture
def session(tmp_path):
    """Makes a function that sends one connection's requests, with no socket between."""

    def start(reloader, level=0.95):
        records = Records(tmp_path / "players", tmp_path / "log.jsonl", DifficultySettings(initial_level=level))
        shared = protocol.Shared(reloader, records, random.Random(0))
        connection = protocol.Session(shared)
        return lambda **request: loop.run_until_complete(connection.answer(shared.parse(json.dumps(request))))

    with closing(asyncio.new_event_loop()) as loop:
        yield start


@pytest.fixture(scope="module")
def casual(tmp_path_factory):
    """A watcher that has just written the auction's casual model."""
    folder = tmp_path_factory.mktemp("auction")
    return Watcher(TrainOptions(**read_config(CONFIG), watch=folder / "battles.jsonl", out=folder / "watch"))


def test_the_documented_default_schema_is_the_duels(tmp_path):
    text = (ROOT / "docs/battle.md").read_text().split("```yaml\n# The default")[1].split("```")[0]
    assert schema_from(tmp_path, "#" + text) == DUEL


def test_entries_may_be_written_as_a_list(tmp_path):
    as_lists = "features:\n  - name: [0, 1]\n  - ai: {hp: [0, 9]}\n  actions:\n  - name\n  - hit: 2\n"
    as_mappings = "features: {name: [0, 1], ai.hp: [0, 9]}\n  actions: {name: 1, hit: 2}"
    first, second = (schema_from(tmp_path, f"battle_schema:\n  {text}") for text in (as_lists, as_mappings))
    assert first == second and first.columns == ("name", "ai_hp")


def test_names_keep_their_spelling_and_casual_moves_follow_the_odds(session, tmp_path):
    schema = schema_from(tmp_path, SIEGE)
    send, state = (
        session(ModelReloader(None, Hardware(), 0, schema)),
        {"wallHeight": 20, "copy": 1, "ai": {"traps": [7]}},
    )
    counts = Counter(send(type="action", state=state)["action"] for _ in range(900))
    assert counts.keys() == {"Dig in", "charge"} and counts["charge"] == pytest.approx(300, abs=45)
    assert send(type="action", state=state, legal=["PARLEY"])["action"] == "parley"
    assert send(type="status")["behaviour"] == {"Dig in": 6, "charge": 3, "parley": 0, "target_selection": 0.9}
    with pytest.raises(UserError, match="no feature player_traps"):
        send(type="move", state=state, action="charge")
    send(type="outcome", winner="ai")
    *_, row = read_log(tmp_path / "log.jsonl", schema=schema)
    assert (schema.scaled(row.seen_by_actor()), row.legal_actions) == ([0.5, 1, -0.5], ["parley"])


@pytest.mark.parametrize("name", ["공격", "हमला", "โจมตี", "de\u0301fense", "عقب\u200cنشینی"])
def test_names_in_any_script_are_served_logged_and_read_back(session, tmp_path, name):
    schema = schema_from(tmp_path, f"battle_schema: {{features: {{{name}.{name}: [0, 9]}}, actions: [{name}, PASS]}}")
    send, composed = session(ModelReloader(None, Hardware(), 0, schema)), unicodedata.normalize("NFC", name)
    assert send(type="action", state={name: {name: 3}}, legal=[composed])["action"] == name
    send(type="outcome", winner="ai")
    (tmp_path / "log.csv").write_text(f"{name}.{composed},action\n3,{composed}\n")
    for log in "log.jsonl", "log.csv":
        (row,) = read_log(tmp_path / log, schema=schema)
        assert (row.seen_by_actor(), row.action) == ((3,), name)


@pytest.mark.parametrize(
    ("features", "actions", "cause"),
    [
        ("{hp: [5, 5]}", "[a, b]", "feature hp: its min 5 must be below"),
        ("{hp: 100}", "[a, b]", "feature hp needs a range"),
        ("{hp: [0, lots]}", "[a, b]", "feature hp: max"),
        ("{hp: [0, inf]}", "[a, b]", "feature hp: max"),
        ("{hp: {min: 0, max: 9, step: 1}}", "[a, b]", "feature hp: unknown key 'step'"),
        ("[hp, mana]", "[a, b]", "features: give each feature's name and range"),
        ("[hp: [0, 1], hp: [0, 2]]", "[a, b]", "share the log's column hp"),
        ("[null]", "[a, b]", "features: give each feature's name and range"),
        ("{Outcome: [0, 1]}", "[a, b]", "feature Outcome: a battle log has a column"),
        ("{ai.hp: [0, 1], AI_hp: [0, 1]}", "[a, b]", "share the log's column ai_hp"),
        ("{ai.hp: [0, 1], ai: [0, 1]}", "[a, b]", "ai is both a feature and a group"),
        ("{a.b.c: [0, 1]}", "[a, b]", "feature a.b.c: a feature may lie one group deep"),
        ("{hp: [0, 1]}", "[a, A]", "action A is given twice"),
        ("{hp: [0, 1]}", "[a]", "2 to 256 actions"),
        ("{hp: [0, 1]}", "{a: -1, b: 1}", "action a: odds"),
        ("{hp: [0, 1]}", "{a: [0, 1], b: 0}", "odds must be above 0"),
        ("{hp: [0, 1]}", "[a, =b]", "action =b: a name is"),
        ("{hp: [0, 1]}", "[a, \u0301b]", "a name is"),
        ("{hp: [0, 1]}", "[\u00e9, e\u0301]", "is given twice"),
        ("{\u00e9: [0, 1], e\u0301: [0, 1]}", "[a, b]", "share the log's column"),
    ],
)
def test_a_bad_schema_is_refused_by_its_field(mistake, tmp_path, features, actions, cause):
    (tmp_path / "bad.yaml").write_text(f"battle_schema:\n  features: {features}\n  actions: {actions}\n")
    assert cause in mistake("latency", "--config", tmp_path / "bad.yaml", main=cli.main)


def test_actions_named_by_numbers_are_not_taken_for_indices(session, tmp_path):
    nim = schema_from(tmp_path, "battle_schema: {features: {heap: [0, 21]}, actions: [1, 2, 3]}")
    assert (
        session(ModelReloader(None, Hardware(), 0, nim))(type="action", state={"heap": 1}, legal=[1])["action"] == "1"
    )


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"state": STATE | {"prize": 7}}, "state.prize: Input should be less than or equal to 6"),
        ({"state": STATE | {"ai": {}}}, "state.ai.coins is required"),
        ({"state": STATE | {"round": 1}}, "unknown key 'action.state.round'"),
        ({"state": STATE, "legal": ["PASS", "ATTACK"]}, "legal.1: Input should be 'PASS'"),
    ],
)
def test_a_message_that_does_not_fit_is_refused_by_its_field(session, request_, cause):
    with pytest.raises(ValueError) as refusal:
        session(ModelReloader(None, Hardware(), 0, AUCTION))(type="action", **request_)
    assert cause in one_line(refusal.value)


def test_the_networks_top_choice_is_its_best_legal_one(session, casual, monkeypatch):
    reloader = ModelReloader(casual.folder / "battle.tflite", Hardware(), 0)
    monkeypatch.setattr(reloader.model, "first_logits", lambda _: [0.0, 1.0, 0.0, 0.0, 50.0])
    send = session(reloader, level=0.575)
    replies = [send(type="action", state=STATE, legal=["PASS", "BID_1"]) for _ in range(50)]
    # Half of the moves are casual, and three in four of the others are the top choice.
    assert {reply["action"]: reply["probability"] for reply in replies} == pytest.approx(
        {"PASS": 0.1 / 0.575, "BID_1": 0.475 / 0.575}
    )
    assert reloader.status()["cache"] == {"entries": 1, "hits": 49, "misses": 1}


def test_a_cached_state_is_allowed_the_memory_that_it_takes(casual, monkeypatch):
    reloader = ModelReloader(casual.folder / "battle.tflite", Hardware(), 0)
    monkeypatch.setattr(reloader.model, "first_logits", lambda _: [0.0, 1.0, 2.0, 3.0, 4.0])
    values = 1.5, 2.5, 3.5, 4.5
    entry = probabilities, _ = reloader.probabilities(values)
    own_records = 200  # the LRU's key, link and slot
    assert (
        sum(map(sys.getsizeof, (entry, values, *values, probabilities, *probabilities))) + own_records
        < reloader.entry_bytes
    )


def test_a_model_of_another_schema_is_refused_by_its_field(casual, mistake, caplog, tmp_path):
    served = tmp_path / "served.tflite"
    served.write_bytes((casual.folder / "battle.tflite").read_bytes())
    reloader = ModelReloader(served, Hardware(), 0)
    assert reloader.schema == AUCTION
    served.write_bytes(SHIPPED_MODEL.read_bytes())
    assert reloader.replacement() is None and "it has no feature prize" in caplog.text
    assert "no feature prize" in mistake("serve", served, "--config", CONFIG, "--state", tmp_path, main=cli.main)
    assert "no feature prize" in mistake(
        "train", "--config", CONFIG, "--start", "battle", "--watch", tmp_path / "a.jsonl", "--out", tmp_path / "out"
    )
    first, second, *others = AUCTION.features
    for changed, cause in (
        (replace(AUCTION, features=(second, first, *others)), "feature lots_left in the place of prize"),
        (replace(AUCTION, features=(replace(first, max=7), second, *others)), "feature prize differs: max is 7.0"),
        (replace(AUCTION, actions=AUCTION.actions[:-1]), "no action BID_4"),
    ):
        assert cause in changed.unlike(AUCTION)


def test_a_log_of_another_schema_is_refused_by_its_column(mistake, tmp_path):
    log, header = tmp_path / "log.csv", "Prize;Lots left;AI coins;Player coins;Action;Legal\n"
    for row, cause in (
        ("9;1;1;1;PASS;", "column prize"),
        ("1;1;1;1;ATTACK;", "column action"),
        ("1;1;1;1;4;0|1", "legal"),
    ):
        log.write_text(header + row)
        assert cause in mistake("train", "--config", CONFIG, "--data", log, "--out", tmp_path / "out")
    duels = ROOT / "examples/battles.csv"
    assert "prize" in mistake("train", "--config", CONFIG, "--watch", duels, "--out", tmp_path / "out")
    append_to_log(tmp_path / "battles.jsonl", [next(read_log(duels)).model_dump()])
    assert "prize is required" in mistake("serve", "--config", CONFIG, "--state", tmp_path, main=cli.main)
    assert not (tmp_path / "out").exists()


def test_what_needs_a_simulator_is_refused(casual, mistake, tmp_path):
    (log := tmp_path / "log.jsonl").touch()
    train = "train", "--config", CONFIG, "--out", tmp_path / "out"
    for arguments in (
        ("train", "--start", casual.folder / "model-0", "--supervised.teacher", "random", "--out", tmp_path / "out"),
        (*train, "--data", log, "--reinforcement.steps", 1),
        (*train, "--data", log, "--evaluation-games", 10),
        ("rollout", "--policy", casual.folder / "battle.tflite"),
    ):
        assert "only your own program can play" in mistake(*arguments)
    assert "judged on its log" in mistake(*train, "--watch", log, "--judge", "duel")


def test_a_log_of_examples_trains_a_model_that_carries_its_schema(command, tmp_path):
    """The rows are the scripted player's, so the model must learn them with the sides exchanged."""
    cases = [(prize, own, other) for prize in range(1, 7) for own in range(10) for other in range(10)]
    rows = [f"player,{prize},3,{other},{own},{auction.scripted_bid(prize, own)}" for prize, own, other in cases]
    (tmp_path / "log.csv").write_text("\n".join(["actor,prize,lots_left,ai_coins,player_coins,action", *rows]))
    flags = "--training.epochs", 100, "--training.learning-rate", 0.02, "--out", tmp_path / "run"
    command("train", "--config", CONFIG, "--data", tmp_path / "log.csv", *flags)
    assert command("train", "--config", tmp_path / "run/settings.json", "--out", tmp_path / "run", "--resume")
    model = load_model(tmp_path / "run")
    observations = np.float32([AUCTION.scaled((prize, 3, own, other)) for prize, own, other in cases])
    bids = np.asarray(jax.jit(model.first_logits)(model.variables, observations)).argmax(1)
    assert np.mean(bids == [auction.scripted_bid(prize, own) for prize, own, _ in cases]) > 0.95
    assert schema_of(model.spec) == AUCTION


def test_playing_and_retraining_take_a_casual_model_to_80_percent_wins(tmp_path):
    """Both services follow the watcher's file. One adapts and fills the log; the other plays at full strength."""
    log, served = tmp_path / "practice/battles.jsonl", tmp_path / "watch/battle.tflite"
    watcher = Watcher(TrainOptions(**read_config(CONFIG), watch=log, out=served.parent))
    assert schema_of(Model.load(served).spec) == AUCTION
    with (
        serving(log.parent, served) as practice,
        serving(tmp_path / "exam", served, "--difficulty.min-level", 0.95) as exam,
    ):
        auction.play(exam.address, 400, seed=100)
        for cycle in range(2):
            auction.play(practice.address, 1000, seed=cycle)
            watcher.poll(log)
            for server in practice, exam:
                with client(server) as socket:
                    wait_for_version(socket, 1 + sum(cycle["accepted"] for cycle in watcher.state.cycles))
                    assert ask(socket, type="status")["faults"] == 0
        auction.play(exam.address, 400, seed=101)
    outcomes = {row.battle: row.outcome for row in read_log(tmp_path / "exam/battles.jsonl", schema=AUCTION)}
    before, after = (np.array(list(outcomes.values())) == "win").reshape(2, -1).mean(1)
    assert before == pytest.approx(0.29, abs=0.07)  # even bids win 29%, by dynamic programming
    assert after >= 0.8
