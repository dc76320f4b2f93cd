"""Turns a name, a path or `module:function` into a policy, and finds the game that it belongs to."""

import inspect
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, overload

from mousehive.loading.importing import import_source
from mousehive.loading.names import BUILT_IN, SEARCH, built_in_name
from mousehive.loading.saved_weights import RESULT_FILE, load_result
from mousehive.options.game import GameOptions, PlayerOptions
from mousehive.table import GAMES, SHIPPED, change_rules, choose, make_game
from mousehive.targets import TARGETS
from mousehive_core.errors import UserError, one_line
from mousehive_core.files import local_path
from policy_jax import Game, Policy

NETWORKS = "transformer", *SHIPPED


@dataclass(frozen=True, eq=False)
class PolicyFactory:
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
    parameters = inspect.signature(build).parameters
    for setting, value in settings.items():
        if setting not in parameters:
            raise UserError(f"the policy '{name}' has no setting '{setting}'")
        if isinstance(default := parameters[setting].default, tuple) and len(value) != len(default):
            raise UserError(f"the policy '{name}' takes {len(default)} {setting}, not {len(value)}")
    return build(*arguments, **settings)


def _built_in(name: str, settings: dict[str, Any]) -> PolicyFactory:
    def build(game: Game) -> Policy:
        policy = _configured(name, choose(f"{game.name} policy", GAMES[game.name].policies, name), settings, game)
        numbers = {setting: value for setting, value in settings.items() if isinstance(value, int | float)}
        return replace(policy, game=game, settings=numbers | policy.settings)  # a user's own game may set neither

    return PolicyFactory(build)


def _imported(name: str, settings: dict[str, Any]) -> PolicyFactory:
    source, _, attribute = name.rpartition(":")
    try:
        found = getattr(module := import_source(source), attribute)
    except (ImportError, AttributeError, SyntaxError, ValueError, TypeError, OSError) as error:
        raise UserError(f"cannot load the policy '{name}': {one_line(error)}") from error
    if not callable(found):
        raise UserError(f"'{name}' is not a function of (params, states, keys)")
    policy = found if isinstance(found, Policy) else Policy(found)
    file = getattr(module, "__file__", None)
    checksum = {"the file's checksum": file and zlib.crc32(Path(file).read_bytes())}
    policy = replace(policy, name=name, settings=policy.settings | checksum)
    return PolicyFactory(lambda game: _configured(name, lambda: policy.for_game(game), settings), policy.game)


def _evolved(path: Path, settings: dict[str, Any]) -> PolicyFactory:
    saved = load_result(path)
    target, home = TARGETS[saved.target], saved.game

    def build(game: Game) -> Policy:
        if game.name != home.name:
            raise UserError(f"{path} holds weights for the {home.name} game, not for {game.name}")
        if unknown := settings.keys() - set(target.policy_settings):
            raise UserError(f"the policy '{path}' has no setting '{unknown.pop()}'")
        with_weights, policy = target.setup(game, saved.weights, **saved.settings | settings)
        if with_weights != game:
            raise UserError(f"{path} holds the swarm's weights, which are rules: give it as --swarm, or play `.game`")
        return replace(policy, name=str(path))

    return PolicyFactory(build, home)


def _network(source: str | Path, search: bool, settings: dict[str, Any]) -> PolicyFactory:
    """A checkpoint, a shipped model, or `transformer` for whichever is shipped for the game."""
    from mousehive.loading import models  # Flax and Orbax take seconds to import

    shipped = built_in_name(source, NETWORKS)
    name = (shipped or str(source)) + SEARCH * search

    def build(game: Game, model: Any) -> Policy:
        return _configured(name, models.searching if search else models.sampling, settings, model, game, name)

    if shipped == "transformer":
        return PolicyFactory(lambda game: build(game, models.shipped_for(game)))
    model = models.open_player(source)
    return PolicyFactory(lambda game: build(game, model), models.game_of(model.spec))


def _is_network(source: str | Path) -> bool:
    return bool(built_in_name(source, NETWORKS)) or local_path(source).exists()


def find_policy(name_or_path: str | Path, **settings: Any) -> PolicyFactory:
    names = dict.fromkeys(name for entry in GAMES.values() for name in entry.policies)
    if built_in := built_in_name(name_or_path, names):
        return _built_in(built_in, settings)
    name, path = str(name_or_path), local_path(name_or_path)
    if (path / RESULT_FILE).exists() or (path.suffix.lower() == ".json" and not path.is_dir()):
        return _evolved(path, settings)
    searched = type(name_or_path)(name.removesuffix(SEARCH))
    if name.endswith(SEARCH) and _is_network(searched):
        if path.exists():
            raise UserError(
                f"'{name}' is both a folder here and a search with '{searched}': say {name}/ for the folder"
            )
        return _network(searched, True, settings)
    if _is_network(name_or_path):
        return _network(name_or_path, False, settings)
    if ":" in name and not name.startswith(BUILT_IN):
        return _imported(name, settings)
    choices = ", ".join([*names, "transformer", "transformer" + SEARCH])
    raise UserError(f"'{name}' is not a file, a module:function, or one of the policies {choices}")


@overload
def load_policy(name_or_path: str | Path, game: None = None, **settings: Any) -> PolicyFactory: ...
@overload
def load_policy(name_or_path: str | Path, game: Game, **settings: Any) -> Policy: ...
def load_policy(name_or_path: str | Path, game: Game | None = None, **settings: Any) -> Policy | PolicyFactory:
    """A policy for `rollout`. Given its game, it can also be called, as `policy(policy.params, states, keys)`.

    Settings go to the policy: `depth` for minimax; `temperature`, `top_k` and `precision` for a network.
    """
    recipe = find_policy(name_or_path, **settings)
    return recipe if game is None else recipe.for_game(game)


def _game_name(options: GameOptions) -> str | None:
    return options.game or (TARGETS["swarm"].game if options.swarm else None)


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
    return change_rules(saved, **changes) if changes else saved


def game_and_policy(options: PlayerOptions) -> tuple[Game, Policy]:
    setting_names = PlayerOptions.model_fields.keys() - GameOptions.model_fields.keys() - {"policy"}
    entry = choose("game", GAMES, _game_name(options))
    default = BUILT_IN + (entry.default_policy or next(iter(entry.policies)))
    name = default if options.policy is None else options.policy
    recipe = find_policy(name, **options.model_dump(include=setting_names, exclude_none=True))
    game = game_from(options, recipe.game)
    return game, recipe.for_game(game)
