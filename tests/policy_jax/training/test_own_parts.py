"""A researcher's own game, network, memory and algorithm, in training and in what it saves."""

import json
import shutil
from dataclasses import dataclass
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import battle_jax
import mousehive
from mousehive_core.errors import UserError
from policy_jax import PPO, Algorithm, rollout
from policy_jax.evaluation.rollouts import sample_turns
from tests.games import CHOICES, COUNTING, RECALLING, Cue, CueRules
from tests.mousehive.test_api import counting_compiles
from tests.policy_jax.test_own_games import Endless, Misere, attack
from tests.policy_jax.training.spying import steps_of

DUEL, LONG_CUE = battle_jax.BattleGame(), Cue(CueRules(turns=4))
STAGE = {"steps": 30, "lanes": 32, "turns": 8, "batch": 64, "learning_rate": 0.01, "reward": {"score": 2.5}}
CONFIG = {"model": {"type": "mlp"}, "reinforcement": STAGE, "evaluation_games": 0}
SHORT = {"steps": 2, "checkpoint_every": 1}
TRANSFORMER = {
    "type": "transformer",
    "hidden_dim": 16,
    "num_layers": 1,
    "num_heads": 2,
    "num_kv_heads": 1,
    "ff_dim": 16,
}


def train(game=None, **changes):
    return mousehive.train(CONFIG, game=game or Cue(), **changes)


def win_rate(run):
    return rollout(run.game, run.policy, 1024, seed=1).win_rate


def test_a_prize_of_a_fraction_teaches_and_no_illegal_action_is_tried():
    assert win_rate(train()) > 0.95
    ((turns, _, _),) = steps_of(Cue(), lanes=32, turns=8, batch=64)
    assert not turns.next_state.invalid.any() and (turns.actions == CHOICES).any()


def test_a_game_with_no_row_trains_saves_starts_another_stage_and_searches(tmp_path):
    data = mousehive.generate_data(Cue(), RECALLING, 256)
    samples = data.read()
    np.testing.assert_array_equal(samples.legal[:, 0, CHOICES], samples.observations[:, CHOICES] == 0)
    imitation = {"batch": 32, "epochs": 10, "learning_rate": 0.01}
    train(data=data, supervised=imitation, reinforcement=None, out=tmp_path / "first")
    second = train(start=tmp_path / "first", reinforcement=SHORT | {"learning_rate": 1e-4})
    assert win_rate(second) > 0.95
    assert rollout(Cue(), mousehive.load_policy(f"{tmp_path}/first+search", Cue()), 64).win_rate > 0.95


def test_an_endless_game_stops_training():
    with pytest.raises(UserError, match="past its max_turns of 1"):
        train(Endless(), reinforcement=SHORT)


@pytest.mark.parametrize("model", [{}, TRANSFORMER], ids=["mlp", "transformer"])
def test_memory_recalls_a_cue_from_the_first_turn(model):
    run = train(LONG_CUE, model=model | {"memory": 64}, reinforcement={"steps": 60, "learning_rate": 0.005})
    assert win_rate(run) > 0.95


def test_without_memory_that_game_is_left_to_chance():
    assert win_rate(train(LONG_CUE, reinforcement={"steps": 60})) == pytest.approx(1 / CHOICES, abs=0.06)


class Remembering(nn.Module):
    def initial_memory(self, batch):
        return {"seen": jnp.zeros((batch, CHOICES + 1))}

    @nn.compact
    def __call__(self, observations, tokens, memory):
        seen = jnp.maximum(memory["seen"], observations)
        outputs = nn.Dense(CHOICES + 2)(seen)[:, None]
        return outputs[..., :-1], outputs[..., -1], {"seen": seen}


def test_a_module_with_memory_learns_with_futures_and_resumes_exactly_within_its_episodes(tmp_path):
    game, stage = Cue(CueRules(turns=3)), {"checkpoint_every": 29, "learning_rate": 0.05, "futures": 2}
    whole = train(game, network=Remembering(), reinforcement=stage, out=tmp_path)
    shutil.rmtree(tmp_path / "checkpoints/30")
    resumed = train(game, network=Remembering(), reinforcement=stage, out=tmp_path)
    chex.assert_trees_all_equal(resumed.model.variables, whole.model.variables)
    assert win_rate(whole) > 0.95


