"""The twin of `policy_jax.nn.convolution`."""

from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from policy_torch.layers import Convolutions
from policy_torch.network import Prediction, Twin


class ConvolutionalNetwork(Twin):
    def build_layers(self, feature_count: int) -> int:
        config = self.config
        self.convolutions = Convolutions(config, stride=1)
        self.hidden = nn.Linear(self.convolutions.output_size, config.hidden_dim)
        self.dropout = nn.Dropout(config.dropout)
        return config.hidden_dim

    def prefill(self, observations: Float[Tensor, "batch rows columns channels"]) -> tuple[Prediction, None]:
        x = self.convolutions(self._cast(observations))
        x = self.dropout(functional.relu(self.hidden(x[:, None])))
        return self._predict(x, self._look_up(observations).legal), None
