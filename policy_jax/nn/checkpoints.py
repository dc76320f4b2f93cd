"""Orbax checkpoints. One is a folder with `info` (JSON) and `weights`; a run's also have `training`."""

import asyncio
import logging
import os
import re
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import Array, PyTree

from mousehive_core.errors import UserError, one_line
from mousehive_core.files import atomic, local_path, printable, read_json, reporting_damage, write_json
from mousehive_core.model_spec import FORMAT_VERSION, ModelSpec
from policy_jax import hosts
from policy_jax.nn.model import Model, check_same_network, initial_params
from policy_jax.nn.protocol import hashable

RUN_FOLDER, INFO_FILE, CHECKSUM_FILE = "checkpoints", Path("info", "metadata"), "checksums.json"
BEST_FOLDER, COMMIT_MARKER = "best", "commit_success.txt"
CHECKSUM_VERSION = 1


def saved_steps(run: Path, folder: str = RUN_FOLDER) -> list[Path]:
    """A run's finished checkpoints, oldest first. A folder gets its name only once it is whole."""
    return sorted((path for path in run.glob(f"{folder}/*") if path.name.isdigit()), key=lambda path: int(path.name))


def best_as_of(checkpoint: Path) -> Path | None:
    """The best weights that a run had when it wrote one of its checkpoints, if it keeps any."""
    info = read_json(checkpoint / INFO_FILE, FORMAT_VERSION)
    with reporting_damage(checkpoint, "a checkpoint of a training run"):
        best = info.get("position", {}).get("best")
        return checkpoint.parent.with_name(BEST_FOLDER) / str(int(best["step"])) if best else None


def find_checkpoint(path: Path) -> Path | None:
    """The checkpoint that a path means: itself, a run's best, or the newest of a run that has no best."""
    if (path / INFO_FILE.parent).is_dir():
        return path
    saved = saved_steps(path)
    return (best_as_of(saved[-1]) or saved[-1]) if saved else None


def _is_not_from_orbax(record: logging.LogRecord) -> bool:
    return record.levelno < logging.WARNING or "orbax" not in record.pathname + record.getMessage()


