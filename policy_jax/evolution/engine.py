"""The loop of generations, with its checkpoints."""

import json
import time
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float, Key, PyTree

from mousehive_pi.errors import UserError
from mousehive_pi.files import atomic, check_format, local_path
from mousehive_pi.settings import check_unchanged
from policy_jax import devices
from policy_jax.evolution.algorithms import Space, make_algorithm
from policy_jax.evolution.fitness import FunctionFitness, PopulationFitness
from policy_jax.evolution.settings import EvolutionSettings
from policy_jax.randomness import Purpose, root_key

FORMAT_VERSION = 1
MAX_GENES = 500_000_000  # in one population: 2 GB
CHECKPOINT_SECONDS = 2


@dataclass(frozen=True)
class Evolved:
    """The result of a search.

    Attributes:
        best: the last generation's best individual; for an evolution strategy, its final mean.
        history: each generation's best and mean fitness.
        seconds: time spent searching, without `compile_seconds`.
    """

    best: PyTree
    history: Float[np.ndarray, "generations 2"]
    seconds: float
    compile_seconds: float


def _space(start: PyTree, lower: PyTree, upper: PyTree) -> Space:
    def flat(bound: PyTree) -> Array:
        per_leaf = jax.tree.broadcast(bound, start)
        return ravel_pytree(jax.tree.map(lambda b, leaf: jnp.full(leaf.shape, b, jnp.float32), per_leaf, start))[0]

    space = Space(flat(start), flat(lower), flat(upper))
    for gene in np.flatnonzero(~(space.lower <= space.upper))[:1]:
        raise UserError(f"the bounds of weight {gene} are crossed: {space.lower[gene]:g} to {space.upper[gene]:g}")
    return space._replace(start=space.clip(space.start))


def _save(path: Path, header: dict[str, Any], progress: PyTree) -> None:
    with atomic(path, overwrite=True) as draft, open(draft, "wb") as file:
        np.savez(file, *jax.tree.leaves(progress), header=json.dumps({"format_version": FORMAT_VERSION, "run": header}))


def _load(path: Path, header: dict[str, Any], like: PyTree) -> PyTree:
    try:
        with np.load(path, allow_pickle=False) as file:
            stored = json.loads(str(file["header"]))
            leaves = [file[f"arr_{index}"] for index in range(len(file.files) - 1)]
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is damaged, or is not an evolution checkpoint") from error
    check_format(stored, FORMAT_VERSION, path)
    check_unchanged(stored["run"], header, path)
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def evolve(
    fitness: Callable[[PyTree, Key[Array, ""]], Float[ArrayLike, ""]] | PopulationFitness,
    start: PyTree,
    settings: EvolutionSettings | None = None,
    *,
    lower: PyTree = -np.inf,
    upper: PyTree = np.inf,
    maximise: bool = True,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    identity: dict[str, Any] | None = None,
    on_generation: Callable[[int, float, float], object] | None = None,
) -> Evolved:
    """Searches for the weights with the best fitness. A NaN fitness is worse than any other.

    Args:
        fitness: a JAX function of one individual and a key. Individuals are float32 pytrees like `start`.
        lower, upper: bounds, as one number or as a pytree like `start`.
        checkpoint: a file that the search keeps up to date, and resumes from if it exists.
        identity: anything else, as JSON data, that must be the same for a search to resume.
        on_generation: called with each generation's number, best fitness and mean fitness.
    """
    devices.use_all_cores()
    began, settings = time.perf_counter(), settings or EvolutionSettings()
    start = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), start)
    space, unravel = _space(start, lower, upper), ravel_pytree(start)[1]
    if settings.population * len(space.start) > MAX_GENES:
        raise UserError(f"population x weights is past the limit of {MAX_GENES:,}: use a smaller population")
    if not isinstance(fitness, PopulationFitness):
        fitness = FunctionFitness(fitness, len(space.start))
    algorithm = make_algorithm(settings, space)

    @jax.jit
    def ask(state: PyTree, generation: int) -> tuple[PyTree, Key[Array, ""]]:
        games = jax.random.fold_in(root_key(seed, Purpose.TUNING), generation * settings.fresh_games)
        return jax.vmap(unravel)(algorithm.population(state)), games

    def key(generation: int) -> Key[Array, ""]:
        return jax.random.fold_in(root_key(seed, Purpose.OPTIMISER), generation)

    tell = jax.jit(lambda state, costs, generation: algorithm.advance(key(generation + 1), state, costs))
    state, best, history = jax.device_get(jax.jit(algorithm.init)(key(0))), space.start, np.zeros((0, 2))
    header = settings.model_dump(exclude={"generations"}) | (identity or {})
    header |= {"seed": seed, "maximise": maximise, "start and bounds": zlib.crc32(np.stack(space).tobytes())}
    if checkpoint and local_path(checkpoint).exists():
        state, best, history = _load(local_path(checkpoint), header, (state, best, history))
    fitness.compile(*ask(state, 0))
    tell(state, np.zeros(settings.population, np.float32), 0)

    ready = saved = time.perf_counter()
    for generation in range(len(history), settings.generations):
        scores = np.asarray(fitness(*ask(state, generation)), np.float64)
        if np.isnan(scores).all():
            raise UserError(f"every individual's fitness was NaN in generation {generation}")
        costs = np.nan_to_num((-scores if maximise else scores).astype(np.float32), nan=np.inf)
        champion = algorithm.population(state)[costs.argmin()] if np.isnan(scores).any() else None
        state, best = jax.device_get(tell(state, costs, generation))
        # A mean is never evaluated, so beside NaNs it cannot be trusted.
        best = best if champion is None else champion
        history = np.vstack([history, (scores[costs.argmin()], np.nanmean(scores))])
        if checkpoint and (time.perf_counter() - saved > CHECKPOINT_SECONDS or len(history) == settings.generations):
            _save(Path(checkpoint), header, (state, best, history))
            saved = time.perf_counter()
        if on_generation:
            on_generation(generation, *history[-1])
    return Evolved(unravel(best), history, time.perf_counter() - ready, ready - began)
