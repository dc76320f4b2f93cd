"""The accelerator's path, run on the CPU. `make gpu-check` holds it to its budgets."""

import re
from dataclasses import dataclass
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mousehive
from examples.dice import DiceGame
from mousehive.loading.models import open_model
from mousehive.table import stock_game
from mousehive_core.errors import UserError
from mousehive_core.sampling import Sampling
from policy_jax import devices, rollout
from policy_jax.evaluation.rollouts import sample_turns
from policy_jax.loops import loop_while, scan_first, short_scan
from tests.conftest import finish, process


def on_both_paths(work):
    on_cpu = work()
    with devices.accelerator_path():
        return on_cpu, work()


def lowered(function, platform, *arguments):
    return jax.export.export(jax.jit(function), platforms=(platform,))(*arguments).mlir_module()


def states_and_keys(game, count=8):
    keys = jax.random.split(jax.random.key(0), count)
    return jax.eval_shape(jax.vmap(game.init), keys), keys


def test_a_users_own_jit_gets_the_path_of_the_device_that_it_is_compiled_for():
    game = mousehive.make_game("mouse")
    states, keys = states_and_keys(game)
    step, programs = jax.vmap(game.step), np.zeros((8, 12), np.int32)
    assert "inlineable" in lowered(step, "cpu", states, programs, keys)
    assert "inlineable" not in lowered(step, "cuda", states, programs, keys)


def test_only_a_long_job_on_an_accelerator_unrolls_even_a_function_that_is_traced_already():
    total = jax.jit(lambda numbers: short_scan(lambda total, number: (total + number, None), 0, numbers)[0])

    def is_rolled(turns):
        with devices.compiling_for(devices.local_mesh(1), turns):
            assert total(np.arange(4)) == 6
            return "stablehlo.while" in total.lower(np.arange(4)).as_text()

    assert on_both_paths(lambda: (is_rolled(8192 * 20), is_rolled(10**9))) == ((True, True), (True, False))


def test_compiling_is_said_once_for_each_program_and_only_where_it_is_asked_for(capsys):
    @jax.jit
    def double(numbers):
        devices.say_compiling("the doubling")
        return 2 * numbers

    with devices.showing_compiles():
        double(np.ones(1)), double(np.ones(1))
    double(np.ones(2))
    assert capsys.readouterr() == ("", "Compiling the doubling...\n")


CACHED_PROGRAMS = """
import jax
from policy_jax import devices

devices.cache_compiles()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
print(jax.jit(jax.numpy.negative)(3), jax.jit(jax.numpy.square)(3))
"""


def test_a_torn_entry_of_the_compile_cache_is_named_once_and_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    finish(process("-c", CACHED_PROGRAMS))
    (torn,), (other,) = tmp_path.glob("jit_negative-*"), tmp_path.glob("jit_square-*")
    torn.write_bytes(torn.read_bytes()[:100])
    written = other.stat().st_mtime_ns

    output, errors = process("-c", CACHED_PROGRAMS).communicate()
    assert output == "-3 9\n" and errors.count("compilation cache") == 1
    assert torn.stat().st_size > 100 and other.stat().st_mtime_ns == written


def test_a_job_traces_only_the_path_of_its_devices():
    with devices.compiling_for(devices.local_mesh(1), turns=1):
        assert jax.jit(lambda: devices.by_platform(cpu=lambda: 0, accelerator=pytest.fail))() == 0


def test_the_path_can_be_forced_even_for_a_function_that_is_compiled_already():
    which = jax.jit(lambda: devices.by_platform(cpu=lambda: 0, accelerator=lambda: 1))
    assert on_both_paths(lambda: (which(), devices.tuning(devices.job_mesh()))) == (
        (0, devices.CPU),
        (1, devices.ACCELERATOR),
    )


@pytest.mark.parametrize(
    ("name", "rules", "player"),
    [("mouse", "original", "random"), ("hive", "random", "minimax"), ("battle", "standard", "tactician")],
)
def test_whole_games_have_the_same_states_and_actions(name, rules, player):
    game = mousehive.make_game(name, rules)
    chex.assert_trees_all_equal(*on_both_paths(lambda: sample_turns(game, mousehive.load_policy(player), 256)))


def test_a_long_jobs_unrolled_step_gives_the_same_states():
    game = mousehive.make_game("mouse")
    states, programs = sample_turns(game, mousehive.load_policy("random"), 64)
    step = partial(jax.jit(jax.vmap(game.step)), states, programs, states_and_keys(game, 64)[1])
    expected = step()
    with devices.accelerator_path(), devices.compiling_for(devices.local_mesh(1), turns=10**9):
        chex.assert_trees_all_equal(step(), expected)


