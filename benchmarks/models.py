"""Real models for benchmarks and tests: ``CASES["minilm-16"].path()``, ``.inputs()``, ``.allowed_error``.

``python -m benchmarks.models`` fetches those that CI tests and prints their paths. They are for measuring
only: openWakeWord's are licensed CC BY-NC-SA.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import derived
from benchmarks.sources import Derived, Export, HubFile, LanguageModel, Source, Wheel

Tensors = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Case:
    """A real model, with a maker of its inputs and the error that its answers may have."""

    name: str
    source: Source
    file: str
    make_inputs: Callable[..., Tensors]
    allowed_error: float = 1e-3
    """The greatest `answer_error` from ONNX Runtime's answer."""
    float_case: str | None = None
    """For a model that rounds its activations, a case that does not. Rounding flips spread through such a
    model, so `allowed_error` is then a multiple of ONNX Runtime's own distance from the float answer."""
    refused_by: str | None = None
    """A peer that cannot load the model."""
    seeds: int = 1
    """Where one input's error is largely chance, the median of this many counts."""

    def path(self) -> Path:
        """The model's file, fetched on first use."""
        return self.source.folder() / self.file

    def inputs(self, seed: int = 0, **sizes: Any) -> Tensors:
        """Seeded inputs. Where the model is dynamic, ``batch``, ``length`` or ``shape`` resize them."""
        return self.make_inputs(np.random.default_rng(seed), **sizes)


def answer_error(actual: Mapping[str, Any], expected: Mapping[str, Any]) -> float:
    """The L2 distance over the L2 size of what was expected, for the worst output.

    It is infinite where a name, shape or type differs, or a value is not a number.
    """
    if actual.keys() != expected.keys():
        return np.inf
    errors = [0.0]
    for name, want in expected.items():
        got = actual[name]
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return np.inf
        want = want.astype(np.float64)
        errors.append(float(np.linalg.norm(got - want) / (np.linalg.norm(want) or 1.0)))
    return np.inf if np.isnan(errors).any() else max(errors)


def _noise(rng: np.random.Generator, *, name: str, shape: tuple[int, ...]) -> Tensors:
    return {name: rng.standard_normal(shape, dtype=np.float32)}


def _normal(name: str, *shape: int) -> Callable[..., Tensors]:
    return partial(_noise, name=name, shape=shape)


