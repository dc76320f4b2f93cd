"""A run's TensorBoard events and its learning curve."""

import time
from pathlib import Path

from matplotlib.figure import Figure
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from mousehive_core.files import atomic, reporting_failed_write

CURVES = {
    "win rate": ("win_rate", "worst_win_rate", "head_to_head_win_rate", "training_win_rate"),
    "mean score": ("mean_score", "head_to_head_mean_score"),
    "loss": ("loss", "validation_loss"),
    "accuracy": ("accuracy", "validation_accuracy"),
}
SECONDS_PER_DRAWING = 60  # drawing at every evaluation would take longer than a small network's training


class Logs:
    """Events are written as they come. TensorBoard's own writer has a thread, and hangs if a full disk kills that."""

    def __init__(self, folder: Path, first_step: int, runs: int) -> None:
        """`runs` is how many train together, and share the time for drawing."""
        self.folder, self.events = folder, folder / "tensorboard"
        with reporting_failed_write(self.events):
            self.events.mkdir(exist_ok=True)
            self.writer = EventsWriter(str(self.events / "events"), f".{time.time_ns()}")
        self._undrawn: list[dict] = []
        self._drawn_at, self._interval = time.monotonic(), SECONDS_PER_DRAWING * runs
        # Events from steps that a resumed run repeats are dropped.
        self._write(first_step + 1, session_log=SessionLog(status=SessionLog.START))

    def _write(self, step: int, **content: object) -> None:
        with reporting_failed_write(self.events):
            self.writer.write_event(Event(wall_time=time.time(), step=step, **content))
            self.writer.flush()

    def scalars(self, stage: str, step: int, values: dict[str, float]) -> None:
        tagged = [Summary.Value(tag=f"{stage}/{name}", simple_value=value) for name, value in values.items()]
        self._write(step, summary=Summary(value=tagged))

    def close(self) -> None:
        with reporting_failed_write(self.events):
            self.writer.close()
        if self._undrawn:
            self._draw(self._undrawn)

    def curve(self, history: list[dict]) -> None:
        """It is drawn now, or by a later call, or on closing."""
        self._undrawn = history
        if time.monotonic() - self._drawn_at > self._interval:
            self._draw(history)

    def _draw(self, history: list[dict]) -> None:
        figure = Figure((10, 6), 90, layout="constrained")
        for axes, (title, names) in zip(figure.subplots(2, 2).flat, CURVES.items(), strict=True):
            for name in names:
                if points := [(row["samples"], row[name]) for row in history if name in row]:
                    axes.plot(*zip(*points, strict=True), ".-", label=name.replace("_", " "))
                    axes.legend()
            axes.set(title=title, xlabel="samples learned from", visible=bool(axes.lines))
        with atomic(self.folder / "learning_curve.png", overwrite=True) as draft:
            figure.savefig(draft)
        self._undrawn, self._drawn_at = [], time.monotonic()
