from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

from examples.dice import DiceGame
from mousehive_core.errors import UserError
from policy_jax import Policy, TimeLimit, replay, rollout
from policy_jax.data.recording import generate
from policy_jax.pytrees import ByValue
from tests.mousehive.test_api import counting_compiles

NOTHING = ByValue(None)


@dataclass(frozen=True)
class HeadStart(DiceGame):
    arrays: ByValue = NOTHING

    @property
    def params(self):
        return self.arrays.value

    def with_params(self, params):
        return replace(self, arrays=ByValue(params))

    def init(self, key):
        return super().init(key)._replace(total=jnp.asarray(self.params["total"]))


def starting_at(total):
    return HeadStart().with_params({"total": np.int32(total)})


def stop(params, states, keys):
    return jnp.zeros(len(keys), jnp.int32)


def stop_if_it_began_high(game, params, states, keys):
    return jnp.full(len(keys), game.params["total"] < 18, jnp.int32)


def test_params_are_the_leaves_and_tell_games_apart():
    low, high = starting_at(3), starting_at(19)
    assert jax.tree.leaves(low) == [3]
    assert jax.tree.structure(low) == jax.tree.structure(high)
    assert jax.tree.map(lambda total: total + 16, low) == high != low
    assert len({low, high, starting_at(19)}) == 2
    assert TimeLimit(low, 2).with_params(high.params) == TimeLimit(high, 2)
    assert jax.tree.leaves(DiceGame()) == []
    with pytest.raises(UserError, match="takes no params"):
        DiceGame().with_params(1)


def test_new_params_change_the_games_and_compile_nothing(tmp_path):
    def wins(total):
        game = starting_at(total)
        *_, (_, _, _, last) = replay(game, stop)
        recorded = generate(game, Policy(stop), tmp_path / str(total), 4).total("wins")
        return rollout(game, stop, 4).won.sum(), rollout(TimeLimit(game, 2), stop, 4).won.sum(), recorded, last.won

    with counting_compiles() as first:
        assert wins(3) == (0, 0, 0, False)
    with counting_compiles() as again:
        assert wins(19) == (4, 4, 4, True)
    assert first
    assert not again


def test_a_policy_that_takes_its_game_follows_the_game_that_it_is_given():
    low, high = starting_at(3), starting_at(19)
    policy = Policy(Partial(stop_if_it_began_high, low), game=low)
    assert not rollout(low, policy, 4).won.any()
    with counting_compiles() as compiles:
        assert rollout(high, policy, 4).won.all()
    assert not compiles
