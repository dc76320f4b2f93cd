"""Jobs of several hosts, as two processes on loopback. Detecting a cluster is only ever mocked."""

import json
import signal
from unittest.mock import Mock

import jax
import pytest

from tests.conftest import ROOT, finish, free_address, on_two_hosts, process


def test_two_hosts_play_the_same_games_as_one_and_only_the_first_writes(command, tmp_path):
    flags = "--game", "battle", "--policy", "random", "--batch", 1001
    command("rollout", *flags, "--out", tmp_path / "one.csv")
    reports = [json.loads(finish(host)) for host in on_two_hosts("rollout", *flags, "--out", tmp_path / "two.csv")]
    assert (tmp_path / "one.csv").read_text() == (tmp_path / "two.csv").read_text()
    assert [(report["games"], report["device"]) for report in reports] == [(1001, "2 x cpu")] * 2

    for host in on_two_hosts("rollout", *flags, "--out", tmp_path / "two.csv"):
        assert ("already exists" in host.communicate(timeout=120)[1]) == (host.args[-1] == "0")
        assert host.returncode == 2


def test_sigterm_stops_a_job_that_has_no_handler_yet():
    code = f"from policy_jax import hosts; hosts.join({free_address()!r}, 1, 0); print(flush=True); input()"
    running = process("-c", code, stdin=-1, cwd=ROOT)
    running.stdout.readline()
    running.terminate()
    assert running.wait(timeout=60) == -signal.SIGTERM


@pytest.fixture
def initialize(monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", mock := Mock())
    monkeypatch.setattr("policy_jax.devices.cache_compiles", mock.cache_compiles)
    return mock


def test_a_cluster_is_detected_only_on_request_and_gets_no_cache_of_its_own(command, initialize):
    rollout = "rollout", "--game", "battle", "--policy", "random", "--batch", 4
    command(*rollout, "--cluster.auto")
    initialize.assert_called_once_with()
    command(*rollout, "--cluster.coordinator", "127.0.0.1:1", "--cluster.processes", 1, "--cluster.process", 0)
    assert initialize.call_args.kwargs["cluster_detection_method"] == "deactivate"
    initialize.cache_compiles.assert_not_called()
    command(*rollout)
    assert (initialize.call_count, initialize.cache_compiles.call_count) == (2, 1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--cluster.auto", "detected no cluster"),
        ("--cluster.auto --cluster.processes 2", "either auto"),
        ("--cluster.processes 2", "all of coordinator"),
        ("--cluster.coordinator 127.0.0.1:1 --cluster.processes 2 --cluster.process 2", "no process 2"),
    ],
)
def test_a_cluster_that_cannot_be_is_refused(mistake, initialize, flags, cause):
    initialize.side_effect = ValueError("coordinator_address should be defined.")
    assert cause in mistake("rollout", *flags.split())
