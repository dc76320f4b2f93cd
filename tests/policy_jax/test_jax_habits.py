"""JAX's settings change no result, and a wrong shape or a damaged description is refused."""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

import hive_jax
import mousehive
from examples import dice
from mouse_jax import END, LightweightGameSimulator
from mousehive.api.conversion import convert, export
from mousehive.loading.models import open_model
from mousehive.loading.names import SHIPPED_FOLDER
from mousehive.table import GAMES
from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelSpec
from policy_jax import AutoReset, TimeLimit, devices, rollout
from policy_jax.nn.checkpoints import save_model
from policy_jax.nn.model import new_model
from policy_jax.render.viewing import film, frame_text

NAMES = ["mouse", "hive", "battle"]
PLAYERS = [(name, player) for name in NAMES for player in [*GAMES[name].policies, "transformer", "transformer+search"]]
BATCH = 3


@contextmanager
def unusual_settings():
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"), jax.default_prng_impl("rbg"):
        yield


@cache
def make(name):
    return dice.DiceGame() if name == "dice" else mousehive.make_game(name)


def raw_keys(*shape):
    return np.arange(2 * np.prod(shape, dtype=int), dtype=np.uint32).reshape(*shape, 2)


def typed_keys(*shape):
    return jax.random.wrap_key_data(raw_keys(*shape), impl="threefry2x32")


def wide_work(jaxpr):
    """The operations that can give other numbers in 64-bit mode: wide draws, and arithmetic in float64."""
    for equation in jaxpr.eqns:
        inner = list(jaxprs_in_params(equation.params))
        for called in inner:
            yield from wide_work(called)
        is_wide = any(str(getattr(value.aval, "dtype", "")) == "float64" for value in equation.outvars)
        only_moves = inner or equation.primitive.name in ("convert_element_type", "broadcast_in_dim", "select_n")
        if equation.params.get("bit_width") == 64 or (is_wide and not only_moves):
            yield f"{equation.primitive.name}: {equation.source_info.traceback}"


def types_of(function, *arguments):
    """The shapes and types of a function's results, which must owe nothing to 64-bit arithmetic."""
    traced = jax.make_jaxpr(function)(*arguments)
    found = next(wide_work(traced.jaxpr), None)
    assert found is None, found
    return [(result.shape, result.dtype) for result in traced.out_avals]


def every_method(game, action, key):
    state = game.init(key)
    limited, after = TimeLimit(game, 2), game.step(state, action, key)
    wrapped = AutoReset(limited).step(state, action, key), limited.outcome(after)
    return state, after, game.imagine(after, key), game.observe(after), game.progress(after), wrapped


@pytest.mark.parametrize("path", [nullcontext, devices.accelerator_path], ids=["cpu", "accelerator"])
@pytest.mark.parametrize("name", [*NAMES, "dice"])
def test_a_game_keeps_its_types(name, path):
    game = make(name)
    actions = np.zeros((BATCH, game.grammar.length), np.int64)
    with path():
        usual = types_of(jax.vmap(partial(every_method, game)), actions, typed_keys(BATCH))
        with unusual_settings():
            keys = jax.random.split(jax.random.PRNGKey(0), BATCH)
            assert types_of(jax.vmap(partial(every_method, game)), actions, keys) == usual


@pytest.mark.parametrize(("name", "player"), PLAYERS)
def test_a_policy_keeps_its_types(name, player):
    """Outside `accelerator_path`, both paths are traced."""
    game = make(name)
    with unusual_settings():
        policy = mousehive.load_policy(player, game)
        states = jax.eval_shape(jax.vmap(game.init), raw_keys(BATCH))
        assert types_of(policy, policy.params, states, raw_keys(BATCH)) == [((BATCH, game.grammar.length), np.int32)]


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_the_search_keeps_its_types(depth):
    game, weights = make("hive"), hive_jax.HeroWeights(threat=np.arange(BATCH))
    with unusual_settings():
        states = jax.eval_shape(jax.vmap(game.init), raw_keys(BATCH))
        search = partial(hive_jax.search, game.rules, weights=weights, depth=depth, counts=True)
        assert types_of(search, states) == [((BATCH,), np.int32)] * 4


@pytest.mark.parametrize("name", NAMES)
def test_a_new_network_and_its_scores_are_float32(name):
    game = make(name)

    def scores(observations, actions):
        model = new_model(game)
        decoder = model.decoder()
        return (
            model.variables["params"],
            decoder.score(model.variables, observations, actions),
            decoder.is_live(actions),
        )

    with unusual_settings():
        observations = jax.eval_shape(jax.vmap(lambda key: game.observe(game.init(key))), raw_keys(BATCH))
        types = types_of(scores, observations, np.zeros((BATCH, game.grammar.length), np.int64))
    assert {dtype.name for _, dtype in types} == {"float32", "bool"}


def played(game, policy):
    results = rollout(game, policy, games=16, seed=2**31 + 1)
    return [(column.dtype, column.tolist()) for column in (results.score, results.turns, results.ending)]


