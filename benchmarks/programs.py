"""Ordinary uses of libraries that call ONNX Runtime. Nothing here knows of Tensorbus.

``python -P programs.py NAME RESULT.npz [ARGUMENT]...`` runs one and saves its answer. Each function loads its
library's models, and returns the job to run on them.
"""

from __future__ import annotations

import sys
import time
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Job = Callable[..., Any]

RATE = 16000
SENTENCES = [
    "The ferry leaves the harbour at seven.",
    "Please water the tomatoes before noon.",
    "A long queue had formed outside the bakery by the time it opened.",
    "She painted the fence green.",
    "Our train was late because of snow on the line.",
    "Nobody remembered where the spare key was kept.",
    "The library closes early on public holidays.",
    "He sold his bicycle and bought a small boat with the money.",
    "Rain is expected tomorrow.",
    "Turn left at the bridge and follow the river to the mill.",
]


def ocr(lines: str = "30") -> Job:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr_onnxruntime import RapidOCR

    engine, font = RapidOCR(), ImageFont.load_default(24)

    def read(variant: int = 0) -> list[str]:
        page = Image.new("RGB", (960, 40 + 40 * int(lines) + 32 * variant), "white")
        for line in range(int(lines)):
            text = f"{line + 1}. {_shortened(SENTENCES[line % 10], variant + line // 10)}"
            ImageDraw.Draw(page).text((30, 20 + 40 * line), text, "black", font)
        return [text for _, text, _ in engine(np.array(page))[0]]

    return read


def speak(*sentences: str) -> Job:
    """Synthesise speech with Piper, without noise, so that two runs say the same."""
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", file + end) for end in ("", ".json")))
    config = SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def synthesize(variant: int = 0) -> np.ndarray:
        text = " ".join(_shortened(sentence, variant) for sentence in sentences or SENTENCES)
        return np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text, config)])

    return synthesize


def say(file: str, text: str) -> Job:
    """Write a recording for the programs that listen, with silence around it."""
    from scipy.signal import resample_poly

    sound = np.pad(resample_poly(speak(text)(), RATE, 22050), RATE)
    with wave.open(file, "wb") as out:
        out.setparams((1, 2, RATE, 0, "NONE", ""))
        out.writeframes((sound * 30000).astype("<i2").tobytes())
    return lambda: sound


def wake_word(recording: str) -> Job:
    import openwakeword

    model = openwakeword.Model([openwakeword.models["alexa"]["model_path"]])
    return lambda: [list(scores.values()) for scores in model.predict_clip(recording, padding=0)]


def voice_activity(recording: str) -> Job:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, sound = load_silero_vad(onnx=True), torch.from_numpy(_samples(recording))
    return lambda: [list(span.values()) for span in get_speech_timestamps(sound, model)]


def embed() -> Job:
    """Embed sentences with fastembed, in two worker processes."""
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name, folder = "Xenova/all-MiniLM-L6-v2", _minilm()
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
    model = TextEmbedding(name, specific_model_path=folder, lazy_load=True)
    return lambda: list(model.embed(SENTENCES, batch_size=2, parallel=2))


def transcribe(recording: str, whisper: str) -> Job:
    """`whisper` is a folder from ``optimum-cli export onnx --model openai/whisper-tiny``."""
    import onnx_asr

    model = onnx_asr.load_model("whisper", whisper)
    return lambda: model.recognize(recording, language="en")


def transcribe_with_optimum(recording: str, whisper: str) -> Job:
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(whisper)
    model = ORTModelForSpeechSeq2Seq.from_pretrained(whisper)
    features = processor(_samples(recording), sampling_rate=RATE, return_tensors="pt").input_features
    return lambda: processor.batch_decode(model.generate(features, language="en"), skip_special_tokens=True)


def embed_with_optimum() -> Job:
    """Embed sentences with Optimum, through IO binding on pointers to PyTorch's tensors."""
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    model = ORTModelForFeatureExtraction.from_pretrained(
        _minilm(), subfolder="onnx", file_name="model.onnx", use_io_binding=True
    )
    tokens = AutoTokenizer.from_pretrained(_minilm())(SENTENCES, padding=True, return_tensors="pt")
    return lambda: model(**tokens).last_hidden_state.numpy()


def _minilm() -> str:
    from huggingface_hub import hf_hub_download

    files = ("onnx/model.onnx", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
    for file in (*files, "config.json"):
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", file)
    return str(Path(path).parent)


def _samples(recording: str) -> np.ndarray:
    with wave.open(recording) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(np.float32) / 32768


def _shortened(sentence: str, variant: int) -> str:
    """Other variants have other lengths, so that the models meet new shapes."""
    return f"{sentence[: max(len(sentence) - 1 - variant, 8)].rstrip()}."


def _work_on_demand(job: Job, result: str) -> None:
    """Do the job for each variant that is named on stdin, and print the seconds that it took."""
    print("loaded", flush=True)
    for line in sys.stdin:
        start = time.perf_counter()
        answer = job(int(line))
        seconds = time.perf_counter() - start
        np.savez(result, answer=answer)
        print(seconds, flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--on-demand", name, result]:
            _work_on_demand(globals()[name](), result)
        case [name, result, *arguments]:
            np.savez(result, answer=globals()[name](*arguments)())
