import json
import shutil
from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mousehive
from mouse_jax import END, ORIGINAL, MouseGame, program_from_text
from mousehive.loading.models import SHIPPED_FOLDER, open_model, searching
from mousehive.table import stock_game
from mousehive_core.card import DECODER_GRAMMAR
from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelConfig
from mousehive_core.sampling import Sampling, decode
from policy_jax import devices, rollout
from policy_jax.evaluation.rollouts import sample_turns
from policy_jax.nn import Block, new_model
from policy_jax.nn.attention import KeyValues, attend
from policy_jax.nn.checkpoints import load_model
from policy_jax.nn.cursor import WalkTables
from policy_jax.nn.decoding import Decoder, choose, gumbel_noise
from tests.conftest import process

EXTREMES = np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, 0, 1, -1], np.float32)


def batched(method):
    return jax.jit(jax.vmap(method))


def real_turns(game, count=64, policy="random"):
    states, actions = sample_turns(game, mousehive.load_policy(policy), count)
    return states, batched(game.observe)(states), actions


@pytest.mark.parametrize("cursor", [True, False])
def test_cached_decoding_agrees_with_one_full_pass(cursor):
    game = MouseGame()
    model = new_model(game, ModelConfig(hidden_dim=48, num_heads=6, num_kv_heads=2, cursor=cursor))
    observations, decoder = real_turns(game)[1], model.decoder()
    keys = jax.random.split(jax.random.key(0), len(observations))
    decoded = jax.jit(decoder.sample, static_argnums=3)(model.variables, observations, keys, Sampling(1, 0))
    scored = jax.jit(decoder.score)(model.variables, observations, decoded.tokens)
    decoded, scored, is_live = jax.device_get((decoded, scored, jax.jit(decoder.is_live)(decoded.tokens)))
    assert is_live[:, -2].any()
    np.testing.assert_allclose(decoded.log_probabilities[is_live], scored.log_probabilities[is_live], atol=1e-5)
    np.testing.assert_allclose(decoded.values[is_live], scored.values[is_live], atol=1e-5)


@pytest.mark.parametrize("skipped", [0, 4])
def test_attention_matches_jaxs_own_with_six_query_and_two_kv_heads(skipped):
    """With few queries, an accelerator's path has sums in place of matrix products."""
    rng = np.random.default_rng(0)
    queries, keys, values = (rng.standard_normal((3, 7, heads, 8), np.float32) for heads in (6, 2, 2))
    grouped = queries[:, skipped:].swapaxes(1, 2).reshape(3, 2, 3, -1, 8)
    with devices.accelerator_path():
        ours, _ = jax.jit(attend)(grouped, KeyValues(keys.swapaxes(1, 2), values.swapaxes(1, 2)), skipped)
    expected = jax.jit(jax.nn.dot_product_attention, static_argnames="is_causal")(queries, keys, values, is_causal=True)
    np.testing.assert_allclose(np.reshape(ours, (3, 6, -1, 8)).swapaxes(1, 2), expected[:, skipped:], atol=1e-5)


def test_bfloat16_and_rematerialisation_keep_the_gradient():
    model, (_, observations, actions) = new_model(MouseGame(), ModelConfig(num_layers=1)), real_turns(MouseGame())
    params = model.variables["params"]

    def gradient(decoder):
        def loss(params):
            return decoder.score(model.variables | {"params": params}, observations, actions).log_probabilities.sum()

        return np.concatenate([*map(np.ravel, jax.device_get(jax.tree.leaves(jax.jit(jax.grad(loss))(params))))])

    plain, rough = gradient(model.decoder("float32")), gradient(model.decoder("bfloat16", remat=True))
    assert rough.dtype == jnp.float32
    assert 0 < np.linalg.norm(rough - plain) < 0.03 * np.linalg.norm(plain)


def test_in_bfloat16_every_product_of_a_block_is_bfloat16_both_ways():
    block, x = Block(4, 2, 128, dtype=jnp.bfloat16), jnp.ones((2, 5, 64))
    params = jax.eval_shape(lambda: block.init(jax.random.key(0), x, None, 0, 0))
    gradient = jax.jit(jax.grad(lambda params: block.apply(params, x, None, 0, 0)[0].sum()))
    module = jax.export.export(gradient, platforms=("cuda",))(params).mlir_module()
    products = [line for line in module.splitlines() if "dot_general %" in line]
    assert len(products) > 12 and not any("f32" in line for line in products)


class WildNetwork:
    """Stands in for a network whose logits are anything at all."""

    def clone(self, predicts):
        return self

    def apply(self, variables, *inputs, method):
        return getattr(self, method)(variables["logits"], *inputs)

    def prefill(self, logits, observations):
        return self.decode_step(logits, None, None, 0)

    def decode_step(self, logits, cache, token, position):
        return logits[position, :, :12], logits[position, :, 0], None


