"""The twins of `policy_jax.nn.one_token`."""

from itertools import pairwise

from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from policy_torch.layers import Convolutions
from policy_torch.network import Memory, Prediction, Twin


class MLP(Twin):
    def build_layers(self, feature_count: int) -> int:
        widths = feature_count or self.config.state_dim, *self.config.widths
        self.hidden = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths))
        self.dropout = nn.Dropout(self.config.dropout)
        return widths[-1]

    def first_token(self, observations: Float[Tensor, "batch ..."], memory: Memory) -> tuple[Prediction, None, Memory]:
        features, _, legal = self._look_up(observations)
        x = self._cast(observations.flatten(1)[:, None] if features is None else features)
        for layer in self.hidden:
            x = self.dropout(functional.relu(layer(x)))
        x, memory = self._recall(x, x, memory)
        return self._predict(x, legal), None, memory


class ConvolutionalNetwork(Twin):
    def build_layers(self, feature_count: int) -> int:
        config = self.config
        self.convolutions = Convolutions(config, stride=1)
        self.hidden = nn.Linear(self.convolutions.output_size, config.hidden_dim)
        self.dropout = nn.Dropout(config.dropout)
        return config.hidden_dim

    def first_token(
        self, observations: Float[Tensor, "batch rows columns channels"], memory: Memory
    ) -> tuple[Prediction, None, Memory]:
        x = self.convolutions(self._cast(observations))
        x = self.dropout(functional.relu(self.hidden(x[:, None])))
        x, memory = self._recall(x, x, memory)
        return self._predict(x, self._look_up(observations).legal), None, memory
