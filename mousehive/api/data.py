"""`mousehive.generate_data`."""

import os
import time
import weakref
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mousehive.api.arguments import Config, given, read_options, resuming, take_game
from mousehive.api.callbacks import SILENT, Callbacks
from mousehive.loading.policies import POLICY_SETTINGS, game_and_policy, game_from
from mousehive.options import GenerateDataOptions
from mousehive_core.commands import refuse_unused
from mousehive_core.errors import user_errors
from policy_jax import Game, Policy
from policy_jax.data.datasets import MANIFEST, Dataset, Samples
from policy_jax.data.recording import generate
from policy_jax.policy import Act, as_policy
from policy_jax.resuming import Layout, claimed

LAYOUT = Layout(MANIFEST, progress="shard-*")


@dataclass(frozen=True, eq=False)
class Data:
    """A policy's states and actions. It stands for its folder wherever a path is taken, as in `train(data=...)`.

    Attributes:
        dataset: the shards. With no `out`, they lie in a temporary folder for as long as the dataset is in use.
        skipped: actions that were left out, since a decoder cannot emit them.
    """

    dataset: Dataset = field(repr=False)
    games: int
    wins: int
    samples: int
    skipped: int
    seconds: float

    def __fspath__(self) -> str:
        return os.fspath(self.dataset.folder)

    def read(self) -> Samples:
        """Every sample at once, as NumPy arrays."""
        return Samples.join([self.dataset.read(shard) for shard in range(len(self.dataset.shards))])


def generate_data(
    game: Game | str | None = None,
    policy: Policy | Act | str | Path | None = None,
    games: int | None = None,
    seed: int | None = None,
    *,
    out: str | Path | None = None,
    config: Config = None,
    callbacks: Callbacks = SILENT,
    **changes: Any,
) -> Data:
    """Plays a policy, and keeps its states and actions.

    Args:
        game, policy: the objects, or their names.
        out: a folder to save in. If it holds an earlier dataset, that is finished, unless `resume=False`.
        changes: any of the command's settings, which win over the config's.
    """
    is_named = isinstance(policy, str | Path | None)
    changes |= given(game=game, policy=policy if is_named else None, games=games, seed=seed, out=out)
    own_game, config = take_game(GenerateDataOptions, config, changes)
    options = resuming(read_options(GenerateDataOptions, config, changes))
    with user_errors():
        if isinstance(policy, str | Path | None):
            return record(options, *game_and_policy(options, own_game), callbacks)
        refuse_unused(options.model_fields_set, POLICY_SETTINGS, "on a policy that is already made")
        played = game_from(options, own_game or getattr(policy, "game", None))
        return record(options, played, as_policy(played, policy), callbacks)


def record(options: GenerateDataOptions, game: Game, policy: Policy, callbacks: Callbacks) -> Data:
    """`generate_data`, once its settings are read."""
    began = time.perf_counter()
    with ExitStack() as scratch:
        folder = options.out or Path(scratch.enter_context(TemporaryDirectory(prefix="mousehive-data-")))
        with claimed(folder, LAYOUT, options.resume), callbacks.progress_bar("Playing", options.games, 0) as advance:
            dataset = generate(
                game, policy, folder, options.games, options.seed, options.actions, options.winning_only, advance
            )
        weakref.finalize(dataset, scratch.pop_all().close)
    counts = {name: dataset.total(name) for name in ("games", "wins", "samples", "skipped")}
    return Data(dataset, **counts, seconds=time.perf_counter() - began)
