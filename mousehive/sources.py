"""Opens whatever a user gives as training data."""

from pathlib import Path

from mousehive_pi.errors import UserError
from mousehive_pi.settings import differences
from policy_jax.game import Game, describe_game
from policy_jax.training.datasets import Dataset


def open_data(path: Path, game: Game, scratch: Path) -> Dataset:
    """A dataset as it is; anything else is first turned into one in `scratch`."""
    dataset = Dataset.open(path)
    if changes := differences(dataset.manifest["game"], describe_game(game)):
        raise UserError(f"{path} was made under other rules: there, {'; '.join(changes[:3])}")
    return dataset
