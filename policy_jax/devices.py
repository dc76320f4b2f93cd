"""Which devices do the work, and the one place that chooses between the CPU's path and the accelerator's.

Traced code is chosen by `by_platform`. Sizes are chosen by `tuning`, from the mesh. A job calls its programs within
`compiling_for`, which decides whether their short loops are unrolled.
"""

import logging
import os
import re
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import jax
import numpy as np
from jax.experimental.layout import Layout, with_layout_constraint
from jax.experimental.xla_metadata import set_xla_metadata
from jax.sharding import Mesh

T = TypeVar("T")
AXIS = "devices"
# On an H100, unrolling adds 25 to 60 s of compiling, which rollouts and PPO win back in 90 to 200 million turns.
LONG_JOB_TURNS = 2**27

_log = logging.getLogger(__name__)
_log.propagate = False  # some libraries give the root logger a handler, which would repeat each line


class Tuning(NamedTuple):
    """The sizes that suit one kind of device.

    Attributes:
        env_factor: how many games a device plays at once, as a multiple of a policy's `cpu_envs`.
        refills_envs: a small batch gets fewer envs than games, so that few envs stand idle at its end.
        training_precision: what `precision: auto` means.
        tokens_at_once: a gradient step is split into parts of about this many tokens.
        work_per_call: weights x samples in one call of a training stage, which then takes under a second.
        updates_per_call: the most reinforcement steps in one call. One alone compiles sooner, and keeps a GPU busy.
        jobs_per_call: games or individuals in one call of a search.
        networks_at_once: the most networks of a population that a device plays side by side.
        quick_options: more options for the compiler, in every program but a long training job's.
    """

    env_factor: int
    refills_envs: bool
    training_precision: Literal["float32", "bfloat16"]
    tokens_at_once: int
    work_per_call: int
    updates_per_call: int
    jobs_per_call: int
    networks_at_once: int
    compiler_options: dict[str, int]
    quick_options: dict[str, int]


def _unless_set(**options: int) -> dict[str, int]:
    """An option in the user's XLA_FLAGS stands."""
    return {name: value for name, value in options.items() if name not in os.environ.get("XLA_FLAGS", "")}


CPU = Tuning(
    env_factor=1,
    refills_envs=True,
    training_precision="float32",
    tokens_at_once=2048,  # about what a core's cache holds at the default width
    work_per_call=2**27,
    updates_per_call=64,
    jobs_per_call=2**12,
    networks_at_once=1,
    # The last level compiles slower, and no faster code.
    compiler_options=_unless_set(xla_backend_optimization_level=2),
    quick_options={},
)
ACCELERATOR = Tuning(
    env_factor=256,
    refills_envs=False,
    training_precision="bfloat16",
    tokens_at_once=2**40,
    work_per_call=2**39,
    updates_per_call=1,
    jobs_per_call=2**20,
    networks_at_once=1024,
    compiler_options={},
    # cuBLAS compiles sooner than XLA's own products. It plays and imitates as fast, but PPO is a fifth slower with it.
    quick_options=_unless_set(xla_gpu_enable_triton_gemm=False),
)

_accelerator_forced = jax.make_user_context(default_value=False)
_on_cpu = jax.make_user_context(default_value=None)
_unrolls = jax.make_user_context(default_value=False)


@contextmanager
def compiling_for(mesh: Mesh, turns: int) -> Iterator[None]:
    """Within this, programs are traced for these devices alone, and for a job that plays this many turns in all.

    It is part of `jit`'s cache key, so enter it around every call of a program. It holds only in the calling thread.
    """
    is_long = tuning(mesh) is ACCELERATOR and turns >= LONG_JOB_TURNS * mesh.size
    with _on_cpu(is_cpu(mesh)), _unrolls(is_long):
        yield


def unrolls() -> bool:
    """Whether the job being traced is long enough to repay unrolling its short loops."""
    return _unrolls.value


def say_compiling(what: str) -> None:
    """Call this last in a function that is given to `jit`. It then runs once for each program, as compiling starts."""
    _log.info("Compiling %s...", what)


@contextmanager
def showing_compiles() -> Iterator[None]:
    """Within this, `say_compiling` reaches stderr."""
    handler = logging.StreamHandler()
    _log.addHandler(handler)
    _log.setLevel(logging.INFO)
    try:
        yield
    finally:
        _log.removeHandler(handler)
        _log.setLevel(logging.NOTSET)


def accelerator_path() -> AbstractContextManager[Any]:
    """Within this, a CPU takes the accelerator's path too, which is how that path is tested."""
    return _accelerator_forced(True)


