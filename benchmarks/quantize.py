"""`tensorbus quantize` beside ONNX Runtime's static quantiser: ``python -m benchmarks.quantize [MODEL]...``.

Every error is measured in ONNX Runtime, over samples that neither quantiser saw.
"""

from __future__ import annotations

import json
import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from types import SimpleNamespace
from typing import Any

import click
import numpy as np
import onnx
from PIL import Image, ImageDraw, ImageFont

from benchmarks.engines import Engine, OnnxRuntime, OpenVino
from benchmarks.models import CASES, Tensors
from benchmarks.sources import HubFile

UNSEEN = 16
_WORDS = [word for word in " ".join(topics.values()).split() if word.isascii() and word.isalpha()]
# A child's peak memory starts at its parent's, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:])
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""
_TOKENIZER = HubFile("Xenova/all-MiniLM-L6-v2", "tokenizer.json")


def _prose(rng: np.random.Generator, words: int) -> str:
    """A passage of Python's own manual."""
    start = rng.integers(len(_WORDS) - words)
    return " ".join(_WORDS[start : start + words])


def _pixels(image: Image.Image, mean: Any = 0.5, deviation: Any = 0.5) -> np.ndarray:
    return (
        ((np.asarray(image) / 255 - mean) / deviation).transpose(2, 0, 1)[None].astype(np.float32, order="C")
    )


def photograph(rng: np.random.Generator) -> Tensors:
    """A crop of one of the two photographs that scikit-learn comes with."""
    from sklearn.datasets import load_sample_images

    whole = load_sample_images().images[rng.integers(2)]
    side = rng.integers(120, min(whole.shape[:2]))
    top, left = (rng.integers(size - side) for size in whole.shape[:2])
    crop = Image.fromarray(whole[top : top + side, left : left + side]).resize((224, 224))
    return {"pixel_values": _pixels(crop, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))}


def passage(rng: np.random.Generator) -> Tensors:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(_TOKENIZER.folder() / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(64)
    ids = np.array([tokenizer.encode(_prose(rng, 80)).ids], np.int64)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def _printed(rng: np.random.Generator, size: tuple[int, int], lines: list[tuple[int, int]]) -> Tensors:
    """Dark text on light paper. Each line has a top and a height."""
    image = Image.new("RGB", size, tuple(rng.integers(200, 256, 3).tolist()))
    for top, height in lines:
        where, ink = (int(rng.integers(2, 30)), top), tuple(rng.integers(0, 80, 3).tolist())
        ImageDraw.Draw(image).text(where, _prose(rng, 5), ink, ImageFont.load_default(height))
    return {"x": _pixels(image)}


def page(rng: np.random.Generator) -> Tensors:
    return _printed(rng, (320, 320), [(top, int(rng.integers(14, 26))) for top in range(10, 300, 42)])


def line(rng: np.random.Generator) -> Tensors:
    return _printed(rng, (320, 48), [(int(rng.integers(0, 6)), int(rng.integers(28, 36)))])


MODELS: dict[str, tuple[str, Callable[[np.random.Generator], Tensors]]] = {
    "resnet50": ("resnet50", photograph),
    "minilm": ("minilm-128", passage),
    "ocr-det": ("ocr-det", page),
    "ocr-rec": ("ocr-rec", line),
}


def peer_quantize(source: Path, target: Path, samples: list[Tensors], activations: str) -> None:
    """Quantise as ONNX Runtime's manual advises: pre-processed first, with a scale for each filter."""
    from onnxruntime.quantization import QuantType, quant_pre_process, quantize_static

    model = onnx.load(source)
    if max(each.version for each in model.opset_import if not each.domain) < 13:
        model = onnx.version_converter.convert_version(model, 13)
    onnx.save(model, target)
    quant_pre_process(target, target, skip_symbolic_shape=True)
    remaining = iter(samples)
    reader = SimpleNamespace(get_next=lambda: next(remaining, None))
    # Without VNNI its sums saturate unless the weights are unsigned too, or have seven bits.
    kind = QuantType[activations]
    quantize_static(target, target, reader, per_channel=True, activation_type=kind, weight_type=kind)


def own_quantize(source: Path, target: Path, data: Path, *flags: str) -> dict[str, Any]:
    """The command's report, with its seconds and its peak resident MiB."""
    arguments = ["quantize", source, "--calibration", data, "-o", target, "--json", *flags]
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", "tensorbus", *map(str, arguments)]
    start = time.perf_counter()
    *report, usage = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True
    ).stdout.splitlines()
    cpu, peak = map(float, usage.split())
    spent = {"wall": time.perf_counter() - start, "cpu": cpu, "memory": round(peak / 1024)}
    return {**json.loads("".join(report)), **spent}


