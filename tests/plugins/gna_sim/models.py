"""Small models for gna_sim."""

import numpy as np

import tensorbus
from tests.helpers import normal, text_model


def model_of(inputs, body, outputs="y", **constants):
    """A model and inputs for it. A tuple for a constant is the shape of random weights."""
    arrays = {
        name: normal(*given, seed=seed) / np.float32(max(given) ** 0.5) if isinstance(given, tuple) else given
        for seed, (name, given) in enumerate(constants.items(), 100)
    }
    declared = ", ".join(f"float{list(shape)} {name}" for name, shape in inputs.items())
    model = text_model(f"model ({declared}) => ({outputs}) {{ {body} }}", opset=21, **arrays)
    return model, {name: normal(*shape, seed=seed) for seed, (name, shape) in enumerate(inputs.items())}


def on_gna(model, devices=("gna_sim",), *, state=None, **options):
    return tensorbus.load(model, list(devices), {"gna_sim": options}, **({"state": state} if state else {}))


def layers(loaded):
    return [step.label for step in loaded.steps if step.unit == "gna"]
