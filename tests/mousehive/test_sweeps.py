"""Sweeps, reading runs back, and their learning curves."""

import csv
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import chex
import numpy as np
import pytest
import scipy.stats

import mousehive
from mousehive.cli import main
from mousehive_core.errors import UserError
from policy_jax import Algorithm
from policy_jax.nn.checkpoints import load_model
from tests.conftest import ROOT, shared_file

RATE, DISCOUNT = "reinforcement.learning_rate", "reinforcement.discount"
STAGE = {"steps": 4, "lanes": 8, "turns": 4, "batch": 16, "evaluate_every": 2, "checkpoint_every": 2}
CONFIG = {"game": "battle", "model": {"type": "mlp"}, "reinforcement": STAGE, "evaluation_games": 0}
SWEEP = {RATE: [0.001, 0.03]}


@dataclass(frozen=True)
class Reporting(Algorithm):
    """It learns nothing, so it compiles at once."""

    scale: float = 1.0

    def update(self, learner, state, key):
        return state, {"loss": self.scale * learner.settings.discount}


def train(config=CONFIG, **changes):
    """The runs, the messages, and the rows that the callback got."""
    messages, rows = [], []
    return (
        mousehive.train(config, callbacks=mousehive.Callbacks(messages.append, rows.append), **changes),
        messages,
        rows,
    )


def weights(runs):
    return [run.last_model.variables["params"] for run in runs]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    return train(sweep=SWEEP, seeds=[5, 2], out=tmp_path_factory.mktemp("sweep"))


@pytest.fixture
def folder(swept, tmp_path):
    return shutil.copytree(swept[0][0].out.parent.parent, tmp_path / "sweep")


def test_every_combination_trains_with_every_seed_at_once_and_as_it_would_alone(swept):
    runs, messages, rows = swept
    assert [(run.combination[RATE], run.seed) for run in runs] == [(0.001, 5), (0.001, 2), (0.03, 5), (0.03, 2)]
    assert len(messages) == 1 and messages[0].startswith("Training 4 networks")
    assert rows[-1] == {"combination": f"{RATE}=0.03", "seed": 2} | runs[3].history[-1]
    alone = [mousehive.train(CONFIG, seed=2, reinforcement={"learning_rate": rate}) for rate in SWEEP[RATE]]
    chex.assert_trees_all_close(weights(alone), weights(runs[1::2]), atol=1e-5)

    assert runs.by_combination()[f"{RATE}=0.03"].mean("loss") == runs.values("loss")[2:].mean()
    assert [each[RATE] for each in runs.summary()["combinations"]] == SWEEP[RATE]
    with pytest.raises(UserError, match="different settings"):
        runs.mean("loss")


def test_imitation_is_swept_together_too():
    stage = {"teacher": "tactician", "games": 40, "batch": 128, "validation": 0.3}
    config = CONFIG | {"supervised": stage, "reinforcement": None}
    runs, messages, _ = train(config, sweep={"supervised.value_weight": [0.5, 4]})
    alone = mousehive.train(config, supervised={"value_weight": 4})
    assert messages[0].startswith("Training 2 networks")
    chex.assert_trees_all_close(*weights([alone, runs[1]]), atol=1e-5)
    assert runs.values("validation_loss")[1] == pytest.approx(alone.history[-1]["validation_loss"], abs=1e-4)


def test_a_sweep_resumes_as_one_from_its_settings_or_its_flags(swept, folder, command, mistake):
    for checkpoint in folder.glob("*/*/checkpoints/4"):
        shutil.rmtree(checkpoint)
    resume = "train", "--config", folder / "settings.json", "--out", folder, "--resume"
    report = command(*resume)
    chex.assert_trees_all_equal(weights(mousehive.load_run(folder)), weights(swept[0]))
    assert command(*resume, "--sweep", "reinforcement.learning-rate=3e-2")["runs"] == report["runs"][2:]

    assert f"it began with a sweep over {RATE}" in mistake(*resume, "--sweep", f"{DISCOUNT}=0.5,0.9")
    assert "clip is 0.2" in mistake(*resume, "--reinforcement.clip", 0.1)
    assert "other seeds" in mistake(*resume, "--seeds", "0-1")
    assert len(mousehive.load_run(folder)) == 2