def test_self_play_carries_the_memory_of_both_sides_beside_an_opponent_of_another_kind():
    stage = {"steps": 2, "lanes": 8, "turns": 4, "batch": 16}
    run = train(
        DUEL, model={"memory": 4}, reinforcement=stage, opponents=[COUNTING], self_play={"rounds": 2, "pool": 2}
    )
    assert run.other_side.policy.initial_memory and np.isfinite(run.history[-1]["loss"])


def test_what_cannot_carry_memory_says_so(tmp_path):
    memory = {"memory": 4}
    train(DUEL, model=memory, reinforcement=SHORT, out=tmp_path / "run")
    for refused, reason in (
        (lambda: train(DUEL, model=memory, supervised={"teacher": "tactician"}), "shuffles the turns"),
        (lambda: train(DUEL, model=memory, reinforcement={"search": {}}), "cannot search"),
        (lambda: train(DUEL, model=memory, reinforcement={"lanes": 4, "batch": 4}), "multiple of its 8 turns"),
        (lambda: mousehive.load_policy(f"{tmp_path}/run+search"), "cannot search"),
        (lambda: mousehive.load_policy(tmp_path / "run", difficulty=0.5), "has memory"),
    ):
        with pytest.raises(UserError, match=reason):
            refused()


def test_a_memory_that_reads_the_tokens_is_refused():
    class Peeking(Remembering):
        def __call__(self, observations, tokens, memory):
            logits, values, memory = super().__call__(observations, tokens, memory)
            return logits, values, {"seen": memory["seen"] + tokens}

    with pytest.raises(UserError, match="reads the tokens"):
        train(network=Peeking())


class Plain(nn.Module):
    never: int | None = None

    @nn.compact
    def __call__(self, observations, tokens):
        outputs = nn.Dense(CHOICES + 2)(observations)[:, None]
        logits = outputs[..., :-1]
        return logits if self.never is None else logits.at[..., self.never].set(-jnp.inf), outputs[..., -1]


def test_a_logit_of_minus_infinity_trains():
    run = train(network=Plain(never=0))
    assert win_rate(run) == pytest.approx(2 / 3, abs=0.06)
    assert 0 not in sample_turns(run.game, run.policy, 256)[1]


class Sowing(nn.Module):
    @nn.compact
    def __call__(self, observations, tokens):
        guess = self.param("guess", nn.initializers.zeros, ())
        self.sow("losses", "guessing", jnp.full(len(observations), (guess - 0.5) ** 2))
        return Plain()(observations, tokens)


@pytest.mark.parametrize("stage", ["supervised", "reinforcement"])
def test_a_sown_loss_is_learned_and_logged(stage):
    imitation = {"supervised": {"batch": 32, "epochs": 15, "learning_rate": 0.02}, "reinforcement": None}
    changes = imitation | {"data": mousehive.generate_data(Cue(), RECALLING, 256)} if stage == "supervised" else {}
    run = train(network=Sowing(), **changes)
    assert run.model.variables["params"]["guess"] == pytest.approx(0.5, abs=0.1)
    assert 0 < run.history[-1]["guessing"] < 0.25


class Baseline(NamedTuple):
    mean: jax.Array
    by_env: jax.Array


@dataclass(frozen=True)
class Reinforce(Algorithm):
    rate: float = 0.5

    def init(self, learner, state):
        return Baseline(jnp.float32(0), jnp.zeros(learner.settings.lanes))

    def update(self, learner, state, key):
        def loss(agent, turns, gains):
            return {"loss": -agent.score(turns.state, turns.actions).log_probabilities[:, 0] * gains}

        state, turns = learner.collect(state)
        state, metrics = learner.fit(state, loss, turns, turns.rewards - state.own.mean, key)
        by_env = state.own.by_env + self.rate * (turns.rewards.mean(1) - state.own.by_env)
        return state._replace(own=Baseline(by_env.mean(), by_env)), metrics | {"baseline": by_env.mean()}


