"""Make the streaming wake-word example in `data/`: ``python -m examples.wake_word.prepare``.

openWakeWord's three models become one, whose sliding windows are state, and piper speaks the clips.
openWakeWord's weights are licensed CC BY-NC-SA 4.0, so they are fetched here and never shipped.
"""

from __future__ import annotations

import sys
import wave
from pathlib import Path

import numpy as np
import onnx
from onnx import compose, version_converter

import tensorbus
from benchmarks.models import ALL_CASES

OPSET = 17
RATE, PIPER_RATE = 16000, 22050

# 110 ms of sound give 8 new rows of the spectrogram, 76 rows an embedding, and 16 embeddings a score.
CHAIN = """
<ir_version: 9, opset_import: ["": 17]>
wake_word (float[1, 1760] audio, float[1, 76, 32, 1] rows, float[1, 16, 96] embeddings)
    => (float[1, 1] score, float[1, 76, 32, 1] next_rows, float[1, 16, 96] next_embeddings)
<float ten = {10}, float two = {2}, int64[1] one = {1}, int64[1] eight = {8}, int64[1] end = {76},
 int64[4] row_shape = {1, 8, 32, 1}, int64[3] embedding_shape = {1, 1, 96}>
{
    decibels = MEL(audio)
    tenths = Div(decibels, ten)
    levels = Add(tenths, two)
    new_rows = Reshape(levels, row_shape)
    old_rows = Slice(rows, eight, end, one)
    next_rows = Concat<axis = 1>(old_rows, new_rows)
    embedding = EMBED(next_rows)
    new_embedding = Reshape(embedding, embedding_shape)
    old_embeddings = Slice(embeddings, one, end, one)
    next_embeddings = Concat<axis = 1>(old_embeddings, new_embedding)
    score = ALEXA(next_embeddings)
}
"""

# Ids in piper's phoneme table.
WORDS = {
    "alexa": [50, 24, 120, 61, 23, 31, 59],
    "hello": [20, 59, 24, 120, 27, 100],
    "weather": [35, 120, 61, 41, 60],
    "relax": [88, 74, 24, 120, 39, 23, 31],
}


def chain() -> onnx.ModelProto:
    """Join openWakeWord's three models into one, by putting each in its place in `CHAIN`."""
    model = onnx.parser.parse_model(CHAIN)
    nodes = []
    for node in model.graph.node:
        if not node.op_type.isupper():
            nodes.append(node)
            continue
        name = node.op_type.lower()
        part = version_converter.convert_version(onnx.load(ALL_CASES[f"wake-{name}"].path()), OPSET)
        graph = compose.add_prefix(part, f"{name}/").graph
        nodes.append(onnx.helper.make_node("Identity", node.input, [graph.input[0].name]))
        nodes += [*graph.node, onnx.helper.make_node("Identity", [graph.output[0].name], node.output)]
        model.graph.initializer.extend(graph.initializer)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model


def say(voice: tensorbus.Model, phonemes: list[int], pace: float = 1.0) -> np.ndarray:
    """Synthesise a word at 16 kHz, with a peak of 1. In piper's input 1 starts, 2 ends, and 0 separates."""
    ids = [*(each for phoneme in (1, *phonemes) for each in (phoneme, 0)), 2]
    inputs = {"input": [ids], "input_lengths": [len(ids)], "scales": [0.0, pace, 0.0]}
    sound = next(iter(voice.run(inputs).values())).ravel()
    sound = np.interp(np.arange(0, len(sound), PIPER_RATE / RATE), np.arange(len(sound)), sound)
    return sound / np.abs(sound).max()


def write_clip(path: Path, sound: np.ndarray, rng: np.random.Generator) -> None:
    """Write a sound as a WAV file, after two seconds of faint noise that fill the model's windows."""
    sound = np.pad(sound, (2 * RATE, RATE // 2))
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((32767 * (sound + rng.normal(0, 0.002, len(sound)))).astype("<i2").tobytes())


def main(folder: Path) -> None:
    voice, rng = tensorbus.load(ALL_CASES["piper"].path()), np.random.default_rng(0)
    for word, phonemes in WORDS.items():
        write_clip(folder / "calibration" / f"{word}.wav", 0.8 * say(voice, phonemes), rng)
        for pace in (0.9, 1.2):
            label = "positive" if word == "alexa" else "negative"
            write_clip(folder / "clips" / label / f"{word}-{pace}.wav", 0.5 * say(voice, phonemes, pace), rng)
    onnx.save(chain(), folder / "alexa.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("data"))
