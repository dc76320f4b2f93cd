"""Every shipped model as a TFLite and as an ONNX file, on one thread."""

import numpy as np

from benchmarks.timing import Figures, seconds
from mousehive.api.conversion import probe, serialised
from mousehive.loading.models import open_model
from mousehive.loading.twin import to_torch
from mousehive.table import SHIPPED
from mousehive_pi.runtime import Model

STATES = 64


def export_formats() -> Figures:
    """Whole greedy actions on the same states, so that both files decode the same tokens."""
    figures = {}
    for name in SHIPPED:
        model = open_model(name)
        twin, spec = to_torch(model), model.spec
        observations = probe(spec, STATES, 0).observations
        for suffix in ".tflite", ".onnx":
            model = Model(serialised(twin, spec, observations[:1], suffix))
            total = seconds(lambda act=model.act, states=observations: np.size([act(seen, 0)[0] for seen in states]))
            figures[f"{name}{suffix}: microseconds an action"] = 1e6 * total / STATES
    return figures
