"""A search's state, and the file from which it resumes."""

import json
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Float, PyTree

from mousehive_core.errors import UserError
from mousehive_core.files import atomic, check_format, reporting_damage
from policy_jax.identity import check_same_work

History: TypeAlias = Float[np.ndarray, "generations columns"]
FORMAT_VERSION = 1
WHAT = "an evolution checkpoint"


class Stop(IntEnum):
    """Why a search cannot go on."""

    NONE = 0
    NO_SPREAD = 1
    ILL_CONDITIONED = 2
    FLAT = 3
    OVERFLOW = 4


class SearchState(NamedTuple):
    """The space and the keys are here, not in the program, so that another seed or start compiles nothing.

    Attributes:
        space: where to search. It is not saved.
        key_data: the root keys of the algorithm and of the games.
        algorithm: the algorithm's own state.
        best: the answer so far.
        generation: how many have been evaluated.
        flat_generations: for how many in a row every individual has had the same fitness.
        stop: a `Stop`.
    """

    space: PyTree
    key_data: PyTree
    algorithm: PyTree
    best: PyTree
    generation: Any = np.int32(0)
    flat_generations: Any = np.int32(0)
    stop: Any = np.int32(Stop.NONE)

    def is_finite(self) -> bool:
        return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((self.algorithm, self.best)))


def save(path: Path, identity: dict[str, Any], state: SearchState, history: History) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "run": identity,
        "flat_generations": int(state.flat_generations),
        "stop": Stop(int(state.stop)).name,
    }
    with atomic(path, overwrite=True) as draft, open(draft, "wb") as file:
        np.savez(file, *jax.tree.leaves((state.algorithm, state.best, history)), header=json.dumps(header))


def read(path: Path) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The header and the arrays of any search."""
    with open(path, "rb") as file:
        try:
            with np.load(file, allow_pickle=False) as stored:
                header = json.loads(str(stored["header"]))
                arrays = [stored[f"arr_{index}"] for index in range(len(stored.files) - 1)]
        except Exception as error:  # NumPy and zipfile report a damaged file in many ways
            raise UserError(f"{path} is damaged, or is not {WHAT}") from error
    check_format(header, FORMAT_VERSION, path)
    with reporting_damage(path, WHAT):
        return header | {"run": {**header["run"]}}, arrays


def load(path: Path, identity: dict[str, Any], first: SearchState, columns: int) -> tuple[SearchState, History]:
    """Refuses the checkpoint of another search. `first` is this one's state before any generation."""
    header, arrays = read(path)
    # Release 0.1 stored no precision, no rank, no count of flat generations and no stop.
    check_same_work(path, header["run"], identity, may_be_absent=["precision", "rank"])
    wanted, structure = jax.tree.flatten((first.algorithm, first.best))
    with reporting_damage(path, WHAT):
        *leaves, history = arrays
        if [leaf.shape for leaf in leaves] != [leaf.shape for leaf in wanted] or history.shape[1:] != (columns,):
            raise ValueError("its arrays have the wrong shapes")
        leaves = [leaf.astype(like.dtype) for leaf, like in zip(leaves, wanted, strict=True)]
        algorithm, best = jax.tree.unflatten(structure, leaves)
        state = first._replace(
            algorithm=algorithm,
            best=best,
            generation=np.int32(len(history)),
            flat_generations=np.int32(header.get("flat_generations", 0)),
            stop=np.int32(Stop[header.get("stop", "NONE")]),
        )
        history = history.astype(np.float64)
    if not state.is_finite():
        raise UserError(f"cannot resume {path}, since its state is not finite: start the search again elsewhere")
    return state, history
