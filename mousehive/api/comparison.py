"""`mousehive.compare`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import policy_jax
from mousehive.api.callbacks import SILENT, Callbacks
from mousehive.loading.policies import load_policy
from mousehive.table import make_game
from mousehive_core.errors import UserError
from policy_jax import Comparison, Game, Policy, devices
from policy_jax.policy import Act


def compare(
    game: Game | str,
    policies: Mapping[str, Policy | Act | str | Path] | Sequence[str | Path],
    games: int = 8192,
    seed: int = 0,
    *,
    callbacks: Callbacks = SILENT,
) -> Comparison:
    """Plays the same games with each policy, and gives their figures and paired differences, with intervals.

    Args:
        game: a game, or its name.
        policies: a dict by name of policies, functions, or what `load_policy` takes; or a list of the last.
    """
    devices.use_all_cores()
    if isinstance(game, str):
        game = make_game(game)
    if not isinstance(policies, Mapping):
        if isinstance(policies, str) or not all(isinstance(source, str | Path) for source in policies):
            raise UserError("give the policies in a dict by name, or as a list of names and paths")
        if len(set(map(str, policies))) < len(policies):
            raise UserError("a policy is given twice")
        policies = {str(source): source for source in policies}
    loaded = {
        name: load_policy(policy) if isinstance(policy, str | Path) else policy for name, policy in policies.items()
    }
    with callbacks.progress_bar("Playing", games * len(loaded), 0) as advance:
        return policy_jax.compare(game, loaded, games, seed, progress=advance)