@pytest.mark.filterwarnings("ignore:overflow")
def test_only_traced_numbers_share_a_program_and_each_run_gets_its_own(tmp_path):
    sweep = {"model.widths": [[2], [3]], "algorithm.scale": np.array([1.0, 3.0]), DISCOUNT: (0.5, 0.25)}
    runs, messages, _ = train(algorithm=Reporting(), sweep=sweep)
    assert [message[:28] for message in messages] == [f"Training 4 networks of {count} we" for count in (28, 40)]
    assert runs.values("loss").tolist() == [0.5, 0.25, 1.5, 0.75] * 2
    assert [run.model.spec.reward["discount"] for run in runs] == [0.5, 0.25] * 4

    with pytest.raises(UserError, match=r"combination algorithm.scale=1e.39, seed 0 is not finite.*out of the sweep"):
        train(algorithm=Reporting(), model={"widths": [2]}, sweep={"algorithm.scale": [1.0, 2.0, 3.0, 1e39]})


def test_a_value_may_be_added_to_a_finished_sweep_and_a_term_of_the_reward_may_vary(tmp_path):
    settings = {"algorithm": Reporting(), "out": tmp_path}
    first, _, _ = train(sweep={DISCOUNT: [0.5]}, **settings)
    both, _, rows = train(sweep={DISCOUNT: [0.5, 0.25]}, **settings)
    assert both[0].history == first[0].history and {row["combination"] for row in rows} == {f"{DISCOUNT}=0.25"}

    (run,), _, _ = train(sweep={"reinforcement.reward.lead": [0.5]})
    assert run.model.spec.reward == {"won": 1.0, "lead": 0.5, "discount": 0.99}


def test_a_keyword_that_an_algorithm_does_not_read_is_refused():
    for key in "clip", "value_warm_up", "futures":
        with pytest.raises(UserError, match=f"reinforcement.{key} has no effect beside Reporting"):
            train(algorithm=Reporting(), reinforcement={"discount": 0.5, key: 1})
    with pytest.raises(UserError, match="entropy has no effect beside Reporting"):
        train(algorithm=Reporting(), sweep={"reinforcement.entropy": [0.1, 0.2]})


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--sweep seed=0,1", "give --seeds"),
        ("--sweep out=a,b", "cannot vary out"),
        ("--sweep reinforcement.clip", "takes KEY=A,B"),
        ("--sweep reinforcement.clip=", "one or more values"),
        ("--sweep reinforcement.clip=[0.1", "cannot read"),
        ("--sweep reinforcement.clip=0.1,-1", "reinforcement.clip: Input should be greater than 0"),
        ("--sweep reinforcement.clip=0.1,1e-1", "given twice"),
        ("--sweep reinforcement.clip=0.1 --sweep reinforcement.clip=0.2", "no name twice"),
        ("--sweep reinforcement.clop=0.1", "unknown key 'reinforcement.clop'"),
        ("--sweep reinforcement.clip=0.1 --reinforcement.clip 0.3", "no effect beside a sweep"),
        ("--sweep reinforcement.clip=0.1,0.2 --seeds 0-512", "up to 1,024 runs"),
        ("--sweep reinforcement.replay_levels=8,16", "no effect unless"),
        ("--sweep algorithm.rate=0.1", "without an algorithm"),
        ("--sweep reinforcement.reward.luck=1,2 --supervised.games 8", "unknown reward 'luck'"),
    ],
)
def test_a_bad_sweep_gets_one_line_and_leaves_no_folder(flags, cause, mistake, tmp_path):
    assert cause in mistake("train", "--config", "battle", "--out", tmp_path / "run", *flags.split())
    assert not (tmp_path / "run").exists()


def test_a_saved_run_is_what_train_returned(swept, folder):
    runs, loaded = swept[0], mousehive.load_run(folder)
    assert loaded.rows() == runs.rows() and loaded[0].game == runs[0].game
    chex.assert_trees_all_equal(*([run.policy.params for run in each] for each in (loaded, runs)))
    assert mousehive.load_run(loaded[1].out).history == runs[1].history
    (loaded[1].out / "settings.json").write_text('{"swarm": "mine.py:swarm"}')
    with pytest.raises(UserError, match="never imports code"):
        _ = mousehive.load_run(loaded[1].out).policy
    (folder / "empty").mkdir()
    for name, cause in ("empty", "holds no training run"), ("absent", "not a folder"):
        with pytest.raises(UserError, match=cause):
            mousehive.load_run(folder / name)


