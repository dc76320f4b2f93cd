"""`mousehive.explain`."""

from pathlib import Path

from mousehive.loading.policies import load_policy
from mousehive.table import GAMES, make_game
from mousehive_core.errors import UserError
from policy_jax import Game, Policy, devices
from policy_jax.evaluation.explain import Explainer
from policy_jax.evaluation.explanation import Explanation
from policy_jax.game import State
from policy_jax.policy import Act
from policy_jax.randomness import Purpose, root_key
from policy_jax.render.viewing import View


def _view_of(game: Game) -> View | None:
    try:
        return GAMES[game.name].view(game) if game.name in GAMES else None
    except UserError:  # its entry has none
        return None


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
    explainer = Explainer(game, policy, view or _view_of(game))
    if state is None:
        return explainer.turn(seed, index, turn, top)
    return explainer(state, root_key(seed, Purpose.EVALUATION), top)