def wild_logits(rng, count):
    shape = 12, count, 13
    return np.where(
        rng.random(shape) < rng.random((count, 1)), rng.choice(EXTREMES, shape), 5 * rng.normal(size=shape)
    ).astype(np.float32)


def test_a_million_programs_from_wild_logits_are_all_valid(optimised):
    rng, count = np.random.default_rng(0), 25_000
    sample = jax.jit(Decoder(WildNetwork(), DECODER_GRAMMAR, ()).sample, static_argnums=3)
    logits = wild_logits(rng, count)
    for turn, sampling in enumerate([Sampling(), Sampling(0, 1), Sampling(1e6, 0), Sampling(1e-30, 3)] * 10):
        keys = jax.random.split(jax.random.key(turn), count)
        programs = np.asarray(
            sample({"logits": np.roll(logits, (turn, turn // 4), (0, 2))}, np.zeros(count), keys, sampling).tokens
        )
        assert DECODER_GRAMMAR.accepts(programs).all()
        assert (programs[:, -1] == END).all()


def test_the_host_decoder_picks_the_whole_programs_that_the_device_decoder_does():
    rng, grammar, count, sampling = np.random.default_rng(1), DECODER_GRAMMAR, 5000, Sampling(0.3, 3)
    used_logits, keys = wild_logits(rng, count), jax.random.split(jax.random.key(0), count)
    sample = jax.jit(Decoder(WildNetwork(), grammar, ()).sample, static_argnums=3)
    expected = np.asarray(sample({"logits": used_logits}, np.zeros(count), keys, sampling).tokens)

    logits, noise = np.zeros((12, count, 113), np.float32), np.asarray(gumbel_noise(grammar, keys))
    logits[..., grammar.used_tokens] = used_logits[..., :12]
    programs = decode(grammar, sampling, noise, logits[0], np.ones((count, 113), bool), lambda _, at: logits[at])
    np.testing.assert_array_equal(programs, expected)
    assert (programs[:, -2] != END).any()


def test_a_program_that_cannot_be_sampled_scores_minus_infinity():
    game = MouseGame()
    model = new_model(game, ModelConfig(hidden_dim=16, num_layers=1, cursor=False))
    programs = np.stack([program_from_text(f"LOOP {count} UP LEFT END", game.rules) for count in (2, 5)])
    scored = jax.jit(model.decoder().score)(model.variables, np.zeros((2, 828), np.float32), programs)
    never, possible = scored.log_probabilities.sum(1)
    assert never == -np.inf < possible < 0


def test_top_k_comes_after_the_mask_and_temperature_scales_the_rest():
    logits, allowed = jnp.log(jnp.array([100.0, 2, 1, 0.9])), jnp.array([False, True, True, True])
    picks = choose(Sampling(0.5, 2), logits, allowed, jax.random.gumbel(jax.random.key(0), (50_000, 4)))
    np.testing.assert_allclose(np.bincount(picks, minlength=4) / 50_000, [0, 0.8, 0.2, 0], atol=0.01)


def test_the_cursor_goes_where_the_mouse_does():
    game = MouseGame(replace(ORIGINAL, max_steps=1000))
    states, observations, programs = real_turns(game, 256)
    walk = WalkTables(**jax.tree.map(jnp.asarray, game.features().tables))

    @jax.jit
    def both(states, observations, programs):
        begun = walk.begin(observations)
        cursor, _ = jax.lax.scan(lambda cursor, token: (walk.follow(cursor, token), None), begun, programs.T)
        after = jax.vmap(game.step)(states, programs, jax.random.split(jax.random.key(0), 256))
        return cursor, walk.begin(jax.vmap(game.observe)(after)), after.life == states.life

    cursor, expected, safe = jax.device_get(both(states, observations, programs))
    assert safe.sum() > 200
    np.testing.assert_array_equal(cursor.node[safe], expected.node[safe])
    np.testing.assert_array_equal(cursor.items[safe], expected.items[safe])


@pytest.mark.parametrize("cursor", [True, False])
def test_the_hives_mask_is_its_legal_actions(cursor):
    game = mousehive.make_game("hive", monster_health=3, ammo=2)
    model, (states, observations, _) = new_model(game, ModelConfig(cursor=cursor)), real_turns(game, 2000)
    legal = jax.jit(model.decoder().first)(model.variables, observations).legal[:, 0]
    np.testing.assert_array_equal(legal, batched(game.legal_actions)(states))


@pytest.mark.parametrize(
    ("name", "at_least"), [("mouse", 0.96), ("mouse-original", 0.96), ("hive", 0.92), ("battle", 0.99)]
)
def test_shipped_models_win(name, at_least, optimised):
    """Each bound is a few standard errors below the documented rate."""
    game = stock_game(open_model(name).spec.game)
    results = rollout(game, mousehive.load_policy("transformer"), 1024)
    assert (results.sees, results.win_rate > at_least) == ("observation", True)


@pytest.mark.parametrize(
    ("flags", "at_least"),
    [
        ("--policy mouse-any --maze random --batch 512", 0.865),
        ("--policy hive-robust --batch 1024", 0.86),
        ("--policy hive-robust --swarm 1.45,0.29,1.16 --batch 512", 0.69),
        ("--policy swarm --batch 256", 0.98),
        ("--policy swarm --hero hive --batch 256", 0.98),
    ],
)
def test_shipped_models_hold_their_headlines(command, flags, at_least, optimised):
    """Likewise, on mazes and against opponents that are not their game's default."""
    assert command("rollout", *flags.split(), "--seed", 2)["win_rate"] > at_least


def test_the_hives_search_cannot_see_into_the_fog():
    game = mousehive.make_game("hive")
    policy, (states, *_) = mousehive.load_policy("transformer+search", game), real_turns(game, 256, "minimax")
    keys = jax.random.split(jax.random.key(0), 256)
    guesses = jax.device_get(batched(game.imagine)(states, keys))._replace(has_target=np.ones(256, bool))
    np.testing.assert_array_equal(*map(batched(game.observe), (guesses, states)))
    actions = jax.jit(policy)(policy.params, states, keys)
    np.testing.assert_array_equal(actions, jax.jit(policy)(policy.params, guesses, keys))
    assert np.take_along_axis(np.asarray(batched(game.legal_actions)(states)), actions, 1).all()


def test_the_mouses_search_makes_up_for_a_weakened_policy(optimised):
    game, model = MouseGame(), open_model("mouse")
    params = model.variables["params"]
    kernel = params["policy_head"]["kernel"]
    params["policy_head"]["kernel"] = np.float32(kernel + np.random.default_rng(0).normal(0, 0.5, kernel.shape))
    # The search's candidates are this policy's own, so without judging them it would do no better than the greedy one.
    alone = rollout(game, model.policy(game, Sampling(0)), 96)
    searched = rollout(game, searching(model, game, "search"), 96)
    assert searched.win_rate > alone.win_rate + 0.15


class HealthJudge(nn.Module):
    """Always wants to defend, but values a state by its lead in health."""

    @nn.compact
    def __call__(self, observations, tokens):
        logits = self.param("logits", lambda _: jnp.array([0.0, 0.1, 0.0]))
        lead = observations[:, 2] - observations[:, 0]
        return jnp.tile(logits, (len(observations), 1, 1)), lead[:, None]


def test_a_search_follows_any_networks_value_against_its_policy():
    game = mousehive.make_game("battle", opponent_skill=0)
    model = new_model(game, network=HealthJudge())
    alone = rollout(game, model.policy(game, Sampling(0)), 256)
    searched = rollout(game, searching(model, game, "search"), 256)
    assert alone.win_rate == 0 and searched.win_rate > 0.7


def test_a_checkpoint_plays_its_own_rules_and_none_that_change_its_tokens(command, mistake):
    assert (
        command("play", "--policy", "mouse-original")["score"]
        == command("play", "--policy", "transformer", "--rules", "original")["score"]
    )
    assert "repeats" in mistake("rollout", "--policy", "mouse-original", "--rules", "standard")
    assert "plays the hive game" in mistake("rollout", "--policy", "hive", "--game", "mouse")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [("truncate", "damaged"), ("newer", "version 99"), ("resize", "do not fit"), ("foreign", "not a mousehive")],
)
def test_a_bad_checkpoint_gets_a_clear_error(tmp_path, damage, cause):
    copy = shutil.copytree(SHIPPED_FOLDER / "hive", tmp_path / "copy")
    info = json.loads((copy / "info/metadata").read_text())
    if damage == "truncate":
        largest = max((path for path in copy.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
        largest.write_bytes(largest.read_bytes()[:1000])
    info["format_version"] = 99 if damage == "newer" else 1
    info["model_config"]["ff_dim"] += damage == "resize"
    (copy / "info/metadata").write_text(json.dumps({"step": 3} if damage == "foreign" else info))
    with pytest.raises(UserError, match=cause):
        load_model(copy)
    if damage == "truncate":
        assert len(process("-m", "mousehive", "rollout", "--policy", copy).communicate()[1].splitlines()) == 1
