"""How a workflow tells its caller what it is doing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

Advance: TypeAlias = Callable[[int], object]


def _ignore(*_: object) -> None:
    pass


def _no_bar(what: str, total: int | None, done: int) -> AbstractContextManager[Advance]:
    return nullcontext(_ignore)


@dataclass(frozen=True)
class Callbacks:
    """Each does nothing unless it is given: `Callbacks(on_evaluation=print)`.

    Attributes:
        on_message: gets a sentence for the user, such as how many samples were read.
        on_evaluation: gets each row of a training run's history, as it is made.
        on_generation: gets a generation's number, from 0, and its best and mean fitness.
        progress_bar: `(what, total, done)` gives a context for one long task, which yields a function that is
            called with each amount of work done. The total is None if it is unknown.
    """

    on_message: Callable[[str], object] = _ignore
    on_evaluation: Callable[[dict[str, Any]], object] = _ignore
    on_generation: Callable[[int, float, float], object] = _ignore
    progress_bar: Callable[[str, int | None, int], AbstractContextManager[Advance]] = _no_bar


SILENT = Callbacks()
