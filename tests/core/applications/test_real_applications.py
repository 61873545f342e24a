"""Other people's libraries, unchanged, against themselves on ONNX Runtime.

They need the `applications` extra. Those marked `more_models` need what docs/benchmarks.md lists too.
"""

import json
import os
import sys

import numpy as np
import pytest

from benchmarks.applications import difference, program_command
from tests.project.commands import TENSORBUS, run

ASCEND = ("-d", "ascend_sim", "-d", "cpu")


class Program:
    def __init__(self, folder, name, *arguments, python=None):
        self._folder = folder
        self._command = program_command(name, "result.npz", *arguments)
        self._command[0] = python or self._command[0]
        self.expected = self._answer()

    def on(self, *flags, status=0):
        """Its answer under `tensorbus exec`, and the summary's models by name."""
        answer = self._answer(TENSORBUS, "exec", "--json", "summary.json", *flags, status=status)
        summary = json.loads((self._folder / "summary.json").read_text("utf-8"))
        return answer, {model["name"]: model for model in summary["models"] if model["requests"]}

    def check(self, models, on_cpu=1e-4, on_ascend=1e-2):
        for flags, allowed in (((), on_cpu), (ASCEND, on_ascend)):
            answer, summary = self.on(*flags)
            assert difference(answer, self.expected) <= allowed
            assert len(summary) == models
        assert all(share(model, "ascend_sim") > 0.99 for model in summary.values())
        return summary

    def _answer(self, *launcher, status=0):
        run(*launcher, *self._command, cwd=self._folder, status=status)
        return np.load(self._folder / "result.npz")["answer"]


def share(model, device):
    return sum(each["share"] for each in model["devices"] if each["device"] == device)


def spoken(folder, text):
    run(*program_command("say", "result.npz", "speech.wav", text), cwd=folder)
    return folder / "speech.wav"


def setting(name):
    return os.environ.get(name) or pytest.skip(f"{name} is not set")


@pytest.mark.models
def test_rapidocr_also_on_a_new_plugin(tmp_path, monkeypatch):
    program = Program(tmp_path, "ocr", 2)
    assert "tomatoes" in program.expected[1]
    program.check(models=3)

    run(TENSORBUS, "new-plugin", "mychip", cwd=tmp_path)
    options = ("-qq", "--no-index", "--no-deps", "--no-build-isolation", "--target", "site")
    run(sys.executable, "-m", "pip", "install", *options, next(tmp_path.glob("*mychip")), cwd=tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    text, models = program.on("-d", "mychip", "-d", "cpu")
    assert list(text) == list(program.expected)
    assert all(0 < share(model, "mychip") < 1 for model in models.values())


@pytest.mark.models
def test_openwakeword_overflows_until_its_spectrogram_moves(tmp_path):
    program = Program(tmp_path, "wake_word", spoken(tmp_path, "Alexa."))
    assert program.expected.max() > 0.9
    assert difference(program.on()[0], program.expected) < 1e-4

    scores, models = program.on(*ASCEND, "--tolerance", "0.1", status=1)
    assert scores.max() < 0.1
    assert "Pow_13" in models["melspectrogram.onnx"]["counters"]["overflow"]
    assert [name for name, model in models.items() if model["worst"]["error"] > 0.1] == [
        "melspectrogram.onnx"
    ]

    (tmp_path / "mend.yaml").write_text("models:\n  melspectrogram: {devices: cpu}\n")
    scores, models = program.on(*ASCEND, "--tolerance", "0.1", "--config", "mend.yaml")
    assert difference(scores, program.expected) < 0.02
    assert [share(model, "ascend_sim") for model in models.values()] == [1, 0, 1]


@pytest.mark.models
def test_fastembed_with_workers(tmp_path):
    (model,) = Program(tmp_path, "embed").check(models=1).values()
    assert (model["requests"], model["processes"]) == (5, 2)


@pytest.mark.more_models
def test_piper(tmp_path):
    program = Program(tmp_path, "speak", "Rain is expected tomorrow.")
    assert difference(program.on()[0], program.expected) < 5e-3
    sound, models = program.on(*ASCEND)  # in float16, a sound may last a frame more or less
    assert len(sound) == pytest.approx(len(program.expected), rel=0.05)
    assert sound.std() == pytest.approx(program.expected.std(), rel=0.2)
    assert [share(model, "ascend_sim") for model in models.values()] == [1]


@pytest.mark.more_models
def test_silero_vad(tmp_path):
    Program(tmp_path, "voice_activity", spoken(tmp_path, "Rain is expected tomorrow.")).check(1, 0, 0.02)


@pytest.mark.more_models
def test_onnx_asr(tmp_path):
    whisper = setting("TENSORBUS_WHISPER")
    program = Program(tmp_path, "transcribe", spoken(tmp_path, "Rain is expected tomorrow."), whisper)
    assert "tomorrow" in str(program.expected)
    program.check(models=2)


@pytest.mark.more_models
def test_optimum(tmp_path):
    python, whisper = setting("TENSORBUS_OPTIMUM_PYTHON"), setting("TENSORBUS_WHISPER")
    Program(tmp_path, "embed_with_optimum", python=python).check(models=1)
    speech = spoken(tmp_path, "Rain is expected tomorrow.")
    Program(tmp_path, "transcribe_with_optimum", speech, whisper, python=python).check(models=2)