def test_the_runs_of_released_versions_are_read_and_plotted(tmp_path):
    shutil.unpack_archive(shared_file("released/e2a0677.tar.gz"), tmp_path)
    first = mousehive.load_run(shared_file("released/v1/run"))
    assert [row["step"] for row in first.history] == [21, 25] and first.best is None and first.game.name == "mouse"

    seeds, both, pool = (mousehive.load_run(tmp_path / "e2a0677" / name) for name in ("seeds", "self-play", "pool-run"))
    assert [run.seed for run in seeds] == [0, 1] and (both.side, both.other_side.side) == ("first", "second")
    assert pool.best["step"] == 0
    chex.assert_trees_all_equal(pool.model.variables, load_model(pool.out / "best/0").variables)
    curves = mousehive.plot({"0.1": first, "seeds": seeds, "both": both}, metrics="win_rate")
    assert list({point["curve"]: 0 for point in curves.points}) == ["0.1", "seeds", "both, first", "both, second"]


def test_a_curve_is_the_mean_over_seeds_with_students_interval(swept):
    runs = swept[0]
    curves = mousehive.plot(runs, metrics="loss", x="seconds")
    losses = np.array([[row["loss"] for row in run.history] for run in runs[2:]])
    interval = scipy.stats.t.interval(0.95, 1, losses.mean(0), scipy.stats.sem(losses))
    drawn = [[point[key] for point in curves.points[2:]] for key in ("mean", "low", "high")]
    np.testing.assert_allclose(drawn, [losses.mean(0), *interval])

    (axes,) = curves.figure().axes
    seconds = [row["seconds"] for row in runs[2].history]
    np.testing.assert_allclose(axes.lines[1].get_data(), [seconds, losses.mean(0)])
    assert len(axes.collections) == 2
    for sources, changes, cause in ([runs, runs], {}, "same seed twice"), (runs, {"metrics": "fun"}, "choose from"):
        with pytest.raises(UserError, match=cause):
            mousehive.plot(sources, **changes)


def test_the_command_saves_a_plot_and_rows_in_which_names_stay_text(folder, command, mistake, monkeypatch):
    monkeypatch.chdir(folder.parent)
    shutil.copytree(folder / f"{RATE}=0.03", "=$x^$")
    flags = "plot", "sweep", "=$x^$", "--out", "curves.svg", "--csv", "rows.csv"
    report = command(*flags)
    with open("rows.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["loss"]) for row in rows] == [row["loss"] for row in report["rows"]] and len(rows) == 12
    assert (rows[0]["curve"], rows[0][RATE], rows[-1]["curve"]) == (f"sweep, {RATE}=0.001", "0.001", "'=$x^$")
    assert "=$x^$" in Path("curves.svg").read_text()
    assert "already exists" in mistake(*flags)


def test_the_command_prints_a_line_for_each_curve(swept, folder, capsys):
    main(["plot", str(folder), "--metrics", "loss"])
    name, metric, seeds, mean, *_ = capsys.readouterr().out.splitlines()[2].split()
    assert (name, metric, seeds) == (f"{RATE}=0.03", "loss", "2")
    assert float(mean) == pytest.approx(swept[0].values("loss")[2:].mean(), rel=1e-3)


def test_the_guides_callback_logs_each_run_to_mlflow(swept, tmp_path):
    names, blocks = {}, re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/sweeps.md").read_text(), re.S | re.M)
    exec(next(block for block in blocks if "import mlflow" in block), names)
    client = names["mlflow"].MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    with names["logging_to_mlflow"](client, "duel") as log:
        runs = mousehive.train(CONFIG, sweep=SWEEP, seeds=[5, 2], callbacks=mousehive.Callbacks(on_evaluation=log))

    logged = {
        run.info.run_name: run.info for run in client.search_runs(client.get_experiment_by_name("duel").experiment_id)
    }
    assert len(logged) == 4 and {info.status for info in logged.values()} == {"FINISHED"}
    losses = client.get_metric_history(logged[f"{RATE}=0.03, 2"].run_id, "loss")
    assert [(each.step, each.value) for each in losses] == [(row["samples"], row["loss"]) for row in runs[3].history]