@contextmanager
def _quietly() -> Iterator[None]:
    """Orbax warns at every save that it has no OCDBT files to merge, and prints each array's error on a full disk.

    After a failure it stays quiet, since the other arrays go on failing in the background.
    """
    loggers, report = (logging.getLogger("absl"), logging.getLogger("asyncio")), sys.unraisablehook

    def report_others(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = report_others
    for logger in loggers:
        logger.addFilter(_is_not_from_orbax)
    try:
        yield
    except ValueError as error:  # TensorStore gives the system's error last, after several long paths
        if code := re.search(r"os_error_code='(\d+)'", str(error)):
            time.sleep(1)  # nothing waits for the other writes, which would bring back a draft that is deleted
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
        raise
    sys.unraisablehook = report
    for logger in loggers:
        logger.removeFilter(_is_not_from_orbax)


@contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """A folder, or a link to it, since TensorStore takes only paths that are UTF-8."""
    folder = folder.resolve()
    if printable(str(folder)) == str(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as place:
        link = Path(place, "folder")
        link.symlink_to(folder)
        yield link


def _save_items(path: Path, model: Model, info: dict[str, Any] | None, training: PyTree) -> None:
    weights = {name: tree for name, tree in model.variables.items() if tree}
    items = {"info": ocp.args.JsonSave(model.spec.to_dict() | (info or {})), "weights": ocp.args.PyTreeSave(weights)}
    if training is not None:
        items["training"] = ocp.args.PyTreeSave(training)
    # Orbax would hold every encoded array until the end; a file for each lets it write a few at a time.
    in_flight = max(0.1, 2e-9 * max(leaf.nbytes for leaf in jax.tree.leaves((weights, training))))
    handler = ocp.PyTreeCheckpointHandler(save_concurrent_gb=in_flight, use_ocdbt=False)
    registry = ocp.handlers.DefaultCheckpointHandlerRegistry()
    registry.add(None, ocp.args.PyTreeSave, handler)
    composite = ocp.CompositeCheckpointHandler(handler_registry=registry)
    with _quietly(), ocp.Checkpointer(composite) as checkpointer:
        checkpointer.save(path, ocp.args.Composite(**items))


def write(path: Path, model: Model, info: dict[str, Any] | None = None, training: PyTree = None) -> None:
    """The checkpoint appears whole, with its checksums. Every host calls this, and each writes its own shards."""
    with atomic(path) if hosts.is_first() else nullcontext(path) as draft:
        scrap = hosts.from_first(np.array(draft.parent.name, "U64")).item()
        with _plainly_named(path.parent / scrap) as folder:
            _save_items(folder / "items", model, info, training)
        if hosts.is_first():
            draft.with_name("items").rename(draft)
            for marker in draft.rglob(COMMIT_MARKER):
                marker.write_text("")  # Orbax notes the local path there, and a model is made to be shared
            _write_checksums(draft)
    hosts.any_host(False)  # so that none goes on before it has its name


def _crc32(path: Path) -> int:
    checksum = 0
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _write_checksums(checkpoint: Path) -> None:
    """Orbax stores none, and reads most flipped bytes as other weights."""
    files = sorted(path for path in checkpoint.glob("*/**/*") if path.is_file() and path.name != COMMIT_MARKER)
    checksums = {path.relative_to(checkpoint).as_posix(): _crc32(path) for path in files}
    write_json(checkpoint / CHECKSUM_FILE, {"format_version": CHECKSUM_VERSION, "crc32": checksums})


def save_model(model: Model, path: str | Path) -> None:
    """Writes a checkpoint into a new folder, which `load_model` and `load_policy` read."""
    write(local_path(path), model)


class _NumpyReader(ocp.type_handlers.NumpyHandler):
    """Lets every read end before it raises. Orbax's own leaves the others running, and asyncio logs each of them."""

    _array_metadata_store = None  # Orbax warns about a reader of JAX arrays that lacks this

    async def deserialize(self, infos: Sequence[Any], args: Sequence[Any] | None = None) -> list[np.ndarray]:
        read = super().deserialize
        results = await asyncio.gather(*(read([info]) for info in infos), return_exceptions=True)
        arrays: list[np.ndarray] = []
        for result in results:
            if isinstance(result, BaseException):
                raise result
            arrays += result
        return arrays


class _NumpyRegistry(ocp.type_handlers.TypeHandlerRegistry):
    """One reader for every stored type, since Orbax also stops at the first of several readers to fail."""

    reader = _NumpyReader()

    def get(self, ty: Any) -> _NumpyReader:
        return self.reader


@contextmanager
def _reading(checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax and TensorStore report a damaged file in many ways
        raise UserError(f"the checkpoint {checkpoint} is damaged or incomplete: {one_line(error):.200}") from error


def _verify(checkpoint: Path, item: str) -> None:
    if (checkpoint / CHECKSUM_FILE).exists():  # release 0.1 wrote none
        for name, checksum in read_json(checkpoint / CHECKSUM_FILE, CHECKSUM_VERSION)["crc32"].items():
            if name.startswith(f"{item}/") and _crc32(checkpoint / name) != checksum:
                raise ValueError(f"{name} fails its checksum")


def _read_arrays(checkpoint: Path, item: str) -> PyTree:
    _verify(checkpoint, item)
    handler = ocp.PyTreeCheckpointHandler(type_handler_registry=_NumpyRegistry())
    with _plainly_named(checkpoint) as folder:
        return handler.restore(epath.Path(folder / item), args=ocp.args.PyTreeRestore())


def read_info(checkpoint: Path) -> dict[str, Any]:
    info = read_json(checkpoint / INFO_FILE, FORMAT_VERSION)
    with _reading(checkpoint):
        _verify(checkpoint, "info")
    return info


def restore(checkpoint: Path, item: str, like: PyTree) -> PyTree:
    """Reads part of a checkpoint onto the devices that `like` names, whatever it was saved from."""

    def place(stored: np.ndarray, wanted: Array) -> Array:
        return jax.make_array_from_callback(wanted.shape, wanted.sharding, stored.__getitem__, wanted.dtype)

    with _reading(checkpoint):
        stored = _read_arrays(checkpoint, item)
        if jax.tree.map(np.shape, stored) != jax.tree.map(np.shape, like):
            raise ValueError(f"its {item} arrays do not fit this run")
    return jax.tree.map(place, stored, like)


def _checkpoint_at(path: str | Path) -> Path:
    checkpoint = find_checkpoint(local_path(path))
    if checkpoint is None:
        raise UserError(f"{path} is not a mousehive checkpoint, or a run that has one")
    return checkpoint


def read_spec(path: str | Path) -> ModelSpec:
    """What a checkpoint's model is, without its weights or its module."""
    checkpoint = _checkpoint_at(path)
    return ModelSpec.from_dict(read_json(checkpoint / INFO_FILE, FORMAT_VERSION), checkpoint)


def load_model(path: str | Path, network: nn.Module | None = None) -> Model:
    """A checkpoint's model, with its weights on the host. One of a user's own module needs that as `network`."""
    checkpoint = _checkpoint_at(path)
    spec = read_spec(checkpoint)
    network = None if network is None else hashable(network)
    check_same_network(spec, network)

    def shapes_for(tables: PyTree) -> PyTree:
        params = jax.eval_shape(lambda tables: initial_params(spec.config, tables, jax.random.key(0), network), tables)
        return {"params": jax.tree.map(np.shape, params), "tables": spec.config.table_shapes}

    with _reading(checkpoint):
        variables = {"tables": {}} | _read_arrays(checkpoint, "weights")
        shapes = jax.tree.map(np.shape, variables)
        if network is None and shapes != shapes_for(variables["tables"]):
            raise ValueError("its weights do not fit its config")
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(variables)):
            raise ValueError("its weights are not finite")
        _verify(checkpoint, "info")
    if network is not None and shapes != shapes_for(variables["tables"]):
        raise UserError(f"the weights in {checkpoint} do not fit {spec.network}: its layers have changed since")
    return Model(spec, variables, network)
