"""Turns a name, a path or `module:function` into a policy, and finds the game that it belongs to."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any, overload

from mousehive.options import GameOptions, PlayerOptions
from mousehive.saved_weights import RESULT_FILE, load_result
from mousehive.table import GAMES, SHIPPED, change_rules, choose, load_game, make_game
from mousehive.targets import TARGETS
from mousehive_pi.errors import UserError
from policy_jax import Game, Policy

SEARCH = "+search"


@dataclass(frozen=True, eq=False)
class Recipe:
    """A policy that is built once its game is known, as `rollout` does by itself.

    Attributes:
        game: for a saved policy, the game and rules that it was made for.
    """

    build: Callable[[Game], Policy]
    game: Game | None = None
    _built: dict[Game, Policy] = field(default_factory=dict, repr=False)

    def for_game(self, game: Game) -> Policy:
        if game not in self._built:
            self._built[game] = self.build(game)
        return self._built[game]


def _configured(name: str, build: Callable[..., Policy], settings: dict[str, Any], *arguments: Any) -> Policy:
    for setting in settings:
        if setting not in inspect.signature(build).parameters:
            raise UserError(f"the policy '{name}' has no setting '{setting}'")
    return build(*arguments, **settings)


def _built_in(name: str, settings: dict[str, Any]) -> Recipe:
    def build(game: Game) -> Policy:
        return _configured(name, choose(f"{game.name} policy", GAMES[game.name].policies, name), settings, game)

    return Recipe(build)


def _imported(name: str, settings: dict[str, Any]) -> Recipe:
    source, _, attribute = name.rpartition(":")
    folder, module = (Path(source).parent, Path(source).stem) if source.endswith(".py") else (Path(), source)
    sys.path.append(str(folder.resolve()))
    try:
        found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError, SyntaxError, ValueError, TypeError) as error:
        raise UserError(f"cannot load the policy '{name}': {error}") from error
    if not callable(found):
        raise UserError(f"'{name}' is not a function of (params, states, keys)")
    policy = replace(found, name=name) if isinstance(found, Policy) else Policy(found, name=name)
    return Recipe(lambda _: _configured(name, lambda: policy, settings))


def _evolved(path: Path, settings: dict[str, Any]) -> Recipe:
    saved = load_result(path)
    target = choose("target", TARGETS, saved.target)
    home = target.setup(saved.game, saved.weights, **saved.settings)[0]

    def build(game: Game) -> Policy:
        if game.name != home.name:
            raise UserError(f"{path} holds weights for the {home.name} game, not for {game.name}")
        if unknown := settings.keys() - ({"depth"} if game.name == "hive" else set()):
            raise UserError(f"the policy '{path}' has no setting '{unknown.pop()}'")
        with_weights, policy = target.setup(game, saved.weights, **saved.settings | settings)
        if with_weights != game:
            raise UserError(f"{path} holds the swarm's weights, which are rules: give it as --swarm, or play `.game`")
        return replace(policy, name=str(path))

    return Recipe(build, home)


def _network(source: str, search: bool, settings: dict[str, Any]) -> Recipe:
    """A checkpoint, a shipped model, or `transformer` for whichever is shipped for the game."""
    from mousehive import networks  # Flax and Orbax take seconds to import

    name = source + SEARCH * search

    def build(game: Game, model: Any) -> Policy:
        return _configured(name, networks.searching if search else networks.sampling, settings, model, game, name)

    if source == "transformer":
        return Recipe(lambda game: build(game, networks.shipped_for(game)))
    model = networks.open_player(source)
    return Recipe(lambda game: build(game, model), load_game(model.spec.game))


def find_policy(name_or_path: str | Path, **settings: Any) -> Recipe:
    name = str(name_or_path)
    names = dict.fromkeys(name for entry in GAMES.values() for name in entry.policies)
    if name.lower() in names:
        return _built_in(name.lower(), settings)
    source, path = name.removesuffix(SEARCH), Path(name)
    if path.suffix.lower() == ".json" or (path / RESULT_FILE).exists():
        return _evolved(path, settings)
    if source in ("transformer", *SHIPPED) or Path(source).exists():
        return _network(source, source != name, settings)
    if ":" in name:
        return _imported(name, settings)
    choices = ", ".join([*names, "transformer", "transformer" + SEARCH])
    raise UserError(f"'{name}' is not a file, a module:function, or one of the policies {choices}")


@overload
def load_policy(name_or_path: str | Path, game: None = None, **settings: Any) -> Recipe: ...
@overload
def load_policy(name_or_path: str | Path, game: Game, **settings: Any) -> Policy: ...
def load_policy(name_or_path: str | Path, game: Game | None = None, **settings: Any) -> Policy | Recipe:
    """A policy for `rollout`. Given its game, it can also be called, as `policy(policy.params, states, keys)`.

    Settings go to the policy: `depth` for minimax; `temperature` and `top_k` for a network.
    """
    recipe = find_policy(name_or_path, **settings)
    return recipe if game is None else recipe.for_game(game)


def _game_name(options: GameOptions) -> str | None:
    return options.game or ("hive" if options.swarm else None)


def game_from(options: GameOptions, saved: Game | None = None) -> Game:
    """The game that the flags ask for; what they leave open comes from `saved`."""
    rule_names = GameOptions.model_fields.keys() - {"seed", "game", "rules", "swarm"}
    changes = options.model_dump(include=rule_names, exclude_none=True)
    if options.swarm:
        swarm = load_result(options.swarm)
        if swarm.target != "swarm":
            raise UserError(f"{options.swarm} holds the {swarm.target}'s weights, not the swarm's")
        changes = {"swarm_weights": swarm.weights} | changes
    if saved is None or options.rules or options.game not in (None, saved.name):
        return make_game(_game_name(options) or (saved.name if saved else None), options.rules, **changes)
    return change_rules(saved, **changes)


def game_and_policy(options: PlayerOptions) -> tuple[Game, Policy]:
    setting_names = PlayerOptions.model_fields.keys() - GameOptions.model_fields.keys() - {"policy"}
    entry = choose("game", GAMES, _game_name(options))
    name = options.policy or entry.default_policy or next(iter(entry.policies))
    recipe = find_policy(name, **options.model_dump(include=setting_names, exclude_none=True))
    game = game_from(options, recipe.game)
    return game, recipe.for_game(game)
