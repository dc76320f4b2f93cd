"""`mousehive.evolve`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import policy_jax
from mousehive.api.arguments import Config, config_keys, given, read_options, resuming, take_game, user_errors
from mousehive.api.callbacks import SILENT, Callbacks
from mousehive.api.coevolution import coevolve
from mousehive.api.contenders import Contender, Network, Weights
from mousehive.api.evolved import Evolution
from mousehive.api.maze_evolution import evolve_mazes
from mousehive.api.search_defaults import CHECKPOINT_FILE, with_defaults
from mousehive.options.evolution import MAZE, EvolveOptions, unused_search_keys
from mousehive.targets import TARGETS
from mousehive_core.commands import refuse_unused
from mousehive_core.errors import UserError
from policy_jax import Game, Policy, hosts
from policy_jax.resuming import Layout, claimed, lock_name

if TYPE_CHECKING:  # Flax takes seconds to import, and only a network needs it
    import flax.linen as nn

LAYOUT = Layout(CHECKPOINT_FILE, progress=CHECKPOINT_FILE, preparations=(lock_name(CHECKPOINT_FILE),))


def evolve(
    config: Config = None,
    *,
    network: "nn.Module | None" = None,
    seed: int | None = None,
    out: str | Path | None = None,
    callbacks: Callbacks = SILENT,
    **changes: Any,
) -> Evolution:
    """Evolves a target's weights, and compares them with the defaults on held-out games.

    Args:
        config: a target's name, a YAML file, or a dict.
        network: any Flax module of `(observations, tokens) -> (logits, values)`. It makes the target `network`.
        out: a folder to save in. If it holds an earlier search, that goes on, unless `resume=False`.
        changes: any of the command's settings, which win over the config's. `game` and `policy` may be objects.
    """
    if isinstance(config, str) and config in (*TARGETS, "network", MAZE):
        config = {"target": config}
    changes |= given(seed=seed, out=out)
    hero = changes["policy"] if isinstance(changes.get("policy"), Policy) else None
    if hero:
        changes["policy"] = hero.name
    if network is not None:
        config = {"target": "network"} | config_keys(EvolveOptions, config)
    game, config = take_game(EvolveOptions, config, changes)
    options = read_options(EvolveOptions, config, changes, replaces_model=network is not None)
    if network is not None and options.target != "network":
        raise UserError(f"network has no effect on the target '{options.target}'")
    with user_errors():
        return run_evolution(resuming(options), callbacks, game, network, hero)


def run_evolution(
    options: EvolveOptions,
    callbacks: Callbacks,
    game: Game | None = None,
    network: "nn.Module | None" = None,
    hero: Policy | None = None,
) -> Evolution:
    """`evolve`, once its settings are read. `hero` is the policy that `options.policy` names, if the caller has it."""
    chosen, options = options.model_fields_set, with_defaults(options)
    with ExitStack() as held:
        with hosts.first_host_first():
            if hosts.is_first():
                if options.out:
                    held.enter_context(claimed(options.out, LAYOUT, options.resume))
                # A checkpoint refuses all but its own settings, whether they are used or not.
                if not (options.out and (options.out / CHECKPOINT_FILE).exists()):
                    unused = unused_search_keys(options.algorithm, options.target)
                    refuse_unused(chosen, unused, f"on the algorithm {options.algorithm}, for this target")
        if options.target == MAZE:
            return evolve_mazes(options, callbacks, game, hero)
        run = coevolve if options.coevolve else _evolve_alone
        return run(_contender(options, game, network, hero), callbacks)


def _contender(
    options: EvolveOptions, game: Game | None, network: "nn.Module | None", hero: Policy | None
) -> Contender:
    if options.target != "network":
        return Weights.of(options, game, hero)
    from mousehive.api.starting import first_model

    return Network.of(options, *first_model(options, game, network))


def _evolve_alone(contender: Contender, callbacks: Callbacks) -> Evolution:
    options, fitness = contender.options, contender.fitness()
    result = policy_jax.evolve(
        fitness,
        settings=options.search,
        seed=options.seed,
        checkpoint=options.out and options.out / CHECKPOINT_FILE,
        identity=contender.identity(),
        on_generation=callbacks.on_generation,
        **contender.space(),
    )
    return contender.finish(result, fitness)
