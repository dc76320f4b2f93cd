"""`check_game`: the tests of the game contract, to run on anyone's game."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Key, PyTree

from mousehive_core.errors import UserError, one_line
from mousehive_core.grammar import Grammar
from mousehive_core.model_spec import check_observation_shape
from policy_jax.batching import take
from policy_jax.evaluation.episodes import Decision, EpisodeState, Turn, new_episodes, play_turns, recording
from policy_jax.game import Features, Game, Outcome, State, check_is_game, describe_game, random_action
from policy_jax.randomness import Purpose, root_key
from policy_jax.render.scene import Scene
from policy_jax.render.viewing import View

FACTS = "name", "endings", "grammar", "rules", "max_turns"
STATE_FIELDS = {"reward": jnp.floating, "terminated": jnp.bool, "truncated": jnp.bool, "invalid": jnp.bool}
OUTCOME_FIELDS = {"won": jnp.bool, "score": jnp.number, "turns": jnp.integer, "ending": jnp.integer}
ILLEGAL_LOGIT = -2.0  # illegal actions are tried too, but less often, so that games get somewhere
MOST_SCENES = 512


def check_game(game: Game, games: int = 64, seed: int = 0, view: View | Callable[[Game], View] | None = None) -> None:
    """Raises a `UserError` that names the first promise that the game breaks. It plays `games` games at random.

    Args:
        view: the game's view, or its class, to check that a scene shows its player nothing that is hidden.
    """
    if not isinstance(games, Integral) or games < 1:
        raise UserError(f"games must be a whole number of at least 1, not {games}")
    root = root_key(seed, Purpose.VALIDATION)
    _check_facts(game)
    _check_types(game)
    states = _check_play(game, games, root)
    if view is not None:
        _check_scenes(game, view if isinstance(view, View) else view(game), states, root)


def _require(holds: Any, promise: str) -> None:
    if not holds:
        raise UserError(f"the game breaks the contract: {promise}")


def _attempt(promise: str, work: Callable[[], Any]) -> Any:
    try:
        return work()
    except Exception as error:  # the game's own code can raise anything
        raise UserError(f"the game breaks the contract: {promise}, but: {one_line(error)}") from error


def _check_facts(game: Game) -> None:
    _require(not isinstance(game, type), "give an instance of it, not its class")
    check_is_game(game)
    missing = [name for name in FACTS if not hasattr(game, name)]
    _require(not missing, f"it has no {', '.join(missing)}")
    _attempt("it must be hashable, as a frozen dataclass is", partial(hash, game))
    _require(isinstance(game.name, str), "name must be a string")
    _require(isinstance(game.endings, tuple) and game.endings, "endings must be a tuple of names")
    _require(isinstance(game.grammar, Grammar), "grammar must be a Grammar, such as Grammar.single_choice(4)")
    _require(isinstance(game.max_turns, Integral) and game.max_turns > 0, "max_turns must be a positive whole number")
    rules = _attempt("rules must be a dataclass of JSON values", partial(describe_game, game))["rules"]
    for name in game.opponent_rules:
        _require(name in rules, f"opponent_rules must name rules, and '{name}' is not one")
    _require(isinstance(_attempt("features must run", game.features), Features), "features must return Features")


def _traced(name: str, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """The shapes that a function returns, once it has proved to be pure and to run under `jit` and `vmap`."""
    batch = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((2, *leaf.shape), leaf.dtype), arguments)

    def program() -> str:
        return jax.jit(jax.vmap(lambda *inputs: function(*inputs))).lower(*batch).as_text()

    first = _attempt(f"{name} must run under jit and vmap", program)
    _require(program() == first, f"{name} must be pure, and draw only from its key, but two traces of it differ")
    return jax.eval_shape(function, *arguments)


def _type_name(leaf: Any) -> str:
    return f"{leaf.dtype}{list(leaf.shape)}"


def _check_scalars(owner: str, values: Any, kinds: dict[str, Any]) -> None:
    for name, kind in kinds.items():
        _require(hasattr(values, name), f"{owner} must have the field '{name}'")
        leaf = getattr(values, name)
        is_right = getattr(leaf, "shape", None) == () and jnp.issubdtype(leaf.dtype, kind)
        _require(is_right, f"{owner}'s '{name}' must be one {kind.__name__} value, not {leaf}")


def _check_same_types(name: str, before: State, after: State) -> None:
    structures: set[Any] = {jax.tree.structure(before), jax.tree.structure(after)}
    _require(len(structures) == 1, f"{name} must return the kind of state it takes")
    for (path, old), new in zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True):
        change = f"state{jax.tree_util.keystr(path)} goes from {_type_name(old)} to {_type_name(new)}"
        _require(_type_name(old) == _type_name(new), f"{name} must keep every shape and dtype, but {change}")


def _check_types(game: Game) -> None:
    grammar, key = game.grammar, jax.eval_shape(jax.random.key, 0)
    state = _traced("init", game.init, key)
    _require(hasattr(state, "_replace"), "the state must be a NamedTuple")
    _check_scalars("the state", state, STATE_FIELDS)
    for leaf in jax.tree.leaves(state):
        _require(not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key), "the state must hold no key")

    action = jax.ShapeDtypeStruct((grammar.length,), jnp.int32)
    _check_same_types("step", state, _traced("step", game.step, state, action, key))
    _check_same_types("imagine", state, _traced("imagine", game.imagine, state, key))

    outcome = _traced("outcome", game.outcome, state)
    _require(isinstance(outcome, Outcome), "outcome must return an Outcome")
    _check_scalars("the outcome", outcome, OUTCOME_FIELDS)

    observation = _traced("observe", game.observe, state)
    is_array = isinstance(observation, jax.ShapeDtypeStruct) and observation.ndim > 0
    _require(is_array and jnp.issubdtype(observation.dtype, jnp.floating), "observe must return an array of floats")
    _attempt("networks must be able to read it", partial(check_observation_shape, observation.shape))
    for bound in game.observation_bounds():
        _attempt("observation_bounds must fit the observation", partial(np.broadcast_to, bound, observation.shape))

    legal = _traced("legal_actions", game.legal_actions, state)
    wanted = f"bool{[grammar.vocabulary] if grammar.length == 1 else [grammar.length, grammar.vocabulary]}"
    _require(_type_name(legal) == wanted, f"legal_actions must return {wanted}, not {_type_name(legal)}")

    progress = _traced("progress", game.progress, state)
    is_scalars = isinstance(progress, dict) and all(leaf.shape == () for leaf in jax.tree.leaves(progress))
    _require(is_scalars, "progress must return a dict of scalars")


def _equal(first: PyTree, second: PyTree) -> Bool[Array, ""]:
    return jnp.stack(jax.tree.leaves(jax.tree.map(jnp.array_equal, first, second))).all()


def _promises_kept(game: Game, turn: Turn) -> dict[str, Bool[Array, ""]]:
    """For one turn of one game."""
    before, after, was_over = turn.before.state, turn.after.state, turn.before.ended
    frozen = before._replace(reward=jnp.zeros_like(before.reward))
    observations = jnp.stack([game.observe(before), game.observe(after)])
    low, high = (np.broadcast_to(bound, observations.shape) for bound in game.observation_bounds())
    is_bounded = (observations >= low) & (observations <= high)
    guess = game.imagine(before, jax.random.fold_in(jax.random.key(0), turn.before.turn))
    imagined = game.observe(guess)
    legal = jnp.asarray(game.legal_actions(before)).reshape(len(turn.actions), -1)
    is_mask_blind = (game.legal_actions(guess).reshape(legal.shape) == legal).all()
    is_finite = jnp.isfinite(observations).all()
    is_offered = legal[jnp.arange(len(legal)), turn.actions].all()
    # Where something hidden decides, the mask can only be right for the guess.
    agrees = (is_offered != after.invalid) | (is_offered != game.step(guess, turn.actions, jax.random.key(0)).invalid)
    return {
        "a new game must not be finished": ~was_over | (turn.before.turn > 0),
        "a finished game must stay as it is, with reward 0": ~was_over | _equal(frozen, after),
        "a game's own limits must terminate it, and never truncate": ~after.truncated | ("cut off" in game.endings),
        "a game must end within max_turns": turn.after.ended | (turn.after.turn < game.max_turns),
        "rewards must be finite": jnp.isfinite(after.reward),
        "observations must be finite": is_finite,
        "observations must stay within observation_bounds": ~is_finite | is_bounded.all(),
        "imagine must not change the observation": was_over | ~is_finite | jnp.allclose(imagined, observations[0]),
        "an unfinished game must have a legal action": was_over | legal.any(1).all(),
        "legal_actions must depend on the observation alone, and so not change under imagine": was_over | is_mask_blind,
        "legal_actions must be the actions that do not set invalid": was_over | agrees,
    }


def _check_play(game: Game, games: int, root: Key[Array, ""]) -> State:
    """Returns every state in which an action was played."""

    def decide(_: None, episodes: EpisodeState, keys: Key[Array, " games"]) -> Decision:
        return Decision(jax.vmap(partial(random_action, game, illegal_logit=ILLEGAL_LOGIT))(episodes.state, keys))

    def record(turn: Turn) -> tuple[dict[str, Array], State, Array, Array]:
        promises = jax.vmap(partial(_promises_kept, game))(turn)
        return promises, turn.before.state, turn.after.state.reward, ~turn.before.ended

    @jax.jit
    def play(root: Key[Array, ""]) -> tuple[Outcome, tuple]:
        openings = new_episodes(game, root, jnp.arange(games, dtype=jnp.int32))
        # One turn more than a game can last, so that each is also stepped once it has finished.
        _, last, records = play_turns(game, decide, recording(record), openings, game.max_turns + 1)
        return jax.vmap(game.outcome)(last.state), records

    outcomes, (promises, states, rewards, was_played) = jax.device_get(play(root))
    broken = [(*np.argwhere(~kept)[0], promise) for promise, kept in promises.items() if not kept.all()]
    if broken:
        turn, number, promise = min(broken)  # the earliest, since it may have caused the others
        _require(False, f"{promise} (turn {turn + 1} of random game {number})")

    is_ending = (outcomes.ending >= 0) & (outcomes.ending < len(game.endings))
    _require(is_ending.all(), "the outcome's ending must be an index into endings")
    _require((outcomes.turns == was_played.sum(0)).all(), "the outcome's turns must count the actions played")
    is_rounded = np.issubdtype(outcomes.score.dtype, np.integer)
    slack = 1 if is_rounded else 1e-4 * (1 + abs(rewards).sum(0))
    is_total = abs(outcomes.score - rewards.sum(0, np.float64)) < slack
    _require(is_total.all(), "the outcome's score must be the total reward" + ", rounded" * is_rounded)
    return take(states, was_played)


def _check_scenes(game: Game, view: View, states: State, root: Key[Array, ""]) -> None:
    count = len(states.reward)
    guesses = jax.device_get(jax.jit(jax.vmap(game.imagine))(states, jax.random.split(root, count)))
    for index in range(0, count, -(-count // MOST_SCENES)):
        real, guessed = (
            _attempt("its view must draw", partial(_seen, view, each, index)) for each in (states, guesses)
        )
        for part in Scene._fields:
            promise = f"a scene must show its player only the observation, but imagine changes its {part}"
            _require(getattr(real, part) == getattr(guessed, part), promise)


def _seen(view: View, states: State, index: int) -> Scene:
    return view.scene(take(states, index)).as_seen()