def test_an_own_algorithm_gets_seeds_best_weights_logs_and_exact_resuming(tmp_path):
    settings = {"algorithm": Reinforce(), "evaluation_games": 64, "reinforcement": {"checkpoint_every": 20}}
    runs = train(seeds=[0, 1], out=tmp_path, **settings)
    assert min(run.best["win_rate"] for run in runs) > 0.95 and runs.mean("baseline") > 0.5
    assert list(tmp_path.glob("seed-1/tensorboard/events.*")) and runs[0].history[0]["seconds"] > 0
    assert json.loads((tmp_path / "seed-1/settings.json").read_text())["seed"] == 1

    shutil.rmtree(tmp_path / "seed-0/checkpoints/30")
    resumed = train(seeds=[0, 1], out=tmp_path, **settings)
    chex.assert_trees_all_equal(*([run.last_model.variables for run in each] for each in (runs, resumed)))
    chex.assert_trees_all_close(train(seed=1, **settings).last_model.variables, runs[1].last_model.variables, atol=1e-3)
    for other, change in (Reinforce(0.4), "rate is"), (None, "algorithm"):
        with pytest.raises(UserError, match=change):
            train(seeds=[0, 1], out=tmp_path, **settings | {"algorithm": other})


def test_a_broken_algorithm_gets_one_line():
    class Silent(Algorithm):
        def update(self, learner, state, key):
            return state

    for algorithm, cause in (Silent(), "must return its state"), (Reinforce, "an instance of"):
        with pytest.raises(UserError, match=cause):
            train(algorithm=algorithm)


def test_other_numbers_compile_nothing():
    numbers = {
        "learning_rate": 0.02,
        "entropy": 0.1,
        "clip": 0.1,
        "discount": 0.5,
        "trace": 0.5,
        "reward": {"score": 1},
    }
    first = train(evaluation_games=64), train(algorithm=Reinforce(0.5))
    with counting_compiles() as compiles:
        second = train(reinforcement=numbers, evaluation_games=64), train(algorithm=Reinforce(0.1))
    assert not compiles
    assert all(old.history[-1]["loss"] != new.history[-1]["loss"] for old, new in zip(first, second, strict=True))


def edited(base, method, change):
    """A class of the same name and parents as `base`'s other edits, as when a notebook's cell is run again."""
    return type("Edited", (base,), {method: lambda self, *given: change(getattr(base, method)(self, *given))})


def test_a_folder_never_gives_its_run_back_for_other_work(tmp_path):
    def module(scale):
        return edited(Plain, "__call__", lambda outputs: (scale * outputs[0], outputs[1]))()

    def game(scale):
        return edited(Cue, "observe", lambda observation: scale * observation)()

    def algorithm(scale):
        return edited(PPO, "loss", lambda figures: figures | {"loss": scale * figures["loss"]})()

    def attempt(out, **changes):
        return train(out=tmp_path / out, reinforcement=SHORT, **changes)

    for out, make in ("network", module), ("game", game), ("algorithm", algorithm):
        first = attempt(out, **{out: make(1)})
        assert attempt(out, **{out: make(1)}).history == first.history
        with pytest.raises(UserError, match=f"with another {out}"):
            attempt(out, **{out: make(2)})

    attempt("opponent", game=DUEL.against(attack))
    with pytest.raises(UserError, match="with another game or opponent"):
        attempt("opponent", game=DUEL.against(lambda _, states, keys: jnp.ones(len(keys), jnp.int32)))


def test_nor_does_a_dataset(tmp_path):
    mousehive.generate_data(Cue(), attack, 4, out=tmp_path)

    def other(_, states, keys):
        return states.cue

    other.__name__ = attack.__name__
    with pytest.raises(UserError, match="with another game, opponent or policy"):
        mousehive.generate_data(Cue(), other, 4, out=tmp_path)


def test_a_variants_run_is_not_taken_for_the_base_games(tmp_path, command):
    train(Misere(), reinforcement=SHORT, out=tmp_path)
    for refused in lambda: mousehive.load_policy(tmp_path), lambda: mousehive.train(CONFIG, start=tmp_path):
        with pytest.raises(UserError, match=r"made in the game Misere\(BattleGame\)"):
            refused()
    with pytest.raises(UserError, match="class is"):
        train(DUEL, reinforcement=SHORT, out=tmp_path)
    assert not mousehive.load_policy(tmp_path, Misere()).transfer
    assert "was Misere" in command("rollout", "--policy", tmp_path, "--game", "battle", "--batch", 8)["transfer"][0]