@pytest.mark.parametrize(
    ("name", "player", "settings"),
    [("mouse", "random", {}), ("hive", "random", {}), ("battle", "battle", {"difficulty": 0.5})],
)
def test_a_seed_gives_the_same_games(name, player, settings):
    usual = played(make(name), mousehive.load_policy(player, **settings))
    with unusual_settings():
        assert played(make(name), mousehive.load_policy(player, **settings)) == usual


def test_a_film_and_the_simulator_show_the_same_games():
    def shown():
        game, simulator = make("mouse"), LightweightGameSimulator(rules="standard", seed=0)
        simulator.execute_program([0, 2, 2, END])
        view, policy = GAMES["mouse"].view(game), mousehive.load_policy("random", game)
        texts = [frame_text(view, frame) for turn in film(game, view, policy, 0, 0) for frame in turn]
        return texts, simulator.get_state_dict(), simulator.observe().tobytes()

    usual = shown()
    with unusual_settings():
        assert shown() == usual


def test_converted_and_exported_models_play_the_same_games(tmp_path):
    game = make("battle")
    usual = played(game, mousehive.load_policy("battle"))
    with unusual_settings():
        convert(SHIPPED_FOLDER / "battle", tmp_path / "model.pt")
        export(tmp_path / "model.pt", tmp_path / "model.tflite")
        for file in "model.pt", "model.tflite":
            assert played(game, mousehive.load_policy(tmp_path / file)) == usual


def test_raw_and_typed_keys_draw_alike():
    game = make("battle")
    policy = mousehive.load_policy("random", game)

    def play(keys):
        states = jax.vmap(game.init)(keys)
        return jax.vmap(AutoReset(game).step)(states, policy(None, states, keys), keys).last_observation

    assert np.array_equal(play(raw_keys(64)), play(typed_keys(64)))


def test_a_wide_action_does_not_wrap_around():
    game = make("battle")
    with jax.enable_x64(True):
        state = game.init(raw_keys())
        assert [bool(game.step(state, np.int64(action), raw_keys()).invalid) for action in (1, 2**32 + 1)] == [0, 1]


@pytest.mark.parametrize("name", NAMES)
def test_wrong_shapes_are_refused(name):
    game, key, keys = make(name), typed_keys(), typed_keys(BATCH)
    state, states = jax.eval_shape(game.init, key), jax.eval_shape(jax.vmap(game.init), keys)
    action, policy = jnp.zeros(game.grammar.length, jnp.int32), mousehive.load_policy("random", game)
    for message, function, *arguments in [
        ("one key", game.init, keys),
        ("one key", game.init, raw_keys(2)),
        ("jax.random.key", game.init, 0),
        ("one key", game.step, state, action, keys),
        ("one key", AutoReset(game).step, state, action, keys),
        ("one game", game.step, states, action, key),
        ("one game", game.observe, states),
        ("one game", game.imagine, states, key),
        ("not shape", game.step, state, jnp.stack([action] * BATCH), key),
        ("whole numbers", game.step, state, action + 0.5, key),
        ("batch of states", policy, None, state, key),
        ("3 games need 3 keys", policy, None, states, key),
        ("3 games need 3 keys", policy, None, states, raw_keys()),
        ("3 games need 3 keys", policy, None, states, keys[:1]),
    ]:
        with pytest.raises(UserError, match=message):
            jax.eval_shape(function, *arguments)


def test_searches_and_networks_refuse_wrong_shapes():
    game = make("hive")
    state, states = jax.eval_shape(game.init, raw_keys()), jax.eval_shape(jax.vmap(game.init), raw_keys(BATCH))
    model = open_model("hive")
    for message, function, *arguments in [
        ("batch of states", partial(hive_jax.search, game.rules), state),
        ("each of 3 games", partial(hive_jax.search, game.rules), states, hive_jax.HeroWeights(np.ones(2, int))),
        ("3 weights", game.init, raw_keys(), np.ones(2)),
        (r"shape \[10, 10, 8\]", model.first_logits, model.variables, np.zeros((BATCH, 8, 10, 10))),
    ]:
        with pytest.raises(UserError, match=message):
            jax.eval_shape(function, *arguments)


def test_no_key_of_a_saved_config_gets_a_default():
    data = open_model("battle").spec.to_dict()
    for lost in data["model_config"].keys() - {"segments"}:  # release 0.1 stored none
        config = {key: value for key, value in data["model_config"].items() if key != lost}
        with pytest.raises(UserError, match=f"model.pt is damaged.* has no {lost}"):
            ModelSpec.from_dict(data | {"model_config": config}, "model.pt")


@pytest.mark.parametrize(
    "damage", [{"rules": {}}, {"rules": {"opponent_skill": 7}}, {"rules": {"skill": 0.5}}, {"rules": 3}, {"name": "x"}]
)
def test_damaged_rules_name_their_file(damage, tmp_path):
    model, path = open_model("battle"), tmp_path / "broken"
    save_model(replace(model, spec=replace(model.spec, game=model.spec.game | damage)), path)
    for use in mousehive.load_policy, partial(convert, destination=tmp_path / "model.pt"):
        with pytest.raises(UserError, match=r"broken (is damaged|plays the unknown game)"):
            use(path)
