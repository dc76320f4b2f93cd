"""What commands show while they work."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from mousehive.api.callbacks import Callbacks
from mousehive.options.values import Cluster
from mousehive_core.errors import UserError
from mousehive_core.files import check_suffix, refuse_existing
from policy_jax import Policy, devices, hosts

NOT_PRINTED = "side", "combination", "seed", "stage", "step", "samples", "seconds"


@contextmanager
def progress_bar(what: str, total: int | None, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. It is drawn on standard error, and only on a terminal."""
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(what, total=total, completed=done)
        yield lambda count: progress.advance(task, count)


def _print_now(message: str) -> None:
    print(message, flush=True)


def _print_evaluation(row: dict[str, Any]) -> None:
    seed = f"seed {row['seed']}, " if "seed" in row else ""
    side = f"{row['side']}, " if "side" in row else ""
    combination = f"{row['combination']}, " if "combination" in row else ""
    figures = "  ".join(f"{name} {value:.4g}" for name, value in row.items() if name not in NOT_PRINTED)
    _print_now(f"{combination}{side}{seed}{row['stage']} step {row['step']}, {row['seconds']:.0f} s:  {figures}")


def _print_generation(generation: int, best: float, mean: float) -> None:
    _print_now(f"generation {generation + 1:3}   best {best:8.3f}   mean {mean:8.3f}")


def check_devices(policies: Iterable[Policy], cluster: Cluster | None) -> None:
    """Refuses a cluster that these policies cannot use, and points out a GPU that JAX has missed."""
    for policy in policies:
        if cluster and policy.on_host:
            raise UserError(f"{policy.name} does not run in JAX, so it cannot be spread over a cluster")
    advice = devices.unused_gpu_advice()
    if advice:
        print(advice, file=sys.stderr)


TERMINAL = Callbacks(_print_now, _print_evaluation, _print_generation, progress_bar)


def output_file(path: Path | None, suffixes: tuple[str, ...], overwrite: bool) -> Path | None:
    """The file that this host is to write, if any. All hosts refuse a bad one before the work begins."""
    with hosts.first_host_first():
        if not (path and hosts.is_first()):
            return None
        check_suffix(path, suffixes)
        refuse_existing(path, overwrite)
        return path
