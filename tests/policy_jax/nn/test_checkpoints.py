import gc
import json
import os
import shutil

import jax
import numpy as np
import pytest

from mousehive.loading.models import SHIPPED_FOLDER
from mousehive_core.errors import UserError
from policy_jax.nn import checkpoints
from tests.conftest import process


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoint") / "saved"
    checkpoints.write(path, checkpoints.load_model(SHIPPED_FOLDER / "battle"), training=[jax.numpy.arange(64.0)])
    return path


def read_all(checkpoint):
    checkpoints.load_model(checkpoint)
    return checkpoints.restore(checkpoint, "training", [jax.numpy.zeros(64)])


@pytest.mark.parametrize("name", [os.fsdecode(b"caf\xe9"), "100% [of] it?\n", "items"])
def test_a_checkpoint_may_have_any_name(saved, tmp_path, name):
    checkpoints.write(tmp_path / name / name, checkpoints.load_model(saved), training=[jax.numpy.arange(64.0)])
    np.testing.assert_array_equal(read_all(tmp_path / name / name), [np.arange(64)])


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("damage", [flipped, lambda content: content[:-5], lambda _: b"", None])
def test_damage_to_any_file_is_named(saved, tmp_path, damage):
    copy = shutil.copytree(saved, tmp_path / "copy")
    np.testing.assert_array_equal(read_all(copy), [np.arange(64)])
    for name in json.loads((copy / checkpoints.CHECKSUM_FILE).read_text())["crc32"]:
        content = (copy / name).read_bytes()
        (copy / name).write_bytes(damage(content)) if damage else (copy / name).unlink()
        with pytest.raises((UserError, FileNotFoundError), match=r"copy.* (is damaged|does not describe)|metadata'$"):
            read_all(copy)
        (copy / name).write_bytes(content)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_failed_read_leaves_nothing_running(tmp_path, caplog):
    copy = shutil.copytree(SHIPPED_FOLDER / "hive", tmp_path / "copy")
    (copy / checkpoints.CHECKSUM_FILE).unlink()
    largest = max((path for path in copy.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:1000])
    for _ in range(10):
        with pytest.raises(UserError, match="damaged"):
            checkpoints.load_model(copy)
    gc.collect()
    assert not caplog.records


def test_weights_that_are_not_finite_are_refused(tmp_path):
    model = checkpoints.load_model(SHIPPED_FOLDER / "battle")
    model.variables["params"]["policy_head"]["bias"][0] = np.nan
    checkpoints.save_model(model, tmp_path / "model")
    with pytest.raises(UserError, match="not finite"):
        checkpoints.load_model(tmp_path / "model")


def test_saving_and_loading_are_quiet_and_leave_logging_alone(tmp_path):
    code = f"""
import logging, sys
from policy_jax.nn.checkpoints import load_model, save_model
save_model(load_model({str(SHIPPED_FOLDER / "battle")!r}), {str(tmp_path / "model")!r})
print(logging.getLogger("absl").level, sys.unraisablehook is sys.__unraisablehook__)
"""
    assert process("-c", code).communicate() == ("0 True\n", "")
