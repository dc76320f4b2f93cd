"""The contract between a game and everything that plays, trains on or evolves it."""

import json
from abc import ABC, ABCMeta, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import asdict, replace
from functools import wraps
from inspect import isabstract
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PyTree, Real, UInt32

from mousehive_core.config import differences
from mousehive_core.errors import UserError
from mousehive_core.grammar import Grammar
from mousehive_core.model_spec import Segment
from policy_jax.batching import select
from policy_jax.checks import check_one_game, typed_keys
from policy_jax.randomness import start_key

State: TypeAlias = Any
"""One game as a NamedTuple of arrays, with at least `reward`, `terminated`, `truncated` and `invalid`."""


class Outcome(NamedTuple):
    """How a finished game went. Every field is a scalar.

    Attributes:
        won: bool.
        score: the game's total reward, as int32 or, if rewards may be fractions, as float32.
        turns: int32, the number of actions played.
        ending: int32, an index into `Game.endings`.
    """

    won: Bool[Array, ""]
    score: Real[Array, ""]
    turns: Int[Array, ""]
    ending: Int[Array, ""]


class Features(NamedTuple):
    """What a game tells the network beyond its observation. `Features({})` tells it nothing.

    Attributes:
        tables: the fields of one of the types in `policy_jax.nn.cursor`.
        constants: the observation indices that the tables depend on, and their values.
        masks_actions: the tables also decide which actions are legal, so they stay when the cursor is off.
        segments: the stretches of a flat observation that become state tokens. By default it is one, whole.
        cursor_segments: fewer of them, if these are enough beside the tables.
    """

    tables: dict[str, np.ndarray]
    constants: tuple[list[int], list[float]] = ([], [])
    masks_actions: bool = False
    segments: tuple[Segment, ...] | None = None
    cursor_segments: tuple[Segment, ...] | None = None

    def for_network(self, reads_tables: bool) -> "Features":
        if reads_tables:
            return self._replace(segments=self.cursor_segments or self.segments)
        return Features({}, segments=self.segments)


class PrivilegedFeatures(NamedTuple):
    """Tables and an observation that stand in for a network's own, to show it part of the hidden state."""

    tables: dict[str, np.ndarray]
    observe: Callable[[State], Float[Array, "..."]]


class SearchConfig(NamedTuple):
    """How a network searches one game.

    Attributes:
        candidates: actions sampled from the network; where actions are single tokens, its likeliest.
        futures: runs of the dice that each is tried on; for single tokens, a tree is grown for each run.
        simulations: for single tokens, the nodes of each tree.
        depth: turns that the network plays on in those futures, before the value head is asked.
        blind: simulate from `Game.imagine`, so that the search sees no more than the observation.
        privileged_features: from the rules, a way to tell the network what a search that is not blind knows.
        prior_weight: how much a candidate's log-probability counts beside its simulated value.
        temperature: at which candidates of several tokens are sampled, unless the caller gives another.
    """

    candidates: int = 8
    futures: int = 32
    blind: bool = True
    prior_weight: float = 0.0
    depth: int = 0
    privileged_features: Callable[[Any], PrivilegedFeatures] | None = None
    simulations: int = 8
    temperature: float = 1.0


