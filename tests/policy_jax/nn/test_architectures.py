"""Which encoder and which network a game gets."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mousehive
from battle_jax import BattleGame
from mousehive_core.errors import UserError
from mousehive_core.model_spec import CARD_SEGMENTS, ModelConfig, ModelSpec
from policy_jax.nn import Convolution, new_model
from policy_torch import StructureAwareTransformer2B


@dataclass(frozen=True)
class WideGame(BattleGame):
    """As many numbers as the mouse shows."""

    def observe(self, state):
        return jnp.resize(super().observe(state), 828)


def traced_spec(game, config=None):
    specs = []
    jax.eval_shape(lambda: specs.append(new_model(game, config).spec))
    return specs[0]


def reread(spec):
    return ModelSpec.from_dict(spec.to_dict(), "model")


def test_another_game_of_828_numbers_is_read_whole():
    model = new_model(WideGame(), ModelConfig(hidden_dim=8, num_layers=1))
    gradient = jax.jit(jax.grad(lambda seen: model.decoder().first(model.variables, seen).values.sum()))
    assert gradient(np.ones((1, 828), np.float32)).all()
    assert reread(model.spec).config.state_tokens == 1


@pytest.mark.parametrize("cursor", [True, False])
def test_the_mouse_supplies_its_segments_and_files_keep_them(cursor):
    spec = traced_spec(mousehive.make_game("mouse"), ModelConfig(cursor=cursor))
    assert spec.config.segments == reread(spec).config.segments == CARD_SEGMENTS


def test_a_config_from_before_segments_were_stored_keeps_its_encoder():
    data = traced_spec(WideGame()).to_dict()
    del data["model_config"]["segments"]
    assert ModelSpec.from_dict(data, "model").config.segments == CARD_SEGMENTS
    assert len(StructureAwareTransformer2B(hidden_dim=8, state_dim=828).encoder.parts) == 3


def test_a_convolutional_network_needs_a_picture():
    with pytest.raises(UserError, match="reads a picture"):
        new_model(BattleGame(), ModelConfig(type="convolution"))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_is_jaxs_own(stride):
    layer, x = Convolution(5, stride=stride), np.random.default_rng(0).random((2, 7, 6, 3), np.float32)
    found, variables = jax.jit(layer.init_with_output)(jax.random.key(0), x)
    kernel = variables["params"]["kernel"].reshape(3, 3, 3, 5)
    layout = "NHWC", "HWIO", "NHWC"
    expected = jax.lax.conv_general_dilated(x, kernel, (stride, stride), ((1, 1), (1, 1)), dimension_numbers=layout)
    np.testing.assert_allclose(found, expected, atol=1e-5)
