"""`mousehive.compare` and `mousehive.explain`, which take games and policies by name too."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias, overload

from mousehive.api.callbacks import SILENT, Callbacks
from mousehive.loading.policies import load_opponent, load_policy
from mousehive.table import entry_of, make_game
from mousehive_core.errors import UserError
from policy_jax import Comparison, Game, Policy, devices
from policy_jax.evaluation.compare import compare as compare_policies
from policy_jax.evaluation.crosstable import CrossTable, cross_table
from policy_jax.evaluation.explain import Explainer
from policy_jax.evaluation.explanation import Explanation
from policy_jax.game import State
from policy_jax.policy import Act
from policy_jax.randomness import Purpose, root_key
from policy_jax.render.viewing import View

Players: TypeAlias = Mapping[str, Policy | Act | str | Path] | Sequence[str | Path]


def _loaded(players: Players, load: Callable[[str | Path], Policy], one: str, several: str) -> dict[str, Policy | Act]:
    if not isinstance(players, Mapping):
        is_list = isinstance(players, Iterable) and not isinstance(players, str)
        if not is_list or not all(isinstance(source, str | Path) for source in players):
            raise UserError(f"give the {several} in a dict by name, or as a list of names and paths")
        if len(set(map(str, players))) < len(players):
            raise UserError(f"{one} is given twice")
        players = {str(source): source for source in players}
    return {name: load(player) if isinstance(player, str | Path) else player for name, player in players.items()}


@overload
def compare(
    game: Game | str,
    policies: Players,
    games: int = ...,
    seed: int = ...,
    *,
    opponents: None = None,
    callbacks: Callbacks = ...,
) -> Comparison: ...


@overload
def compare(
    game: Game | str,
    policies: Players,
    games: int = ...,
    seed: int = ...,
    *,
    opponents: Players,
    callbacks: Callbacks = ...,
) -> CrossTable: ...


def compare(
    game: Game | str,
    policies: Players,
    games: int = 8192,
    seed: int = 0,
    *,
    opponents: Players | None = None,
    callbacks: Callbacks = SILENT,
) -> Comparison | CrossTable:
    """Plays the same games with each policy, and gives their figures and paired differences, with intervals.

    Args:
        game: a game, or its name.
        policies: a dict by name of policies, functions, or what `load_policy` takes; or a list of the last.
        opponents: policies of the other side, given in the same way, for a table of each policy against each.
    """
    devices.use_all_cores()
    if isinstance(game, str):
        game = make_game(game)
    loaded = _loaded(policies, load_policy, "a policy", "policies")
    if opponents is None:
        with callbacks.progress_bar("Playing", games * len(loaded), 0) as advance:
            return compare_policies(game, loaded, games, seed, progress=advance)
    others = _loaded(opponents, partial(load_opponent, game=game), "an opponent", "opponents")
    with callbacks.progress_bar("Playing", games * len(loaded) * len(others), 0) as advance:
        return cross_table(game, loaded, others, games, seed, progress=advance)


def explain(
    game: Game | str,
    policy: Policy | Act | str | Path,
    state: State | None = None,
    *,
    seed: int = 0,
    index: int = 0,
    turn: int = 0,
    top: int = 5,
    view: View | None = None,
) -> Explanation:
    """Why a policy chose its action after `turn` turns of game `index` of a seed, or what it would choose in `state`.

    Args:
        game: a game, or its name.
        policy: a policy, a function, or what `load_policy` takes.
        top: how many of the likeliest actions to give.
        view: how to draw and change the game, if not as the table of games says.
    """
    devices.use_all_cores()
    if state is not None and (index or turn):
        raise UserError("index and turn have no effect beside a state")
    if isinstance(game, str):
        game = make_game(game)
    if isinstance(policy, str | Path):
        policy = load_policy(policy, game)
    if not callable(policy):
        raise UserError(f"a {type(policy).__name__} is not a policy, or a function of (params, states, keys)")
    explainer = Explainer(game, policy, view or entry_of(game).view(game))
    if state is None:
        return explainer.turn(seed, index, turn, top)
    return explainer(state, root_key(seed, Purpose.EVALUATION), top)