def answers(engine: type[Engine], path: Path, samples: list[Tensors]) -> np.ndarray:
    loaded = engine(path, 1)
    return np.concatenate([next(iter(loaded.answer(each).values())).flatten() for each in samples])


def compare(name: str, count: int, threads: int | None, folder: Path) -> bool:
    """Quantise one model with both tools, print their errors, and say whether ours met its targets."""
    case, make = MODELS[name]
    source, target, rng = CASES[case].path(), folder / "quantised.onnx", np.random.default_rng(0)
    unseen, samples = ([make(rng) for _ in range(number)] for number in (UNSEEN, count))
    np.savez(folder / "samples.npz", **{key: np.concatenate([s[key] for s in samples]) for key in samples[0]})
    exact = answers(OnnxRuntime, source, unseen).astype(np.float64)

    def error(engine: type[Engine] = OnnxRuntime) -> float:
        return float(np.linalg.norm(answers(engine, target, unseen) - exact) / np.linalg.norm(exact))

    peer = {}
    for activations in ("QInt8", "QUInt8"):
        peer_quantize(source, target, samples, activations)
        peer[activations] = error()
    print(f"{name}: ONNX Runtime's quantiser has an error of", *(f"{e:.4f} ({k})" for k, e in peer.items()))
    least, passed = min(peer.values()), True
    for label, flags, bound in (
        ("everything", [], least),
        (f"budget {least / 3:.4f}", ["--tolerance", str(least / 3)], least / 2),
    ):
        flags += [f"--option=cpu.threads={threads}"] if threads else []
        report = own_quantize(source, target, folder / "samples.npz", *flags)
        if report["missed"]:
            print(
                f"  {label}: not met, with {report['integer_share']:.0%} in integers: {report['missed'][0]}"
            )
            passed = False
            continue
        onnx.checker.check_model(target, full_check=True)
        own = error()
        passed &= own <= bound and report["integer_share"] >= 0.5
        print(
            f"  {label}: error {own:.4f} (at most {bound:.4f}; {error(OpenVino):.4f} in OpenVINO; "
            f"{report['figures']['error']:.4f} reported, {report['worst_error']:.4f} at worst), "
            f"{report['integer_share']:.0%} in integers, "
            f"{report['size'] / report['float_size']:.0%} of the size, "
            f"{report['speedup']:.2f} times as fast on cpu; "
            f"took {report['wall']:.0f} s ({report['cpu']:.0f} s of CPU) and {report['memory']} MiB",
            flush=True,
        )
    return passed


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(MODELS)), metavar="[MODEL]...")
@click.option("--samples", default=64, show_default=True, type=click.IntRange(2), help="For calibration.")
@click.option("--threads", type=click.IntRange(1), help="For Tensorbus. [default: all cores]")
def main(names: tuple[str, ...], samples: int, threads: int | None) -> None:
    logging.disable(logging.WARNING)  # the peer has advice for every tensor
    with tempfile.TemporaryDirectory() as folder:
        passed = [compare(name, samples, threads, Path(folder)) for name in names or MODELS]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.quantize")
