"""The mlp's widths, from a config to an export."""

import pytest

import mousehive
from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelConfig
from policy_jax.nn.checkpoints import load_model, save_model
from policy_jax.nn.model import new_model

GAME = mousehive.make_game("battle")


def test_widths_shape_the_network_and_follow_it_into_torch_and_tflite(tmp_path):
    model = new_model(GAME, ModelConfig(type="mlp", widths=[5, 4, 6]))
    assert model.weight_count == (7 + 1) * 5 + (5 + 1) * 4 + (4 + 1) * 6 + (6 + 1) * (3 + 1)
    save_model(model, tmp_path / "saved")
    assert load_model(tmp_path / "saved").spec.config.widths == (5, 4, 6)
    assert mousehive.convert(tmp_path / "saved", tmp_path / "model.pt").logit_error < 1e-4
    assert mousehive.export(tmp_path / "model.pt", tmp_path / "model.tflite").logit_error < 1e-4


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"widths": [8]}, 'model.widths has no effect on the transformer network: add model.type="mlp"'),
        ({"type": "mlp", "widths": []}, "at least 1"),
        ({"type": "mlp", "widths": [8, 0]}, "greater than or equal to 1"),
    ],
)
def test_widths_that_cannot_take_effect_are_refused(model, cause):
    with pytest.raises(UserError, match=cause):
        mousehive.train(game="battle", model=model, reinforcement={"steps": 1})
