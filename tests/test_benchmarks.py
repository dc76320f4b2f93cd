"""The accelerator report's logic. Nothing here is timed."""

from benchmarks import accelerator
from benchmarks.gpu_compiler import count_work
from mousehive_core.model_spec import ModelConfig

HLO = """
%double (p: f32[8]) -> f32[8] {
  %p = f32[8]{0} parameter(0)
  ROOT %twice = f32[8]{0} add(%p, %p)
}

%update (p: f32[8]) -> (pred[8], f32[8]) {
  %p = f32[8]{0} parameter(0)
  %flags = pred[8]{0} convert(%p)
  %two = f32[2]{0} constant({1, 2})
  %at = s32[] constant(3)
  %updated = f32[8]{0} dynamic-update-slice(%p, %two, %at)
  ROOT %both = (pred[8]{0}, f32[8]{0}) tuple(%flags, %updated)
}

%round (p: f32[8]) -> f32[8] {
  %p = f32[8]{0} parameter(0)
  ROOT %sum = f32[8]{0} fusion(%p), kind=kLoop, calls=%double
}

ENTRY %main (x: f32[8]) -> f32[8] {
  %x = f32[8]{0} parameter(0)
  %pair = (pred[8]{0}, f32[8]{0}) fusion(%x), kind=kLoop, calls=%update
  %product = (f32[2]{0}, s8[4096]{0}) custom-call(%x, %x), custom_call_target="__cublas$lt$matmul"
  %fixed = f32[8]{0} while(%x), condition=%more, body=%round, backend_config={"known_trip_count":{"n":"5"}}
  ROOT %open = f32[8]{0} while(%fixed), condition=%more, body=%round
}
"""


def test_launches_bytes_and_host_reads_are_counted_through_loops():
    assert count_work(HLO) == {"launches": 2 + 5 + 1, "bytes": (8 + 8) + 8 + 6 * 32, "host_reads": 1}


def test_a_short_run_covers_every_path_first_and_skips_what_would_overrun(monkeypatch):
    plan = [(name, size) for name, size, _ in accelerator.measurements((8, 64), ModelConfig(), 4)]
    paths = {name for name, _ in plan}
    assert {name for name, _ in plan[: len(paths)]} == paths >= accelerator.H100_GOALS.keys()

    clock = [0.0]
    monkeypatch.setattr(accelerator.time, "monotonic", lambda: clock[0])

    def forty_seconds():
        clock[0] += 40
        return 1.5e8

    rows = list(accelerator.within(100, iter([("mouse moves/s", 8, forty_seconds)] * 3)))
    monkeypatch.undo()
    assert [accelerator.table_row(row).split()[3:5] for row in rows] == [["1.5e+08", "10.0%"]] * 2 + [["skipped"]]
