"""Every flag and key is read as it was meant, and takes effect or is refused."""

import os
import re
from inspect import signature
from pathlib import Path

import pytest

import mousehive
from mouse_jax import LEVEL_3
from mousehive.api.arguments import read_options
from mousehive.api.evolution import NETWORK_SETTINGS
from mousehive.api.self_play import sides
from mousehive.cli import main
from mousehive.loading.policies import game_from
from mousehive.options import COMMANDS, TrainOptions
from mousehive.options.evolution import TARGET_DEFAULTS
from mousehive.options.game import OWN_FLAGS
from mousehive.table import GAMES, targets
from mousehive_core.commands import dispatch
from mousehive_core.config import read_config
from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelConfig
from policy_jax.nn import new_model, save_model
from tests.conftest import ROOT, process

pytestmark = pytest.mark.quick

TEACHER = "train --out new --game battle --supervised.teacher tactician"
DATA, WATCH = "train --out new --data log.csv", "train --out new --watch log.csv"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parsed(line, config=""):
    found = []
    Path("config.yaml").write_text(config)
    dispatch("test", COMMANDS, lambda _, options: found.append(options), [*line.split(), "--config", "config.yaml"])
    return found[0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("rollout --overwrite", "overwrite has no effect"),
        ("play --overwrite", "overwrite has no effect"),
        ("convert battle folder --overwrite", "overwrite has no effect"),
        ("rollout --game battle --difficulty 0.5 --temperature 0.3", "temperature has no effect"),
        ("play --game battle --difficulty 0.5 --top-k 1", "top_k has no effect"),
        ("rollout --policy battle+search --temperature 2", "temperature has no effect"),
        ("rollout --swarm run --swarm-weights 1 1 1", "the same thing"),
        ("rollout --game hive --rules random --map map.txt", "no --map"),
        ("evolve --model.type mlp", "model.type has no effect"),
        ("evolve --target network --model.dropout 0.1", "model.dropout has no effect"),
        ("evolve --target planner --elites 1", "elites has no effect"),
        ("evolve --algorithm random --mutation-rate 0.1", "mutation_rate has no effect"),
        ("evolve --algorithm cma-es --learning-rate 0.1", "learning_rate has no effect"),
        ("evolve --target swam", "unknown target 'swam'"),
        ("evolve --start mouse", "start has no effect"),
        ("evolve --target hero --landscape 3", "landscape has no effect"),
        ("evolve --target hero --policy random", "policy has no effect"),
        ("evolve --hero random", "hero has no effect"),
        ("evolve --target network --depth 0", "depth has no effect"),
        ("evolve --resume", "resume has no effect without --out"),
        ("train --out new --reinforcement.reward won", "NAME=NUMBER"),
        ("train --out new --reinforcement.reward won=1 won=2", "no name twice"),
        ("train --out new --watch log.txt", "needs a battle log"),
        ("evolve --sigma 0.1", "sigma has no effect"),
        ("evolve --target planner --depth 0", "no search depth"),
        (f"{TEACHER} --model.type mlp --model.num-layers 2", "model.num_layers has no effect"),
        (f"{TEACHER} --model.type mlp --remat", "remat has no effect"),
        (f"{TEACHER} --model.conv-channels 8", "model.conv_channels has no effect"),
        (f"{TEACHER} --model.cursor", "model.cursor has no effect"),
        (f"{TEACHER} --training.epochs 3", "training.epochs has no effect"),
        (f"{TEACHER} --data log.csv", "supervised.teacher has no effect"),
        ("train --out new --supervised.teacher planner --supervised.teacher-weights 1 2", "takes 14 weights"),
        ("train --out new --reinforcement.steps 1 --model.dropout 0.1", "model.dropout has no effect"),
        (f"{DATA} --model.hidden-dim 32", "model.hidden_dim has no effect"),
        (f"{DATA} --supervised.games 5", "supervised.games has no effect"),
        (f"{DATA} --supervised.data other.csv", "the same thing"),
        (f"{DATA} --training.epochs 2 --supervised.epochs 3", "the same thing"),
        (f"{DATA} --cycles 1", "cycles has no effect"),
        (f"{DATA} --training.max-memory 9", "training.max_memory has no effect"),
        (f"{WATCH} --data other.csv", "the same thing"),
        (f"{WATCH} --evaluation-games 9", "evaluation_games has no effect"),
        (f"{WATCH} --judge log --supervised.validation 0", "held-out"),
        (f"{WATCH} --seeds 0 1", "seeds has no effect"),
        (f"{TEACHER} --seeds 0-3 --seed 1", "seed has no effect"),
        (f"{TEACHER} --seeds 8", "not their number"),
        (f"{TEACHER} --seeds 0-3 3", "given twice"),
        (f"{TEACHER} --seeds 0-99999999999", "1,024 seeds"),
        (f"{TEACHER} --model.type convolution --model.num-layers 2", "model.num_layers has no effect"),
        ("train --config battle", "out is required"),
        ("compare --game battle --policy tactician random --depth 2", "depth has no effect"),
        ("compare --policy planner random --overwrite", "overwrite has no effect"),
        (f"{WATCH} --lives 2", "no rule 'lives'"),
        (f"{WATCH} --game hive", "not hive"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(mistake, line, cause):
    assert cause in mistake(*line.split())
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("line", "config", "cause"),
    [
        (TEACHER, "model: {hidden_size: 32, hidden_dim: 64}", "the same thing"),
        (TEACHER, "model: {type: mlp, hidden_size: 32}", "model.hidden_size has no effect"),
        ("train --out new", "{data: log.csv, supervised: {teacher: random}}", "supervised.teacher has no effect"),
        ("export battle new.tflite", "{quantize: int8, hardware: {use_fp16: true}}", "use_fp16 has no effect"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(mistake, line, config, cause):
    Path("config.yaml").write_text(config)
    assert cause in mistake(*line.split(), "--config", "config.yaml")


def test_a_flag_overrides_a_config_under_any_of_its_names():
    assert parsed(f"{DATA} --training.epochs 7", "supervised: {epochs: 2}").supervised.epochs == 7
    assert parsed(f"{DATA} --supervised.epochs 7", "training: {epochs: 2, max_memory: 9}").supervised.epochs == 7
    assert parsed(f"{TEACHER} --model.hidden-dim 16", "model: {hidden_size: 32}").model.hidden_dim == 16
    assert parsed(f"{TEACHER} --model.type mlp", "model: {hidden_dim: 32}").model.type == "mlp"
    assert parsed(DATA, "supervised: {teacher: random, games: 9}").supervised.data == Path("log.csv")
    assert parsed("rollout --swarm run", "swarm_weights: [1, 1, 1]").swarm_weights is None
    short, long = (parsed(f"train --out new {flag} log.csv") for flag in ("--data", "--supervised.data"))
    assert (short.supervised, short.model) == (long.supervised, long.model)


@pytest.mark.parametrize(
    ("line", "shown", "hidden"),
    [
        ("train", "seeds lives supervised.teacher", "hp cycles supervised.batch reinforcement.clip model.vocab-size"),
        ("train --config battle", "opponent-skill supervised.batch reinforcement.clip", "lives model.ff-dim remat"),
        ("train --watch log.csv", "cycles training.max-memory", "supervised.teacher evaluation-games seeds"),
        ("evolve", "elites landscape depth hp", "sigma start model.type lives"),
        ("evolve --target network --game battle", "sigma start opponent-skill", "elites bounds landscape hp"),
        ("train --reinforcement.replay 0.5", "reinforcement.replay-levels", "supervised.batch"),
        ("train --reinforcement.replay 0", "reinforcement.reward", "reinforcement.replay-levels"),
        ("train --seeds 0-3 --model.type unknown", "remat", "seed"),
        ("evolve --target maze", "finalists policy lives", "elites coevolve hp"),
        ("compare --policy hive-robust", "hp overwrite", "lives cluster.process"),
        ("rollout --game Hive", "hp depth", "lives difficulty"),
    ],
)
def test_help_shows_the_flags_that_apply(capsys, line, shown, hidden):
    def flags(asking):
        with pytest.raises(SystemExit, match="0"):
            main([*line.split(), asking])
        return set(re.findall(r"^  --([\w.-]+)", capsys.readouterr().out, re.MULTILINE))

    listed = flags("--help")
    assert listed >= set(shown.split()) and not listed & set(hidden.split())
    assert flags("--help-all") >= listed | set(hidden.split())


def test_help_knows_the_games_and_targets_that_it_cannot_import():
    for name in GAMES:
        rules = set(signature(type(mousehive.make_game(name).rules)).parameters)
        rules -= {"swarm_weights"} if name == "swarm" else set()  # there they are the player's
        assert rules == set(OWN_FLAGS[name]) - {"rules", "swarm", "hero", "opponent", "depth", "difficulty"}
    known = {name: (target.game, target.settings.get("algorithm", "ga")) for name, target in targets().items()}
    assert known | {"network": (next(iter(GAMES)), NETWORK_SETTINGS["algorithm"])} == TARGET_DEFAULTS


def test_a_setting_that_is_off_is_accepted_where_it_would_do_nothing():
    config = "{remat: false, resume: false, model: {type: mlp, dropout: 0}, reinforcement: {steps: 1}}"
    assert parsed("train --out new", config).model.type == "mlp"


def test_a_reward_replaces_the_configs_while_its_section_is_merged():
    config = "{game: battle, reinforcement: {steps: 7, reward: {won: 1, turns: -0.1}}}"
    from_flags = parsed("train --out new --reinforcement.reward won=2 lead=-1e-2", config)
    reward = {"won": 2.0, "lead": -0.01}
    from_python = read_options(TrainOptions, "config.yaml", {"reinforcement": {"reward": reward}})
    for options in from_flags, from_python:
        assert (options.reinforcement.reward, options.reinforcement.steps) == (reward, 7)
    with pytest.raises(UserError, match="give the whole mapping"):
        read_options(TrainOptions, "config.yaml", {"reinforcement.reward.won": 2})


def test_the_other_sides_reward_replaces_the_one_that_it_would_inherit():
    stage = {"steps": 7, "reward": {"won": 1, "turns": -0.1}}
    config = {"reinforcement": stage, "self_play": {"other": {"reinforcement": {"reward": {"lead": 1}}}}}
    changes = {"self_play": {"other": {"reinforcement": {"reward": {"won": 2}}}}}
    _, other = sides(read_options(TrainOptions, config, changes), mousehive.make_game("battle"), None)
    assert (other.options.reinforcement.reward, other.options.reinforcement.steps) == ({"won": 2}, 7)


def test_a_schema_replaces_the_configs():
    config = read_config(ROOT / "examples/auction.yaml") | {"data": "log.csv"}
    features = dict(list(config["battle_schema"]["features"].items())[1:])
    changes = {"battle_schema": config["battle_schema"] | {"features": features}}
    replaced = read_options(TrainOptions, config, changes).battle_schema
    assert replaced == TrainOptions(**config | changes).battle_schema != TrainOptions(**config).battle_schema


def test_an_error_names_flags_in_a_command_and_arguments_in_python(mistake):
    def refusal(function, *arguments, **keywords):
        with pytest.raises(UserError) as caught:
            function(*arguments, **keywords)
        return str(caught.value)

    Path("taken--name.csv").touch()
    assert mistake("rollout", "--out", "taken--name.csv").endswith("or pass --overwrite")
    advice = "taken--name.csv already exists: choose another name"
    assert refusal(LEVEL_3.save, "taken--name.csv") == f"{advice}, or pass overwrite=True"
    model = new_model(mousehive.make_game("battle"), ModelConfig(type="mlp"))
    assert refusal(save_model, model, "taken--name.csv") == advice  # it has no such argument

    assert mistake("evolve", "--rivals", 2).endswith("without --coevolve")
    assert refusal(mousehive.evolve, rivals=2).endswith("without coevolve=True")
    assert "give `data`, `watch`" in refusal(mousehive.train, {})
    error = UserError("use --no-model.cursor with --for hailo", in_a_command=", or --swarm")
    assert str(error) == 'use model.cursor=False with for_="hailo"'


@pytest.mark.parametrize(
    ("line", "rules"),
    [
        (
            "--game hive --vision 2 --monsters 5,5 6,6",
            {"vision": 2, "monsters": ((5, 5), (6, 6))},
        ),
        ("--wall-penalty 0 --no-cheese-moves-every-move", {"wall_penalty": 0, "cheese_moves_every_move": False}),
        ("--repeats" + " 2" * 10, {"repeats": (2,) * 10}),
    ],
)
def test_every_rule_has_a_flag(line, rules):
    game = game_from(parsed(f"rollout {line}"))
    assert game == mousehive.make_game(game.name, **rules) != mousehive.make_game(game.name)


def test_negative_numbers_are_values():
    options = parsed("evolve --bounds -1,5 -.5,3 -2,-1 --swarm-weights -1e-1 -2 3")
    assert (options.bounds, options.swarm_weights) == (((-1, 5), (-0.5, 3), (-2, -1)), (-0.1, -2, 3))


@pytest.mark.parametrize(
    "line",
    [
        "rollout --config",
        "rollout --policy",
        "rollout --out",
        "rollout --maze",
        "rollout --map",
        "rollout --swarm",
        "play --gif",
        "evolve --out",
        "generate-data --out",
        "train --config quick --out",
        "train --out new --data",
        "train --out new --supervised.data",
        "train --out new --watch",
        "train --out new --supervised.teacher",
        f"{TEACHER} --start",
        "convert battle",
        "export battle",
    ],
)
def test_a_url_is_refused(mistake, line):
    assert "is a URL" in mistake(*line.split(), "madeup://bucket/run.csv")
    assert os.listdir() == []


def test_a_tilde_is_the_home_folder_in_flags_configs_and_python(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    home.mkdir()
    (home / "maze.txt").write_text((ROOT / "examples/courtyard.txt").read_text())
    (home / "mine.py").write_text("act = lambda _, states, keys: states.terminated[:, None] * 0")
    (home / "config.yaml").write_text("{game: battle, policy: '~/mine.py:act', batch: 4, out: ~/games.csv}")
    command("rollout", "--config=~/config.yaml")
    assert mousehive.make_game("mouse", maze="~/maze.txt") == mousehive.make_game("mouse", maze=home / "maze.txt")
    assert (home / "games.csv").exists() and os.listdir() == ["home"]


@pytest.mark.parametrize("line", ["play --game battle --policy random", "train --help"])
def test_a_closed_pipe_ends_a_command_quietly(line):
    with process("-m", "mousehive", *line.split()) as running:
        running.stdout.close()
        assert (running.stderr.read(), running.wait() in (0, 141)) == ("", True)
