"""A run's TensorBoard events and its learning curve."""

from pathlib import Path

from matplotlib.figure import Figure
from tensorboardX import SummaryWriter

from mousehive_core.files import atomic

CURVES = {
    "win rate": ("win_rate", "worst_win_rate", "training_win_rate"),
    "mean score": ("mean_score",),
    "loss": ("loss", "validation_loss"),
    "accuracy": ("accuracy", "validation_accuracy"),
}


class Logs:
    def __init__(self, folder: Path, first_step: int) -> None:
        # Events from steps that a resumed run repeats are dropped.
        self.folder, self.writer = folder, SummaryWriter(str(folder / "tensorboard"), purge_step=first_step + 1)

    def scalars(self, stage: str, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self.writer.add_scalar(f"{stage}/{name}", value, step)

    def draw(self, history: list[dict]) -> None:
        figure = Figure((10, 6), 90, layout="constrained")
        for axes, (title, names) in zip(figure.subplots(2, 2).flat, CURVES.items(), strict=True):
            for name in names:
                if points := [(row["samples"], row[name]) for row in history if name in row]:
                    axes.plot(*zip(*points, strict=True), ".-", label=name.replace("_", " "))
                    axes.legend()
            axes.set(title=title, xlabel="states trained on", visible=bool(axes.lines))
        with atomic(self.folder / "learning_curve.png", overwrite=True) as draft:
            figure.savefig(draft)
        self.writer.flush()
