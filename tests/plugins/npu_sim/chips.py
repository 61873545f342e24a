import tensorbus

EXACT = {"weights": "float32", "activations": "float32"}


def on_chip(model, devices=("npu_sim",), **chip):
    """The host computes with NumPy, since compiling small graphs takes longer than all else."""
    return tensorbus.load(model, list(devices), {"npu_sim": chip, "cpu": {"jit": False}})