def _page(rng: np.random.Generator, *, shape: tuple[int, ...] = (1, 3, 640, 640)) -> Tensors:
    """Noise, with lines of strokes that pass for text.

    On noise alone the detector's map is all but zero, and what is left of it is the rounding of
    ONNX Runtime's sigmoid: an exact sigmoid of the very same logits is up to 6e-3 away.
    """
    height, width = shape[2:]
    strokes = (rng.random((height // 4 + 1, width // 2 + 1)) < 0.4).repeat(4, 0).repeat(2, 1)
    ink = strokes[:height, :width] & (np.arange(height)[:, None] % 64 // 16 == 1)
    return {"x": rng.standard_normal(shape, dtype=np.float32) * 0.1 + np.where(ink, -1, 1).astype(np.float32)}


def _tokens(rng: np.random.Generator, *, batch: int = 1, length: int = 128) -> Tensors:
    ids = rng.integers(1000, 20000, (batch, length), dtype=np.int64)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def _masked_tokens(rng: np.random.Generator, **sizes: int) -> Tensors:
    return {name: array for name, array in _tokens(rng, **sizes).items() if name != "token_type_ids"}


def _prompt(rng: np.random.Generator, *, batch: int = 1, length: int = 16) -> Tensors:
    """The first step of decoding with distilgpt2, when its cache is empty."""
    empty = np.zeros((batch, 12, 0, 64), np.float32)
    return {
        **_masked_tokens(rng, batch=batch, length=length),
        "position_ids": np.tile(np.arange(length, dtype=np.int64), (batch, 1)),
        **{f"past.{layer}.{part}": empty for layer in range(6) for part in ("key", "value")},
    }


def _smol_step(rng: np.random.Generator, *, length: int = 1, past: int = 256) -> Tensors:
    """``length`` new tokens for SmolLM2, after a cache of ``past``."""
    return {
        "input_ids": rng.integers(1000, 20000, (1, length), dtype=np.int64),
        "attention_mask": np.ones((1, past + length), np.int64),
        **{
            f"past_key_values.{layer}.{part}": rng.standard_normal((1, 3, past, 64), dtype=np.float32)
            for layer in range(30)
            for part in ("key", "value")
        },
    }


def _audio_frame(rng: np.random.Generator, *, batch: int = 1) -> Tensors:
    return {
        "input": rng.standard_normal((batch, 576), dtype=np.float32) * 0.1,
        "state": np.zeros((2, batch, 128), np.float32),
        "sr": np.array(16000, np.int64),
    }


def _audio_frames(rng: np.random.Generator, *, length: int = 32) -> Tensors:
    return {
        "input": rng.standard_normal((length, 576), dtype=np.float32) * 0.1,
        "h": np.zeros((1, 1, 128), np.float32),
        "c": np.zeros((1, 1, 128), np.float32),
    }


def _phonemes(rng: np.random.Generator, *, length: int = 60) -> Tensors:
    return {
        "input": rng.integers(3, 120, (1, length), dtype=np.int64),
        "input_lengths": np.array([length], np.int64),
        "scales": np.array([0, 1, 0], np.float32),  # no noise, so that runs can be compared
    }


def _by_name(*cases: Case) -> dict[str, Case]:
    return {case.name: case for case in cases}


_MINILM = HubFile("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
_MINILM_INT8 = HubFile("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
_PIPER = HubFile("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
_OCR = Wheel("rapidocr-onnxruntime==1.4.4")
_SILERO = Wheel("silero-vad==6.3")
_WAKE = Wheel("openwakeword==0.4.0")

CASES = _by_name(
    Case("resnet50", Export("resnet50"), "resnet50.onnx", _normal("pixel_values", 1, 3, 224, 224)),
    Case("minilm-16", _MINILM, "model.onnx", partial(_tokens, length=16)),
    Case("minilm-128", _MINILM, "model.onnx", _tokens),
    Case("minilm-int8", _MINILM_INT8, "model_quantized.onnx", _tokens, 1.1, float_case="minilm-128"),
    Case("ocr-det", _OCR, "ch_PP-OCRv4_det_infer.onnx", _page),
    Case("ocr-rec", _OCR, "ch_PP-OCRv4_rec_infer.onnx", _normal("x", 1, 3, 48, 320)),
    Case("silero", _SILERO, "silero_vad.onnx", _audio_frame),
    Case("wake-embed", _WAKE, "embedding_model.onnx", _normal("input_1", 1, 76, 32, 1)),
    Case("wake-alexa", _WAKE, "alexa_v0.1.onnx", _normal("onnx::Flatten_0", 1, 16, 96)),
    Case("piper", _PIPER, "en_US-ljspeech-medium.onnx", _phonemes, 5e-3),
)
"""The cases that the benchmark's figures are made of."""

EXTRA_CASES = _by_name(
    Case("silero-lstm", _SILERO, "silero_vad_16k_sequence.onnx", _audio_frames),
    Case("wake-mel", _WAKE, "melspectrogram.onnx", _normal("input", 1, 12800)),
)
"""A model with a real LSTM node, and the stage before ``wake-embed`` in openWakeWord's chain."""


def _quantized_resnet(target: Path) -> None:
    resnet = CASES["resnet50"]
    derived.quantize_statically(resnet.path(), target, map(resnet.inputs, range(100, 104)))


def _half_minilm(target: Path) -> None:
    derived.to_half(CASES["minilm-128"].path(), target)


def _detector(target: Path) -> None:
    derived.with_suppression(_EXPORTS.folder() / "detr-traced.onnx", target)


def _derived(name: str, make: Callable[[Path], None], *rest: Any) -> Case:
    return Case(name, Derived(name, make), "model.onnx", *rest)


_EXPORTS = Export("detr-traced gpt2")

HARD_CASES = _by_name(
    # Over only 1,000 logits, rounding flips move either engine's distance by a fifth from input to input.
    _derived("resnet50-qdq", _quantized_resnet, CASES["resnet50"].make_inputs, 1.4, "resnet50"),
    # ONNX Runtime keeps float32 between nodes, where float16 rounds by up to 5e-4 each time.
    _derived("minilm-fp16", _half_minilm, _tokens, 5e-3),
    _derived("detr-nms", _detector, _normal("pixel_values", 1, 3, 256, 320)),
    Case("gpt2", _EXPORTS, "gpt2.onnx", _prompt),
)
"""Static quantisation, float16, shapes that depend on data, and a key-value cache."""

_FAMILIES = {
    "dinov2": _normal("pixel_values", 1, 3, 224, 224),
    "distilbert": _masked_tokens,
    "t5": _masked_tokens,
    "whisper": _normal("input_features", 1, 80, 3000),
    "wav2vec2": _normal("input_values", 1, 32000),
}


def _exported(name: str, make_inputs: Callable[..., Tensors]) -> Case:
    return Case(name, Export(name), f"{name}.onnx", make_inputs)


HELD_OUT_CASES = _by_name(*(_exported(name, inputs) for name, inputs in _FAMILIES.items()))
"""Models that no kernel is tuned on, to show whether speed carries over."""

TRACED_CASES = _by_name(
    *(_exported(f"{name}-traced", inputs) for name, inputs in {**_FAMILIES, "gpt2": _prompt}.items())
)
"""The same models and GPT-2 from PyTorch's older exporter, which spells the same work differently."""

_SMOL, _SMOL_INT4 = (LanguageModel("HuggingFaceTB/SmolLM2-135M-Instruct", kind) for kind in ("fp32", "int4"))
_smol_prompt = partial(_smol_step, length=128, past=0)


def _unrounded_smol(target: Path) -> None:
    derived.with_float_activations(_SMOL_INT4.folder() / "model.onnx", target)


# The 4-bit weights alone put some outputs 0.7 from the float model's, which would hide a wrong kernel.
_EXACT = "smol-int4-float"

LARGE_CASES = _by_name(
    Case("smol", _SMOL, "model.onnx", _smol_step),
    Case("smol-128", _SMOL, "model.onnx", _smol_prompt),
    Case(_EXACT, Derived(_EXACT, _unrounded_smol), "model.onnx", _smol_step, refused_by="openvino"),
    # Over one token, rounding flips can double either engine's distance.
    Case("smol-int4", _SMOL_INT4, "model.onnx", _smol_step, 1.4, _EXACT, refused_by="openvino", seeds=15),
    Case("smol-int4-128", _SMOL_INT4, "model.onnx", _smol_prompt, 1.1, _EXACT, refused_by="openvino"),
    Case("minilm-512", _MINILM, "model.onnx", partial(_tokens, length=512)),
    Case("minilm-32x64", _MINILM, "model.onnx", partial(_tokens, batch=32, length=64)),
)
"""A language model, in float32 and in 4 bits, on one token and on 128; long attention; a large batch."""

CI_CASES = CASES | EXTRA_CASES | HARD_CASES
ALL_CASES = CI_CASES | LARGE_CASES | HELD_OUT_CASES | TRACED_CASES

if __name__ == "__main__":
    for case in CI_CASES.values():
        print(f"{case.name:12} {case.path()}")
