"""Orbax checkpoints. One is a folder with `info` (JSON) and `weights`; a run's also have `training`."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import PyTree

from mousehive_pi.errors import UserError, one_line
from mousehive_pi.files import atomic, read_json
from mousehive_pi.model_spec import FORMAT_VERSION, ModelSpec
from policy_jax.model.model import Model, initial_params

RUN_FOLDER, INFO_FILE = "checkpoints", Path("info", "metadata")

logging.getLogger("absl").setLevel(logging.ERROR)


def saved_steps(run: Path) -> list[Path]:
    """A run's finished checkpoints, oldest first. Orbax gives a folder its name only once it is whole."""
    return sorted(
        (path for path in run.glob(f"{RUN_FOLDER}/*") if path.name.isdigit()), key=lambda path: int(path.name)
    )


def find_checkpoint(path: Path) -> Path | None:
    """The checkpoint that a path means: itself, or a run's newest."""
    return path if (path / INFO_FILE).exists() else next(reversed(saved_steps(path)), None)


def write(path: Path, model: Model, info: dict[str, Any] | None = None, training: PyTree = None) -> None:
    """Every host calls this, and each writes its own shards."""
    weights = {name: tree for name, tree in model.variables.items() if tree}
    items = {"info": ocp.args.JsonSave(model.spec.to_dict() | (info or {})), "weights": ocp.args.PyTreeSave(weights)}
    if training is not None:
        items["training"] = ocp.args.PyTreeSave(training)
    # Orbax would hold every encoded array until the end; a file for each lets it write a few at a time.
    in_flight = max(0.1, 2e-9 * max(leaf.nbytes for leaf in jax.tree.leaves((weights, training))))
    handler = ocp.PyTreeCheckpointHandler(save_concurrent_gb=in_flight, use_ocdbt=False)
    registry = ocp.handlers.DefaultCheckpointHandlerRegistry()
    registry.add(None, ocp.args.PyTreeSave, handler)
    with ocp.Checkpointer(ocp.CompositeCheckpointHandler(handler_registry=registry)) as checkpointer:
        checkpointer.save(path.resolve(), ocp.args.Composite(**items))


def save_model(model: Model, path: str | Path) -> None:
    with atomic(path) as draft:
        write(draft, model)
        for marker in draft.rglob("commit_success.txt"):
            marker.write_text("")  # Orbax notes the local path there, and a model is made to be shared


def read_info(checkpoint: Path) -> dict[str, Any]:
    return read_json(checkpoint / INFO_FILE, FORMAT_VERSION)


@contextmanager
def _reading(checkpoint: Path) -> Iterator[ocp.Checkpointer]:
    # After one read fails, the others end on Orbax's closed event loop, and each would print a traceback.
    report = sys.unraisablehook
    sys.unraisablehook = lambda event: None if str(event.exc_value) == "Event loop is closed" else report(event)
    try:
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
            yield checkpointer
        sys.unraisablehook = report
    except Exception as error:  # Orbax and TensorStore report a damaged file in many ways
        raise UserError(f"the checkpoint {checkpoint} is damaged or incomplete: {one_line(error):.200}") from error


def restore(checkpoint: Path, item: str, like: PyTree) -> PyTree:
    """Reads part of a checkpoint onto the devices that `like` names, whatever it was saved from."""
    with _reading(checkpoint) as checkpointer:
        arguments = ocp.args.PyTreeRestore(
            like, restore_args=ocp.checkpoint_utils.construct_restore_args(like), partial_restore=True
        )
        return checkpointer.restore(checkpoint.resolve(), ocp.args.Composite(**{item: arguments}))[item]


def load_model(path: str | Path) -> Model:
    """A checkpoint's model, with its weights on the host."""
    checkpoint = find_checkpoint(Path(path))
    if checkpoint is None:
        raise UserError(f"{path} is not a mousehive checkpoint, or a run that has one")
    spec = ModelSpec.from_dict(read_info(checkpoint), checkpoint)
    with _reading(checkpoint) as checkpointer:
        stored = ocp.PyTreeCheckpointHandler().metadata(epath.Path(checkpoint.resolve() / "weights")).tree
        on_host = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), stored)
        arguments = ocp.args.Composite(weights=ocp.args.PyTreeRestore(restore_args=on_host))
        variables = {"tables": {}} | checkpointer.restore(checkpoint.resolve(), arguments)["weights"]
        expected = jax.eval_shape(
            lambda tables: initial_params(spec.config, tables, jax.random.key(0)), variables["tables"]
        )
        if jax.tree.map(np.shape, variables["params"]) != jax.tree.map(np.shape, expected):
            raise ValueError("its weights do not fit its config")
    return Model(spec, variables)