def test_the_planner_picks_the_same_programs():
    game = mousehive.make_game("mouse")
    states, keys = sample_turns(game, mousehive.load_policy("random"), 64)[0], states_and_keys(game, 64)[1]
    policy = mousehive.load_policy("blind-planner", game)
    np.testing.assert_array_equal(*on_both_paths(lambda: jax.jit(policy.act)(policy.params, states, keys)))


@pytest.mark.parametrize("games", [50, 2000], ids=["a lane each", "refilled lanes"])
def test_rollouts_give_the_same_results(games):
    game = mousehive.make_game("battle")
    random = mousehive.load_policy("random", game)
    policy = type(random)(random.act, cpu_envs=1)
    results = on_both_paths(lambda: rollout(game, policy, games))
    np.testing.assert_array_equal(*([one.won, one.score, one.turns, one.ending] for one in results))


def test_a_game_that_outlasts_its_max_turns_is_an_error_and_not_a_loss():
    @dataclass(frozen=True)
    class Overlong(DiceGame):
        max_turns = 2

    with devices.accelerator_path(), pytest.raises(UserError, match="past its max_turns of 2"):
        rollout(Overlong(), lambda params, states, keys: jnp.ones(len(keys), jnp.int32), 8)


@pytest.mark.parametrize("name", ["mouse", "hive"])
def test_networks_decode_the_same_actions_with_the_same_chances(name):
    model = open_model(name)
    game = stock_game(model.spec.game)
    observations = jax.jit(jax.vmap(game.observe))(sample_turns(game, mousehive.load_policy("random"), 64)[0])
    sample, keys = jax.jit(model.decoder().sample, static_argnums=3), states_and_keys(game, 64)[1]
    expected, found = jax.device_get(on_both_paths(lambda: sample(model.variables, observations, keys, Sampling(1, 0))))
    np.testing.assert_array_equal(expected.tokens, found.tokens)
    is_live = np.asarray(jax.jit(model.decoder().is_live)(expected.tokens))
    chex.assert_trees_all_close(*([part[is_live] for part in one[1:]] for one in (expected, found)), atol=1e-4)


@pytest.mark.parametrize("name", ["mouse", "hive", "battle"])
def test_by_default_every_product_of_a_network_is_true_float32(name):
    game = mousehive.make_game(name)

    def products(**settings):
        policy = mousehive.load_policy("transformer", game, **settings)
        module = lowered(policy.act, "cuda", policy.params, *states_and_keys(game))
        return re.findall(r"stablehlo\.(?:dot_general|convolution).*", module)

    plain = products()
    assert plain and all("HIGHEST" in line and "bf16" not in line for line in plain)
    assert any("bf16" in line for line in products(precision="bfloat16"))


def test_precision_is_refused_where_it_would_do_nothing(command, mistake):
    rough = command("rollout", "--policy", "battle", "--precision", "bfloat16", "--batch", 256)
    assert rough["win_rate"] > 0.98
    assert "no setting 'precision'" in mistake("rollout", "--policy", "planner", "--precision", "bfloat16")
    with pytest.raises(UserError, match="float32 or bfloat16, not 'float16'"):
        mousehive.load_policy("battle", mousehive.make_game("battle"), precision="float16")


@pytest.mark.parametrize("most", [20, 1000, None])
def test_a_loop_ends_in_the_same_place_however_it_is_bounded(most):
    def count():
        return jax.jit(lambda: loop_while(lambda n: n < 13, lambda n: jnp.minimum(n + 1, 13), jnp.int32(0), most))()

    assert on_both_paths(count) == (13, 13)


def test_a_batch_of_loops_stops_together_with_each_ones_own_result():
    def count_to(limit):
        def next_round(carry):
            return jnp.minimum(carry[0] + 1, limit), carry[1] + 1

        return loop_while(lambda carry: carry[0] < limit, next_round, (jnp.int32(0), jnp.int32(0)), None)

    counts, rounds = jax.jit(jax.vmap(count_to))(jnp.array([0, 8, 3]))
    assert counts.tolist() == [0, 8, 3] and rounds.tolist() == [8, 8, 8]


def test_a_scan_counts_only_its_first_inputs():
    scan = jax.jit(lambda count: scan_first(count, lambda total, x: (total + x, total), jnp.int32(0), jnp.arange(1, 9)))
    for total, outputs in on_both_paths(lambda: scan(3)):
        assert (total, outputs[:3].tolist()) == (6, [0, 1, 3])
