"""Wake-word and speech models, against ONNX Runtime."""

import shutil
from collections import Counter

import numpy as np
import pytest

from benchmarks.engines import OnnxRuntime
from benchmarks.models import ALL_CASES
from examples.wake_word import prepare
from tensorbus.errors import TensorbusWarning
from tests.helpers import normal, onnxruntime_outputs, relative_error
from tests.plugins.gna_sim.models import layers, on_gna
from tests.plugins.gna_sim.speech import frames
from tests.project.commands import ROOT, TENSORBUS, run

pytestmark = pytest.mark.models

BOTH = ("gna_sim", "cpu")


def operators(loaded, device):
    return Counter(record.op for record in loaded.placement if record.device == device)


@pytest.mark.parametrize(("precision", "allowed"), [("float32", 1e-6), ("int16", 3e-4), ("int8", 9e-3)])
def test_wake_alexa(precision, allowed):
    path, name = ALL_CASES["wake-alexa"].path(), "onnx::Flatten_0"
    loaded = on_gna(path, precision=precision, calibration={name: normal(1000, 16, 96, seed=1)})
    peer, samples = OnnxRuntime(path, 1), [{name: x} for x in normal(1000, 1, 16, 96, seed=2)]
    assert max(abs(loaded.run(each)["13"].item() - peer.run(each)[0].item()) for each in samples) <= allowed
    assert loaded.counters == {}
    if precision != "float32":
        with pytest.warns(TensorbusWarning, match="saturation"):
            loaded.run({name: samples[0][name] * 10})
        assert loaded.counters["saturation"]


def test_wake_embed():
    case = ALL_CASES["wake-embed"]
    loaded = on_gna(case.path(), calibration={"input_1": normal(8, 76, 32, 1, seed=1)})
    actual, expected = loaded.run(case.inputs()), onnxruntime_outputs(case.path(), case.inputs())
    assert relative_error(actual["conv2d_19"], expected["conv2d_19"]) < 2e-3
    assert operators(loaded, "gna_sim")["Conv"] == 20
    assert sum("pwl(LeakyRelu,Max)" in label for label in layers(loaded)) == 19


def test_wake_embed_says_why_it_does_not_fit_generation_2():
    loaded = on_gna(ALL_CASES["wake-embed"].path(), BOTH, generation="2.0")
    refused = [record.reason for record in loaded.placement if (record.op, record.device) == ("Conv", "cpu")]
    assert len(refused) == 19  # the last slides along neither axis
    assert all("generation 2.0 slides along 1 axis only" in reason for reason in refused)


@pytest.mark.parametrize("precision", ["int16", "int8"])
def test_silero_streams(precision):
    path, rate = ALL_CASES["silero"].path(), np.array(16000)
    calibration = {"input": frames(0, 3), "sr": rate}
    loaded = on_gna(path, BOTH, state={"state": "stateN"}, precision=precision, calibration=calibration)
    peer, state, ours, exact = OnnxRuntime(path, 1), np.zeros((2, 1, 128), np.float32), [], []
    for frame in frames(1, 8)[:, None]:
        ours.append(loaded.run({"input": frame, "sr": rate})["output"].item() > 0.5)
        score, state = peer.run({"input": frame, "sr": rate, "state": state})
        exact.append(score.item() > 0.5)
    assert 0.3 < np.mean(exact) < 0.8
    assert np.mean(np.equal(ours, exact)) >= 0.99
    assert not {"Conv", "Gemm"} & set(operators(loaded, "cpu"))


def test_sileros_lstm_node():
    path, zeros = ALL_CASES["silero-lstm"].path(), np.zeros((1, 1, 128), np.float32)
    known, heard = (frames(seed, count) for seed, count in ((0, 3), (1, 8)))
    chunks = [each[: len(each) // 32 * 32].reshape(-1, 32, 576) for each in (known, heard)]
    loaded = on_gna(path, BOTH, state={"h": "hn", "c": "cn"}, calibration={"input": chunks[0]})
    ours = np.concatenate([loaded.run({"input": chunk})["speech_probs"] for chunk in chunks[1]])
    exact = onnxruntime_outputs(path, {"input": heard[: len(ours)], "h": zeros, "c": zeros})["speech_probs"]
    assert operators(loaded, "gna_sim")["LSTM"] == 1
    assert np.mean((ours > 0.5) == (exact > 0.5)) >= 0.99


def test_the_streaming_wake_word(tmp_path):
    prepare.main(tmp_path / "examples" / "wake_word" / "data")
    (tmp_path / "configs").mkdir()
    config = shutil.copy(ROOT / "configs" / "wake-word.yaml", tmp_path / "configs")
    table = run(TENSORBUS, "run", config).stdout  # the status is 1 unless `expect` is met
    assert all(text in table for text in ("false accepts", "false rejects", "gna_sim+cpu", "ascend_sim+cpu"))
