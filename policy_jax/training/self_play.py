"""Self-play: the two sides of a game take turns to learn, each against the other's latest and past selves."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from jaxtyping import PyTree

from mousehive_core.errors import UserError
from mousehive_core.files import remove
from policy_jax.nn import checkpoints
from policy_jax.opponents import OpponentPool, make_pool
from policy_jax.training.runs import read_progress
from policy_jax.training.settings import SelfPlaySettings
from policy_jax.training.trainer import OnCount, OnEvaluation, Trainer, ignore, writing

PAST_FOLDER = "past"


def rounds_in_pool(pool: int, rounds: int, now: int) -> list[int]:
    """For each place in a pool, the round whose weights it holds.

    The places are spread evenly over the whole run, and those whose round is still to come hold the latest weights.
    """
    if pool == 1:
        return [now]
    return [min(now, place * (rounds - 1) // (pool - 1)) for place in range(pool)]


class _Side:
    """One side's trainer, and the weights that the other side has met."""

    def __init__(self, name: str, trainer: Trainer, pool: int, rounds: int) -> None:
        self.name, self.trainer, self.pool, self.rounds, self.run = name, trainer, pool, rounds, trainer.runs[0]
        if not trainer.settings.reinforcement or trainer.stages[-1].steps < rounds:
            raise UserError(f"{rounds} rounds need at least as many reinforcement.steps of the {name} side")
        game = trainer.game
        self.game, self.fixed = (game.game, game.opponents) if isinstance(game, OpponentPool) else (game, ())
        self.policy = self.run.model.policy(self.game)
        self.past: dict[int, PyTree] = {}
        self.run.position.keeps_best = False  # validation plays none of the past selves, so it cannot say what is best

    def step_after(self, rounds: int) -> int:
        steps = self.trainer.stages[-1].steps
        return self.trainer.ends[-1] - steps + steps * rounds // self.rounds

    def _path(self, number: int) -> Path:
        assert self.run.folder
        return self.run.folder / PAST_FOLDER / str(number)

    def weights_for_pool(self, now: int) -> list[PyTree]:
        """This side stands still while the other learns, so a resumed round finds the same weights."""
        wanted = rounds_in_pool(self.pool, self.rounds, now)
        is_wanted_later = now in rounds_in_pool(self.pool, self.rounds, self.rounds - 1)[:-1]
        if is_wanted_later and self.run.folder and not self._path(now).exists():
            checkpoints.write(self._path(now), self.run.model)
        self.past[now] = self.run.model.variables
        for number in set(wanted) - self.past.keys():
            self.past[number] = checkpoints.load_model(self._path(number), self.run.model.network).variables
        self.past = {number: self.past[number] for number in wanted}
        return [self.past[number] for number in wanted]

    def learn(self, until: int, should_stop: Callable[[], bool], on_steps: OnCount, on_row: OnEvaluation) -> None:
        self.trainer.learn(until, should_stop, on_steps, lambda row: on_row({"side": self.name} | row))


class SelfPlay:
    """Alternates two trainers, one for each side of a game. Each keeps its optimiser and its one compiled program.

    Args:
        trainers: by the name of their side, in the order in which they learn. The opponents of one whose game is a
            pool stay in it, beside the other side's past selves.
    """

    def __init__(self, trainers: dict[str, Trainer], settings: SelfPlaySettings) -> None:
        self.settings = settings
        self.rounds = settings.rounds or min(trainer.stages[-1].steps for trainer in trainers.values())
        self.sides = [_Side(name, trainer, settings.pool, self.rounds) for name, trainer in trainers.items()]
        for side, other in self._pairs():  # so that what cannot be played is refused before any work
            side.trainer.other_side = other.trainer
            self._face(side, other, [other.run.model.variables] * settings.pool)

    def _pairs(self) -> list[tuple[_Side, _Side]]:
        first, second = self.sides
        return [(first, second), (second, first)]

    def _face(self, side: _Side, other: _Side, weights: list[PyTree]) -> None:
        past_selves = [replace(other.policy, params=variables) for variables in weights]
        side.trainer.face(make_pool(side.game, [*side.fixed, *past_selves * self.settings.weight]))

    def train(self, on_steps: OnCount = ignore, on_evaluation: OnEvaluation = ignore) -> None:
        """As `Trainer.train`. Each evaluation also names its `side`. Imitation stages come before the first round."""
        with writing([side.run for side in self.sides]) as should_stop:
            for side in self.sides:
                side.learn(side.step_after(0), should_stop, on_steps, on_evaluation)
            for number in range(self.rounds):
                for side, other in self._pairs():
                    end = side.step_after(number + 1)
                    if side.trainer.step < end:
                        self._face(side, other, other.weights_for_pool(number))
                        side.learn(end, should_stop, on_steps, on_evaluation)


def remove_unpaired_checkpoint(folders: list[Path]) -> None:
    """The two sides are saved together. A kill between the two writes leaves a checkpoint that cannot be resumed."""
    saved = [checkpoints.saved_steps(folder) for folder in folders]
    for own, other in saved, saved[::-1]:
        needed = read_progress(own[-1])[1].other_step if own else None
        if needed and needed > max((int(checkpoint.name) for checkpoint in other), default=0):
            remove(own[-1])
