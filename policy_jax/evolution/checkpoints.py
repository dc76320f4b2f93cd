"""The file from which a search resumes."""

import json
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import Float

from mousehive_core.errors import UserError
from mousehive_core.files import atomic, check_format, reporting_damage
from policy_jax.evolution.algorithms import Stop
from policy_jax.evolution.search import SearchState
from policy_jax.identity import check_same_work

History: TypeAlias = Float[np.ndarray, "generations columns"]
FORMAT_VERSION = 1
WHAT = "an evolution checkpoint"


def is_finite(state: SearchState) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((state.algorithm, state.best)))


def save(path: Path, run: dict[str, Any], state: SearchState, history: History) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "run": run,
        "flat_generations": int(state.flat_generations),
        "stop": Stop(int(state.stop)).name,
    }
    with atomic(path, overwrite=True) as draft, open(draft, "wb") as file:
        np.savez(file, *jax.tree.leaves((state.algorithm, state.best, history)), header=json.dumps(header))


def _read(path: Path) -> tuple[Any, list[np.ndarray]]:
    with open(path, "rb") as file:
        try:
            with np.load(file, allow_pickle=False) as arrays:
                header = json.loads(str(arrays["header"]))
                return header, [arrays[f"arr_{index}"] for index in range(len(arrays.files) - 1)]
        except Exception as error:  # NumPy and zipfile report a damaged file in many ways
            raise UserError(f"{path} is damaged, or is not {WHAT}") from error


def stored_algorithm(path: Path) -> str:
    header, _ = _read(path)
    with reporting_damage(path, WHAT):
        return header["run"]["algorithm"]


def load(path: Path, run: dict[str, Any], first: SearchState, columns: int = 2) -> tuple[SearchState, History]:
    """Refuses the checkpoint of another `run`. `first` is this one's state before any generation."""
    header, arrays = _read(path)
    check_format(header, FORMAT_VERSION, path)
    with reporting_damage(path, WHAT):
        stored = {**header["run"]}
        # Release 0.1 stored no stop, no count of flat generations, no precision and no rank.
        stop = Stop[header.get("stop", "NONE")]
        flat_generations = np.int32(header.get("flat_generations", 0))
    check_same_work(path, stored, run, may_be_absent=["precision", "rank"])

    wanted, structure = jax.tree.flatten((first.algorithm, first.best))
    with reporting_damage(path, WHAT):
        *leaves, history = arrays
        if [leaf.shape for leaf in leaves] != [leaf.shape for leaf in wanted] or history.shape[1:] != (columns,):
            raise ValueError("its arrays have the wrong shapes")
        leaves = [leaf.astype(like.dtype) for leaf, like in zip(leaves, wanted, strict=True)]
        history = history.astype(np.float64)
    algorithm, best = jax.tree.unflatten(structure, leaves)
    counts: dict[str, Any] = {
        "generation": np.int32(len(history)),
        "flat_generations": flat_generations,
        "stop": np.int32(stop),
    }
    state = first._replace(algorithm=algorithm, best=best, **counts)
    if not is_finite(state):
        raise UserError(f"cannot resume {path}, since its state is not finite: start the search again elsewhere")
    return state, history
