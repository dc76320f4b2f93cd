"""Which devices do the work, and where compiled programs are kept."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh

AXIS = "devices"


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


def compiler_options() -> dict[str, int]:
    """For `jax.jit`. On a CPU, LLVM's last level takes up to a third longer to compile, and makes no faster code."""
    return {"xla_backend_optimization_level": 2} if on_cpu() else {}


def join_cluster(coordinator: str, processes: int, process: int) -> None:
    """Joins a job of several hosts. Nothing is detected, since detection can query a cloud's metadata server."""
    jax.distributed.initialize(
        coordinator,
        processes,
        process,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if coordinator.startswith(("127.", "localhost:")) else None,
    )


def local_mesh(at_most: int | None = None) -> Mesh:
    use_all_cores()
    return Mesh(np.array(jax.local_devices()[:at_most]), (AXIS,))


def on_cpu() -> bool:
    use_all_cores()
    return jax.default_backend() == "cpu"


def describe(mesh: Mesh) -> str:
    return f"{mesh.size} x {mesh.devices.flat[0].device_kind}"


def unused_gpu_advice() -> str | None:
    if on_cpu() and shutil.which("nvidia-smi") and Path("/dev/nvidiactl").exists():
        if jax.config.jax_platforms == "cpu":  # type: ignore[attr-defined]
            return "An NVIDIA GPU is present, but JAX_PLATFORMS=cpu keeps JAX off it: unset that to use it."
        return 'An NVIDIA GPU is present, but JAX is not using it: run pip install "jax[cuda13]" (or cuda12).'
    return None
