"""Training files of the original data generator, whose programs may hold loops that our decoder cannot emit."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mouse_jax.programs import check_program
from mouse_jax.rules import ORIGINAL
from mousehive_core.card import DECODER_GRAMMAR, DECODER_NUMS, END, FIRST_NUM, LOOP, MAX_TOKENS, STATE_DIM
from mousehive_core.errors import UserError, one_line
from mousehive_core.model_spec import check_observations
from policy_jax.data.datasets import Samples
from policy_jax.entry import Shard
from policy_jax.game import Game

RUNS_PER_SHARD = 8192
LOOP_TOKENS = {ORIGINAL.repeats[num - FIRST_NUM]: num for num in DECODER_NUMS}


def rewrite(program: list[int]) -> list[int] | None:
    """The same moves in the decoder's grammar, or None if they do not fit."""
    tokens, result = iter(program), []
    for token in tokens:
        if token == LOOP:
            count, direction = ORIGINAL.repeats[next(tokens) - FIRST_NUM], next(tokens)
            looped = max((repeats for repeats in LOOP_TOKENS if repeats <= count), default=0)
            result += [LOOP, LOOP_TOKENS[looped], direction] if looped else []
            result += [direction] * (count - looped)
        elif token != END:
            result.append(token)
    result += [END] * max(1, MAX_TOKENS - len(result))
    return result if len(result) == MAX_TOKENS and DECODER_GRAMMAR.first_error(result) is None else None


def _import_runs(runs: list[dict[str, Any]], first: int) -> Shard:
    """A sample for each program. Equal states get equal game numbers, and so stay on one side of a split."""
    observations, actions, rewritten, skipped = [], [], 0, 0
    for number, run in enumerate(runs, first):
        try:
            observation = np.array(run["state_vec"], np.float32).reshape(STATE_DIM)
            programs = [check_program(program).tolist() for program in run["programs"]]
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"entry {number} is not a state_vec of {STATE_DIM} numbers with programs: {one_line(error)}"
            ) from error
        for program in programs:
            action = rewrite(program)
            if action:
                observations.append(observation)
                actions.append(action)
                rewritten += action != program
            else:
                skipped += 1
    samples = Samples(
        np.array(observations, np.float32).reshape(-1, STATE_DIM),
        np.array(actions, np.int32).reshape(-1, MAX_TOKENS),
        game=np.array([zlib.crc32(observation.tobytes()) for observation in observations], np.int64),
        won=np.full(len(actions), np.nan, np.float32),
        weight=np.ones(len(actions), np.float32),
    )
    return samples, {"rewritten": rewritten, "skipped": skipped}


def read_shards(path: Path, game: Game) -> Iterator[Shard]:
    from policy_torch.files import read_data  # torch is optional, and slow to import

    data = read_data(path)
    runs = data.get("data") if isinstance(data, dict) else None
    if not isinstance(runs, list):
        raise UserError(f"{path} is not a training file of the original generator: it has no list under 'data'")
    constants = game.features().constants
    for first in range(0, len(runs), RUNS_PER_SHARD):
        samples, counts = _import_runs(runs[first : first + RUNS_PER_SHARD], first)
        if len(samples.game):
            check_observations(samples.observations, samples.observations.shape[1:], constants)
        yield samples, counts
