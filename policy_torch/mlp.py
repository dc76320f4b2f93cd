"""The twin of `policy_jax.nn.mlp`."""

from itertools import pairwise

from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from mousehive_core.model_spec import MLP_WIDTHS
from policy_torch.network import Prediction, Twin


class MLP(Twin):
    def build_layers(self, feature_count: int) -> int:
        widths = feature_count or self.config.state_dim, *MLP_WIDTHS
        self.hidden = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths))
        self.dropout = nn.Dropout(self.config.dropout)
        return widths[-1]

    def prefill(self, observations: Float[Tensor, "batch ..."]) -> tuple[Prediction, None]:
        features, _, legal = self._look_up(observations)
        x = self._cast(observations.flatten(1)[:, None] if features is None else features)
        for layer in self.hidden:
            x = self.dropout(functional.relu(layer(x)))
        return self._predict(x, legal), None