def _for_the_device(cpu: Callable[[], T], accelerator: Callable[[], T]) -> T:
    """Traces both for the compiler to keep one, unless the job, `shard_map` or an outer choice has settled it."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    on_cpu = _on_cpu.value if device is None else device.device_kind == "cpu"
    if on_cpu is not None:
        return cpu() if on_cpu else accelerator()

    def settled(on_cpu: bool) -> T:
        with _on_cpu(on_cpu):
            return cpu() if on_cpu else accelerator()

    return jax.lax.platform_dependent(cpu=partial(settled, True), default=partial(settled, False))


def for_each_platform(work: Callable[[], T]) -> T:
    """Makes all of `work`'s choices as one. Under `vmap`, the arrays that enter or leave a choice are transposed."""
    return _for_the_device(work, work)


def by_platform(*, cpu: Callable[[], T], accelerator: Callable[[], T]) -> T:
    """The path for the device that the program is compiled for."""
    return accelerator() if _accelerator_forced.value else _for_the_device(cpu, accelerator)


def fusion_barrier(values: T) -> T:
    """Computes values once, where XLA would otherwise work them out again inside each consumer."""

    def through_a_call() -> T:
        # Before JAX 0.12 the CPU compiler drops barriers before it fuses, but it keeps such a call.
        with set_xla_metadata(inlineable="false"):
            return jax.jit(jax.lax.optimization_barrier)(values)

    return _for_the_device(through_a_call, lambda: jax.lax.optimization_barrier(values))


def cpu_fusion_barrier(values: T) -> T:
    """For values that an accelerator had better work out twice than launch a kernel for."""
    return by_platform(cpu=lambda: fusion_barrier(values), accelerator=lambda: values)


def row_major(array: jax.Array) -> jax.Array:
    """Keeps a GPU's compiler from storing the axes in another order, which it then undoes around each product."""
    layout = Layout(major_to_minor=tuple(range(array.ndim)))
    return by_platform(cpu=lambda: array, accelerator=lambda: with_layout_constraint(array, layout))


def tuning(mesh: Mesh) -> Tuning:
    return CPU if is_cpu(mesh) and not _accelerator_forced.value else ACCELERATOR


def is_cpu(mesh: Mesh) -> bool:
    return mesh.devices.flat[0].platform == "cpu"


def use_all_cores() -> None:
    """Makes each CPU core a device, unless a count was chosen or JAX has already started.

    XLA spreads only large operations over cores, and a game is made of small ones.
    """
    if jax.config.jax_num_cpu_devices < 0 and "device_count" not in os.environ.get("XLA_FLAGS", ""):  # type: ignore[attr-defined]
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        with suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", cores or 1)


def cache_compiles() -> None:
    """Keeps compiled programs between runs, in JAX_COMPILATION_CACHE_DIR or the user's cache folder."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "mousehive" / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    warnings.showwarning = partial(_drop_torn_entries, warnings.showwarning)


def _drop_torn_entries(show: Callable[..., None], warning: Warning | str, *details: Any) -> None:
    """JAX only warns of an entry that a kill or a full disk cut short, and never replaces it.

    The warning names the function and not the entry, so all of that function's entries go, to be compiled again.
    """
    torn = re.match(r"Error (?:reading|writing) persistent compilation cache entry for '(\w+)'", str(warning))
    if not torn:
        return show(warning, *details)
    _log.warning("%s", warning)
    for entry in Path(jax.config.jax_compilation_cache_dir).glob(f"{torn[1]}-*-cache"):  # type: ignore[attr-defined]
        with suppress(OSError):
            entry.unlink()


def job_mesh(at_most: int | None = None) -> Mesh:
    """The devices of every host. `at_most` holds on a single host only, since no host of a job may be left out."""
    use_all_cores()
    return Mesh(np.array(jax.devices()[: at_most if jax.process_count() == 1 else None]), (AXIS,))


def local_mesh(at_most: int | None = None) -> Mesh:
    use_all_cores()
    return Mesh(np.array(jax.local_devices()[:at_most]), (AXIS,))


def describe(mesh: Mesh) -> str:
    return f"{mesh.size} x {mesh.devices.flat[0].device_kind}"


def unused_gpu_advice() -> str | None:
    if is_cpu(job_mesh()) and shutil.which("nvidia-smi") and Path("/dev/nvidiactl").exists():
        if jax.config.jax_platforms == "cpu":  # type: ignore[attr-defined]
            return "An NVIDIA GPU is present, but JAX_PLATFORMS=cpu keeps JAX off it: unset that to use it."
        return 'An NVIDIA GPU is present, but JAX is not using it: run pip install "jax[cuda13]" (or cuda12).'
    return None
