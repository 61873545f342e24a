"""Each task's measure against arithmetic, and verdicts on healthy and on broken models."""

import json
import shutil

import numpy as np
import onnx
import pytest

from tensorbus._config import ScoreSettings
from tensorbus._tools.evaluation.summary import wilson_interval
from tensorbus._tools.evaluation.tasks import KINDS
from tests.helpers import normal
from tests.project.commands import ROOT

DIGITS = ROOT / "examples" / "digits"
HALF = ["ascend_sim", "cpu"]
SQUARE = "g (float[1, 4] x) => (float[1, 4] y) { y = Mul(x, x) }"
DETECTOR = """g (float[n, 3, 64, 64] x) => (float[n, 7, 64] y) {
    cells = Conv<strides = [8, 8]>(x, w, b)
    flat = Reshape(cells, shape)
    offsets, logits = Split<axis = 1>(flat, parts)
    boxes = Add(offsets, anchors)
    chances = Sigmoid(logits)
    scores = Mul(chances, gain)
    y = Concat<axis = 1>(boxes, scores)
}"""


def verdict(project, *flags, command="run", **config):
    result = project.invoke("--json", *flags, command=command, **config)
    return result.exit_code, json.loads(result.stdout)["rows"][-1]


def as_baseline(project):
    shutil.move(project.folder / "model.onnx", project.folder / "good.onnx")
    return {"baseline": "good.onnx"}


def path_of(*indices):
    return np.eye(4, dtype="f")[list(indices)]


def boxes(layout, *found):
    """Boxes of side 20, each given by its centre, class and score, among 40 anchors."""
    rows = np.tile(np.float32([500, 500, 20, 20, 0, 0]), (40, 1))
    for row, (centre, kind, score) in zip(rows, found, strict=False):
        row[:2], row[4 + kind] = centre, score
    if layout == "yolov10":
        return np.column_stack(
            [rows[:, :2] - 10, rows[:, :2] + 10, rows[:, 4:].max(1), rows[:, 4:].argmax(1)]
        )
    return rows.T if layout == "yolov8" else np.insert(rows, 4, 1, axis=1)


@pytest.mark.parametrize(
    ("task", "got", "wanted", "share"),
    [
        ("embeddings", [[2, 0], [1, 1]], [[1, 0], [1, 0]], 0.5**0.5),
        ("masks", [[0.9, 0.9], [0.1, 0.1]], [[0.9, 0.1], [0.9, 0.1]], 1 / 3),
        ("tokens", path_of(1, 2, 3, 0), path_of(1, 2, 0, 0), 3 / 4),
        ("ctc", path_of(1, 1, 0, 2, 3), path_of(0, 1, 2, 2, 3), 1),
        ("ctc", path_of(1, 0, 1, 2, 3), path_of(1, 1, 1, 2, 3), 3 / 4),
        *(
            (
                "detections",
                boxes(layout, (50.5, 0, 0.9), (100, 0, 0.9), (160, 1, 0.9)),  # a shift, a class, a place
                boxes(layout, (50, 0, 0.8), (100, 1, 0.9), (150, 1, 0.9)),
                1 / 3,
            )
            for layout in ("yolov5", "yolov8", "yolov10")
        ),
    ],
)
def test_a_measure(task, got, wanted, share):
    matched, total = KINDS[task].measure(np.float32(got), np.float32(wanted), ScoreSettings())
    assert matched / total == pytest.approx(share)


def test_the_interval_is_wilsons():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe, 1998


def test_a_classifier_passes_in_float16_and_fails_with_two_classes_swapped(project):
    config = {"dataset": str(DIGITS / "samples.npy"), "devices": HALF, "task": "classes"}
    config["baseline"] = shutil.copy(DIGITS / "digits.onnx", project.folder / "good.onnx").name
    status, row = verdict(project, model="good.onnx", **config)
    assert (status, row["verdict"]) == (0, "pass")
    model = onnx.load(DIGITS / "digits.onnx")
    for tensor in (each for each in model.graph.initializer if 10 in each.dims):
        swapped = onnx.numpy_helper.to_array(tensor).take([1, 0, *range(2, 10)], list(tensor.dims).index(10))
        tensor.CopyFrom(onnx.numpy_helper.from_array(swapped, tensor.name))
    onnx.save(model, project.folder / "model.onnx")
    status, row = verdict(project, **config)
    assert (status, row["verdict"], row["baseline"]) == (1, "fail", "good.onnx on cpu")
    assert row["figures"]["agreement"] == pytest.approx(0.8, abs=0.03)