class Game(ABC):
    """Pure functions over one game; callers `jit` and `vmap` them. A game is hashable, as a frozen dataclass is.

    A subclass writes `init`, `step`, `observe` and `outcome`, and states its facts. Its `step` need not think of
    finished games: this class keeps them as they are, with reward 0. Where `step` only draws its randomness and calls
    a deterministic core, `class Mine(Game, core="play")` puts that rule on the core instead.

    A game is also a pytree, whose leaves are its `params`.

    Attributes:
        name: the game's name on the command line and in files.
        endings: the ways in which a game can end.
        grammar: the actions that a decoder may emit.
        opponent_rules: rules that only say how the other side plays, which no table or dataset depends on.
        token_rules: rules that say what a token means. A network may play under other values of any rule but these.
        added_rules: switches that saved files name only when they are on, so that files from before them still fit.
        can_truncate: False promises that `step` never sets `truncated`, which spares PPO a forward pass a turn.
        rules: a frozen dataclass of everything that can be configured.
        max_turns: no game takes more actions than this. One that does is an error.
        kinds: names by which reports break results down, such as those of a list's mazes.
        slow_init: True asks loops that restart games to call `init` only for those that have ended.
        two_player: the `TwoPlayerGame` of which this is one side, if any.
        opponent_name: what reports call the other side's player.
    """

    name: ClassVar[str]
    endings: ClassVar[tuple[str, ...]]
    grammar: ClassVar[Grammar]
    opponent_rules: ClassVar[tuple[str, ...]] = ()
    token_rules: ClassVar[tuple[str, ...]] = ()
    added_rules: ClassVar[tuple[str, ...]] = ()
    can_truncate: ClassVar[bool] = True

    if TYPE_CHECKING:  # a subclass may give each as a field, a constant or a property

        @property
        def rules(self) -> Any: ...

        @property
        def max_turns(self) -> int: ...

        @property
        def kinds(self) -> tuple[str, ...]: ...

        @property
        def slow_init(self) -> bool: ...

        @property
        def two_player(self) -> Any: ...

        side: Any  # only where there is a `two_player`

        @property
        def opponent_name(self) -> str | None: ...

    else:
        kinds, slow_init, two_player, opponent_name = (), False, None, None

    def __init_subclass__(cls, core: str = "step", **options: Any) -> None:
        super().__init_subclass__(**options)
        jax.tree_util.register_pytree_node(cls, _flatten, _unflatten)
        owner = next((parent for parent in cls.__mro__ if core in vars(parent)), None)
        if owner is None:
            raise UserError(f"{cls.__name__} has no method '{core}' to be its core")
        if owner is cls or not issubclass(owner, Game):  # what comes from another game has the rule already
            setattr(cls, core, _keeping_finished_games(getattr(cls, core)))

    @property
    def params(self) -> PyTree:
        """Arrays that the game reads, such as an opponent's weights. They are traced: new values compile nothing.

        Keep them in a `ByValue` field, so that games with different arrays are unequal.
        """
        return None

    def with_params(self, params: PyTree) -> Self:
        """The game with other `params`. It must not look at their leaves, for which JAX may give placeholders."""
        if params is not None:
            raise UserError(f"{type(self).__name__} has no with_params, so it takes no params")
        return self

    def without_params(self) -> Self:
        """The static part: all that a compiled program depends on, beside the shapes of `params`."""
        return self.with_params(None)

    @abstractmethod
    def init(self, key: Key[Array, ""]) -> State:
        """A new game."""

    @abstractmethod
    def step(self, state: State, action: Int[Array, " tokens"], key: Key[Array, ""]) -> State:
        """Plays one action. An illegal one sets `invalid`."""

    @abstractmethod
    def observe(self, state: State) -> Float[Array, "..."]:
        """What a learning player may see."""

    @abstractmethod
    def outcome(self, state: State) -> Outcome:
        """How the game went, once it has terminated."""

    def legal_actions(self, state: State) -> Bool[Array, "*tokens vocabulary"]:
        """The actions that would not set `invalid`. For actions of several tokens, those that each position admits."""
        check_one_game(state)
        if self.grammar.length > 1:
            return jnp.asarray(_tokens_by_position(self.grammar))
        actions = jnp.arange(self.grammar.vocabulary, dtype=jnp.int32)[:, None]
        # The compiler keeps only the part of the step that decides `invalid`.
        invalid = jax.vmap(lambda action: self.step(state, action, jax.random.key(0)).invalid)(actions)
        return ~invalid | state.terminated

    def check_action(self, action: Any) -> Int[np.ndarray, " tokens"]:
        """On the host: the action as `step` takes it, or an error that names the token at fault."""
        grammar, tokens = self.grammar, np.asarray(action)
        if grammar.length == 1:
            return grammar.check_choice(action)
        if tokens.shape != (grammar.length,) or tokens.dtype.kind not in "iu":
            raise UserError(f"an action is {grammar.length} whole numbers, not {action}")
        if (position := grammar.first_error(tokens.tolist())) is not None:
            raise UserError(f"token {tokens[position]} cannot stand at position {position} of {tokens.tolist()}")
        return grammar.padded(tokens)

    def observation_bounds(self) -> tuple[Float[ArrayLike, "..."], Float[ArrayLike, "..."]]:
        """The least and the most that an observation can be. Both broadcast to its shape."""
        largest = np.finfo(np.float32).max  # Gymnasium's checker warns of infinite bounds
        return -largest, largest

    def features(self) -> Features:
        """Tables for the network."""
        return Features({})

    def features_like(self, tables: Collection[str]) -> Features:
        """Features for a network that was trained, under other rules, with tables of these names."""
        return self.features()

    def progress(self, state: State) -> dict[str, Array]:
        """Named scalars whose changes a training config may reward, beside `won`, `score` and `turns`."""
        return {}

    def imagine(self, state: State, key: Key[Array, ""]) -> State:
        """The state with all that the observation hides guessed anew. By default nothing is hidden."""
        return state

    def kind(self, state: State) -> Int[Array, ""]:
        """An index into `kinds`."""
        return jnp.int32(0)

    def with_rules(self, rules: Any) -> Self:
        """The same game, of the same class, under other rules."""
        return replace(self, rules=rules)  # type: ignore[type-var]

    def against(self, policy: Any) -> "Game":
        """This side's game against a policy of the other side, whose parameters become the game's `params`."""
        raise UserError(f"the {self.name} game has one player and no other side, so it takes no opponent")

    def other_side(self, policy: Any = None) -> "Game":
        """The other side's game, against a policy of this side, or else its default opponent."""
        raise UserError(f"the {self.name} game has no other side to play")

    def describe_opponents(self) -> dict[str, Any]:
        """The opponents that the rules do not describe, as JSON data."""
        return {}

    def levels_in(self, rules: dict[str, Any]) -> tuple[str, ...]:
        """Checksums of the fixed levels, such as mazes, in described rules: one for each kind, or the only one."""
        return ()

    def split_for_validation(self) -> tuple["Game", "Game"]:
        """The game to train on and the game to validate on. They differ if there are levels to hold out."""
        return self, self

    def one_by_one(self) -> list[tuple["Game", float]]:
        """The game against each of its opponents alone, and that opponent's share of the envs."""
        return [(self, 1.0)]

    def init_envs(self, episode_keys: UInt32[Array, "envs 2"]) -> State:
        """`init` for a batch of episodes. Only a game that treats its envs differently replaces this."""
        return jax.vmap(self.init)(jax.vmap(start_key)(typed_keys(episode_keys)))

    def step_envs(
        self,
        episode_keys: UInt32[Array, "envs 2"],
        states: State,
        actions: Int[Array, "envs tokens"],
        keys: Key[Array, " envs"],
    ) -> State:
        """Likewise, `step`."""
        return jax.vmap(self.step)(states, actions, keys)

    @property
    def class_name(self) -> str:
        """What tells a variant from the game whose name it keeps, such as `Misere(BattleGame)`."""
        return class_name(type(self))


