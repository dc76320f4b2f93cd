"""The accelerator report's logic. Nothing here is timed."""

from benchmarks import accelerator
from mousehive_pi.model_spec import ModelConfig


def test_whole_games_match_between_devices():
    assert accelerator.matches_cpu(16) == {"mouse": True, "hive": True, "battle": True}


def test_a_short_run_covers_every_path_first_and_skips_what_would_overrun(monkeypatch):
    plan = [(name, size) for name, size, _ in accelerator.measurements((8, 64), ModelConfig(), 4)]
    assert {name for name, _ in plan[:7]} == {name for name, _ in plan} >= accelerator.H100_GOALS.keys()

    clock = [0.0]
    monkeypatch.setattr(accelerator.time, "monotonic", lambda: clock[0])

    def forty_seconds():
        clock[0] += 40
        return 1.5e8

    rows = list(accelerator.within(100, iter([("mouse moves/s", 8, forty_seconds)] * 3)))
    monkeypatch.undo()
    assert [accelerator.table_row(row).split()[3:5] for row in rows] == [["1.5e+08", "10.0%"]] * 2 + [["skipped"]]