def test_a_detector_passes_in_float16_and_fails_with_its_scores_zeroed(project):
    def detector(gain):
        """Its classes are red, green and blue cells."""
        w = np.concatenate(
            [normal(4, 3, 8, 8) / 20, np.eye(3, dtype="f")[..., None, None] * np.ones((8, 8), "f") / 8]
        )
        centres = np.indices((8, 8)).reshape(2, 64) * 80 + 40
        anchors, b = np.float32([*centres, *np.full((2, 64), 80)]), np.float32([0] * 4 + [-4] * 3)
        project.model(
            DETECTOR, w=w, b=b, shape=[-1, 7, 64], parts=[4, 3], anchors=anchors, gain=np.float32(gain)
        )

    pictures = np.zeros((6, 3, 64, 64), "f")
    for index, picture in enumerate(pictures):
        picture[index % 3, 8 * index : 8 * index + 8, 16:32] = 1
    np.save(project.folder / "x.npy", pictures)
    config = {"dataset": "x.npy", "devices": HALF}
    detector(1)
    status, row = verdict(project, task="detections", **config)
    assert (status, row["verdict"], row["figures"]["boxes"]) == (0, "pass", 1)
    config |= as_baseline(project)
    detector(0)
    status, row = verdict(project, task="detections", expect={"error": 0.05}, **config)
    assert (status, row["verdict"], row["figures"]["boxes"]) == (1, "fail", 0)
    assert row["figures"]["error"] < 0.01 and row["outputs"]["y (scores)"]["error"] == pytest.approx(1)
    assert verdict(project, "--tolerance", 0.01, command="compare", **config)[0] == 1  # with no task named


def test_a_mask_has_no_agreement_until_its_task_is_named(project):
    project.model("g (float[1, 1, 8, 8] x) => (float[1, 1, 8, 8] y) { y = Sigmoid(x) }")
    maps = np.sign(normal(4, 1, 8, 8)) * 12 + normal(4, 1, 8, 8, seed=1)
    maps[0] = -20  # an empty mask, which float16 rounds to zero
    np.save(project.folder / "x.npy", maps)
    config = {"dataset": "x.npy", "devices": HALF, "expect": {"agreement": 1}}
    result = project.invoke(**config)
    assert result.exit_code == 1 and "Set `task`" in result.stdout
    status, row = verdict(project, task="masks", **config)
    assert (status, row["verdict"], row["figures"]["overlap"]) == (0, "pass", 1)


def test_a_long_vector_is_classes_only_if_the_config_treats_it_so(project):
    project.echo("n, 100")
    np.save(project.folder / "x.npy", normal(3, 100))
    config = {"dataset": "x.npy", "results": "out"}
    (unknown,), (bounded,) = project.rows(**config), project.rows(**config, expect={"agreement": 1})
    assert "agreement" not in unknown["figures"] and bounded["figures"]["agreement"] == 1
    assert unknown["results"] == bounded["results"]


def test_a_quantised_model_is_not_its_own_baseline(project):
    project.echo("1, 4")
    baseline = as_baseline(project)
    body = "q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)"
    project.model(f"g (float[1, 4] x) => (float[1, 4] y) {{ {body} }}", s=np.float32(100), z=np.int8(0))
    np.save(project.folder / "x.npy", np.eye(4, dtype="f"))
    config = {
        "dataset": "x.npy",
        "matrix": {"models": ["good.onnx", "model.onnx"]},
        "expect": {"agreement": 1},
    }
    result = project.invoke(**config)
    assert result.exit_code == 1 and "as `baseline`" in result.stdout
    status, row = verdict(project, **config, **baseline)
    assert (status, row["figures"]["agreement"], row["figures"]["error"]) == (1, 0.25, 1)


def test_compare_covers_every_sample_and_every_row(project):
    project.model(SQUARE, ["square"])
    np.save(project.folder / "x.npy", np.float32([[1, 2, 3, 4], [300, 400, 500, 600], [1, 2, 3, 4]]))
    config = {"dataset": "x.npy", "matrix": {"devices": ["cpu", HALF]}}
    status, row = verdict(project, "--tolerance", 1e-3, command="compare", **config)
    assert (status, row["worst_samples"][0]["name"]) == (1, "x.npy[1]")
    assert row["layers"][0]["counters"] == {"overflow": 4}
    figures = row["figures"]
    assert figures["time"] == pytest.approx(figures["estimated_time"] + figures["measured_time"])
    result = project.invoke("--fix", 1e-3, command="compare", **config)
    assert result.exit_code == 1 and "next to nothing" in result.stderr and "100.0% to 0.0%" in result.stderr