def class_name(kind: type) -> str:
    """The name of a class, with those of the concrete classes that it is built on."""
    parents = [class_name(base) for base in kind.__bases__ if isinstance(base, ABCMeta) and not isabstract(base)]
    return f"{kind.__name__}({', '.join(parents)})" if parents else kind.__name__


def _flatten(game: Game) -> tuple[tuple[PyTree], Game]:
    params = game.params
    return (params,), game if params is None else game.without_params()


def _unflatten(static: Game, children: tuple[PyTree]) -> Game:
    (params,) = children
    return static if params is None else static.with_params(params)


def _keeping_finished_games(step: Callable[..., State]) -> Callable[..., State]:
    @wraps(step)
    def with_rule(game: Game, state: State, *arguments: Any, **keywords: Any) -> State:
        after = step(game, state, *arguments, **keywords)
        return select(state.terminated | state.truncated, state._replace(reward=jnp.zeros_like(state.reward)), after)

    return with_rule


def _tokens_by_position(grammar: Grammar) -> Bool[np.ndarray, "tokens vocabulary"]:
    reachable = np.zeros(1, int)
    rows = []
    for masks in grammar.masks:
        rows.append(masks[reachable].any(0))
        reachable = np.unique(grammar.transitions[reachable][masks[reachable]])
    return np.stack(rows)


def random_action(
    game: Game, state: State, key: Key[Array, ""], illegal_logit: float = -100.0
) -> Int[Array, " tokens"]:
    """An action in the grammar. Illegal tokens have this logit, and legal ones 0."""
    grammar = game.grammar
    legal = game.legal_actions(state).reshape(grammar.length, grammar.vocabulary)
    noise = jax.random.gumbel(key, legal.shape, jnp.float32)

    def emit(grammar_state: Int[Array, ""], position: tuple[Array, Array]) -> tuple[Array, Array]:
        masks, scores = position
        token = jnp.where(masks[grammar_state], scores, -jnp.inf).argmax().astype(jnp.int32)
        return jnp.asarray(grammar.transitions, jnp.int32)[grammar_state, token], token

    scores = jnp.where(legal, noise, noise + illegal_logit)
    return jax.lax.scan(emit, jnp.int32(0), (jnp.asarray(grammar.masks), scores))[1]


@jax.jit
def _first_observation(game: Game) -> Float[Array, "..."]:
    return game.observe(game.init(jax.random.key(0)))


def observation_shape(game: Game) -> tuple[int, ...]:
    return _first_observation.eval_shape(game).shape


def check_is_game(game: Any) -> None:
    if not isinstance(game, Game):
        found = f"the class {game.__name__}" if isinstance(game, type) else f"an instance of {type(game).__name__}"
        raise UserError(f"a game must be an instance of a subclass of policy_jax.Game, not {found}")


def describe_game(game: Game) -> dict[str, Any]:
    """The game, its class and its rules as JSON data, which every saved file carries."""
    rules = {name: value for name, value in asdict(game.rules).items() if name not in game.added_rules or value}
    return json.loads(json.dumps({"name": game.name, "class": game.class_name, "rules": rules}))


def every_rule(game: Game, described: dict[str, Any] | None = None) -> dict[str, Any]:
    """The rules that `describe_game` gave, by default for this game, with the added ones that it left out as off."""
    return dict.fromkeys(game.added_rules, False) | (describe_game(game)["rules"] if described is None else described)


def levels_of(game: Game) -> tuple[str, ...]:
    return game.levels_in(describe_game(game)["rules"])


def check_made_for(description: dict[str, Any], game: Game, name: str) -> None:
    """Refuses a built-in policy or a dataset that was made for other rules. Only the opponent may differ."""
    if description["name"] != game.name:
        raise UserError(f"{name} plays the {description['name']} game, not {game.name}")
    if changes := differences(description["rules"], describe_game(game)["rules"], ignore=game.opponent_rules):
        raise UserError(f"{name} was made under other rules: there, {'; '.join(changes[:3])}")
