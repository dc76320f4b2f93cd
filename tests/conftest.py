import gc
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from matplotlib.figure import Figure

from mousehive.cli import main

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"

# The tests spend most of their time compiling. The older code generator, which JAX has since dropped, halves that,
# and so does leaving the code unoptimised. New processes inherit all of these.
XLA_FLAGS = "--xla_backend_optimization_level=2 --xla_cpu_parallel_codegen_split_count=1"
if jax.__version_info__ < (0, 11):
    XLA_FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", XLA_FLAGS)
for name, value in {
    "jax_disable_most_optimizations": True,
    "jax_traceback_in_locations_limit": 0,
    "jax_compilation_cache_dir": os.environ.get("JAX_COMPILATION_CACHE_DIR", str(ROOT / ".pytest_cache" / "jax")),
    "jax_persistent_cache_min_compile_time_secs": 0.0,
    "jax_platforms": "cpu",
    "jax_num_cpu_devices": 2,
}.items():
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)
os.environ.setdefault("OMP_NUM_THREADS", "1")  # each worker has one core, and torch's spare threads would spin
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.pop("LD_PRELOAD", None)  # CI gives the workers a faster allocator, and a browser must keep its own
gc.set_threshold(200_000, 20, 100)  # tracing makes millions of objects that last
pytest.register_assert_rewrite("tests.replaying")


def shared_file(name):
    if not (SHARED / name).exists():
        pytest.skip(f"../shared/{name} is absent")
    return SHARED / name


def process(*arguments, devices=2, **popen):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **popen
    )


def finish(running):
    output, errors = running.communicate(timeout=600)
    assert running.returncode == 0, errors
    return output


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


def on_two_hosts(*arguments, each=lambda number: ()):
    """Starts a command as a job of two processes, with a device each. `each` gives a process flags of its own."""
    flags = "--json", "--cluster.coordinator", free_address(), "--cluster.processes", 2, "--cluster.process"
    return [process("-m", "mousehive", *arguments, *flags, number, *each(number), devices=1) for number in range(2)]


def script(name, *arguments, devices=2):
    """Runs a command in a new process, and returns its JSON report."""
    return json.loads(finish(process(ROOT / "scripts" / f"{name}.py", *arguments, "--json", devices=devices)))


class UnrenderedFigure(Figure):
    def savefig(self, path):
        path.write_text("a picture")


@pytest.fixture(autouse=True)
def _unrendered_curves(request, monkeypatch):
    """Rendering a curve takes longer than the rest of a tiny run. New processes and the manual's code still do it."""
    if request.path.stem not in ("test_docs", "shell_blocks"):
        for module in "policy_jax.training.logs", "policy_jax.evolution.plots":
            monkeypatch.setattr(f"{module}.Figure", UnrenderedFigure)


@pytest.fixture
def optimised(monkeypatch):
    """Compiles as users do, for a test that runs for longer than it compiles."""
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "False")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def command(capsys):
    """Runs a command in this process, and returns its JSON report."""

    def run(*arguments):
        capsys.readouterr()
        main([*map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def mistake(capsys):
    """Runs a command that must be refused, and returns its one line."""

    def run(*arguments, main=main):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        lines = capsys.readouterr().err.splitlines()
        assert stop.value.code == 2
        assert len(lines) == 1, lines
        return lines[0]

    return run