def test_compare_shows_the_layer_that_amplifies(project):
    body = "a = Mul(x, k)  y = Sub(a, c)"  # a difference of near equals
    constants = {"k": np.float32(1 + 2**-7), "c": np.float32(100)}
    project.model(f"g (float[1, 4] x) => (float[1, 4] y) {{ {body} }}", ["scale", "centre"], **constants)
    found = project.json("compare", devices=HALF, inputs={"x": [99.25, 99.5, 99.75, 99]})
    assert (found["worst"][0], found["amplifiers"]) == ("scale", ["centre"])


def against(project, wanted, got, **config):
    """The verdict on a model that gives `got` where its baseline gives `wanted`."""
    kind = f"float[{', '.join(map(str, ('n', *wanted.shape[1:])))}]"
    project.model(f"g ({kind} a, {kind} b) => ({kind} y) {{ y = Identity(a) }}")
    config |= as_baseline(project)
    project.model(f"g ({kind} a, {kind} b) => ({kind} y) {{ y = Identity(b) }}")
    np.savez(project.folder / "x.npz", a=np.float32(wanted), b=np.float32(got))
    status, row = verdict(project, dataset="x.npz", **config)
    return status, row["verdict"]


@pytest.mark.parametrize(
    ("config", "found", "nothing"),
    [
        ({"task": "masks"}, np.eye(4), np.zeros((4, 4))),
        ({"task": "detections"}, boxes("yolov8", (50, 0, 0.9)), boxes("yolov8")),
        ({"task": "classes", "score": {"threshold": 0.5}}, [0.9], [0]),
    ],
    ids=["masks", "boxes", "wake word"],
)
def test_empty_samples_do_not_hide_the_loss_of_every_finding(project, config, found, nothing):
    wanted = np.array([found] + [nothing] * 99)
    assert against(project, wanted, np.array([nothing] * 100), **config) == (1, "fail")


@pytest.mark.parametrize(
    ("wanted", "got", "outcome"),
    [
        (1, np.nan, (1, "fail")),
        (-np.inf, np.nan, (1, "fail")),
        (-np.inf, 0.5, (1, "fail")),
        (-np.inf, -65504, (0, "pass")),
    ],
)
def test_one_nan_or_lost_infinity_fails(project, wanted, got, outcome):
    scores = np.tile([0.0, 5, 2], (2, 100, 1))
    scores[:, 0, 0] = wanted, got
    assert against(project, *scores, task="classes") == outcome


@pytest.mark.parametrize(
    ("task", "wanted", "got", "outcome"),
    [
        ("classes", [3, 3.01, 0], [3.01, 3, 0], (0, "warning")),
        ("classes", [-101, -100, -101], [-100, -101, -101], (1, "fail")),
        ("detections", boxes("yolov8", (50, 0, 0.9)), boxes("yolov8", (65, 0, 0.9)), (1, "fail")),
    ],
    ids=["a tie", "scores with an offset", "a box out of place"],
)
def test_a_small_error_excuses_only_a_tie(project, task, wanted, got, outcome):
    assert (
        against(project, np.array([wanted] * 40), np.array([got] * 4 + [wanted] * 36), task=task) == outcome
    )


def test_probabilities_that_do_not_compete_are_separate_masks(project):
    masks = np.stack([np.eye(4) * 0.9, np.zeros((4, 4))])[None]
    assert against(project, masks, masks / 10, task="masks") == (1, "fail")


@pytest.mark.parametrize(("score", "least"), [({}, "0.99000"), ({"match": 0.9}, "0.90000")])
def test_a_failure_names_the_measure_that_a_sample_must_reach(project, score, least):
    project.echo("1, 4")
    config = as_baseline(project) | {"inputs": {"x": [2, 1, 0, 0]}, "task": "embeddings", "score": score}
    project.model("g (float[1, 4] x) => (float[1, 4] y) { y = Mul(x, w) }", w=np.float32([1, 0, 1, 1]))
    status, row = verdict(project, **config)
    assert status == 1
    assert f"(cosine {2 / 5**0.5:.5f}; a sample must reach {least}," in row["reasons"][0]
