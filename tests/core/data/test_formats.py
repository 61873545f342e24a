import struct
import wave

import numpy as np
import pytest
from PIL import Image

from tensorbus._data.media import frames
from tensorbus._data.settings import FrameSettings
from tests.helpers import normal

ROWS = np.array([[0.5, 2, 1], [1250.25, -1, 0], [0, 1, 3]], np.float32)


def outputs(results):
    return np.stack([result.outputs["y"] for result in results])


@pytest.mark.parametrize("batch", ["N", "1", "2"])
@pytest.mark.parametrize("store", ["npy", "fortran", "big-endian", "compressed"])
def test_rows_of_an_array_reach_any_batch_size(project, batch, store):
    project.echo(f"{batch}, 3")
    stored = {"fortran": np.asfortranarray(ROWS), "big-endian": ROWS.astype(">f8")}.get(store, ROWS)
    np.save(project.folder / "a.npy", stored)
    np.savez_compressed(project.folder / "a.npz", x=ROWS, unused=np.arange(3))
    results = project.results(dataset="a.npz" if store == "compressed" else "a.npy")
    np.testing.assert_array_equal(outputs(results), ROWS)


def test_a_folder_of_samples_goes_in_natural_order_with_labels_by_name(project):
    project.echo("N, 3")
    (project.folder / "data [a]").mkdir()
    for number, row in zip((2, 10, 11), ROWS, strict=True):
        np.save(project.folder / "data [a]" / f"s{number}.npy", row)
    (project.folder / "labels.csv").write_text("file,label\ns11,2\ns10.npy,0\ns2,0\n")
    results = project.results(dataset={"path": "data [a]/*.npy", "labels": "labels.csv"})
    assert [(each.name, each.prediction, each.correct) for each in results] == [
        ("s2.npy", 1, False),
        ("s10.npy", 0, True),
        ("s11.npy", 2, True),
    ]


CSV = "a,b,c,label\n0.5,2,1,1\n1250.25,-1,0,0\n0,1,3,0\n"


@pytest.mark.parametrize(
    "data",
    [
        CSV.encode(),
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace(",", "\t").encode("utf-16"),
        CSV.replace(",", ";").replace(".", ",").replace("a;", "größe;").encode("cp1252"),
        CSV.replace("1250.25", '"1,250.25"').encode(),
        b"sep=,\nMy samples,,,\n\n" + CSV.upper().replace(",", ", ").encode() + b",,,\n",
        b",a,b,c,label\n0,0.5,2,1,1.0\n1,1250.25,-1,0,0.0\n2,0,1,3,0.0",
    ],
    ids=["plain", "bom-crlf", "utf16-tabs", "european", "thousands", "title", "pandas-index"],
)
def test_csv_as_spreadsheets_save_it(project, data):
    project.echo("N, 3")
    (project.folder / "a.csv").write_bytes(data)
    results = project.results(dataset={"path": "a.csv", "labels": {"column": "label"}})
    np.testing.assert_array_equal(outputs(results), ROWS)
    assert [each.correct for each in results] == [True, True, False]


def test_an_ambiguous_comma_is_not_guessed(project):
    project.echo("N, 2")
    (project.folder / "a.csv").write_text("1,234;5\n2,500;6\n")
    assert "csv.decimal" in project.error(dataset="a.csv")
    results = project.results(dataset={"path": "a.csv", "csv": {"decimal": "."}})
    assert outputs(results).tolist() == [[1234, 5], [2500, 6]]


def test_a_bad_sample_is_named_and_stops_the_run_or_is_skipped(project):
    project.model("g (int64[N, 1] x) => (float[N, 1, 3] y) { y = Gather(w, x) }", w=ROWS)
    (project.folder / "a.csv").write_text("0\n1\nten\n7\n2\n")
    assert "sample 'a.csv:3': expected a number in column 1, but got 'ten'" in project.error(dataset="a.csv")
    results = project.results(dataset={"path": "a.csv", "on_error": "skip"})
    assert [each.prediction for each in results] == [1, 0, None, None, 2]
    assert "7" in results[3].problem


def test_images_are_fitted_normalised_and_labelled_by_folder(project):
    project.echo("N, 3, 4, 4")
    for folder, colour in (("red", (255, 0, 0)), ("blue", (0, 0, 255))):
        (project.folder / "photos" / folder).mkdir(parents=True)
        Image.new("RGB", (8, 4), colour).save(project.folder / "photos" / folder / "1.png")
    (project.folder / "photos" / "notes.txt").write_text("not an image")
    image = {"fit": "letterbox", "fill": 51, "mean": [0, 0, 51], "scale": 51, "channels": "bgr"}
    blue, red = project.results(dataset={"path": "photos", "labels": "folders", "image": image})
    assert (blue.name, blue.label, red.label) == ("blue/1.png", "blue", "red")
    assert red.outputs["y"][:, :, 0].tolist() == [[1, 0, 0, 1], [1, 0, 0, 1], [0, 4, 4, 0]]
    project.echo("1, 2, 2, 1")
    grey = project.results(dataset="photos/red")[0].outputs["y"]
    np.testing.assert_array_equal(grey, np.full((2, 2, 1), round(255 * 0.299)))


def write_wav(path, samples, rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.array(samples, "<i2").tobytes())


RUNNING_SUM = """g (float[1, 2] x, float[1, 1] total) => (float[1, 1] y, float[1, 1] next) {
    sum = ReduceSum(x)
    next = Add(total, sum)
    y = Abs(next)
}"""


def test_wav_frames_stream_through_state_that_is_reset_for_each_file(project):
    project.model(RUNNING_SUM)
    clips = {"yes/a": [1, 2, 3, 4, 5], "yes/b": [1, 1], "no/c": [6, 6], "no/d": [1, 0], "no/e": [2, 0]}
    for name, samples in clips.items():
        write_wav(project.folder / "clips" / f"{name}.wav", samples)
    config = {
        "dataset": {"path": "clips", "labels": "folders", "audio": {"scale": 32768, "sample_rate": 16000}},
        "state": {"total": "next"},
        "score": {"threshold": 10},
    }
    by_name = {each.name: each for each in project.results(**config)}
    assert by_name["yes/a.wav"].outputs["y"].ravel().tolist() == [3, 10, 15]
    assert by_name["yes/b.wav"].score == 2
    figures = project.figures(**config)
    assert (figures["false_accepts"], figures["false_rejects"]) == (1 / 3, 1 / 2)
    write_wav(project.folder / "clips/no/f.wav", [0], rate=8000)
    assert "'no/f.wav': expected 16000 Hz, but got 8000 Hz" in project.error(**config)


@pytest.mark.parametrize(("size", "hop"), [(4, 4), (4, 1), (2, 5), (30, 30)])
def test_frames_do_not_depend_on_how_the_stream_arrives(size, hop):
    signal = np.arange(1, 24)
    starts = [s for s in range(0, len(signal), hop) if not s or s - hop + size < len(signal)]
    wanted = [np.pad(signal, (0, size))[start : start + size].tolist() for start in starts]
    for pieces in (1, 3, 23):
        blocks = iter(np.array_split(signal, pieces))
        assert [frame.tolist() for frame in frames(blocks, FrameSettings(size, hop))] == wanted


def test_kaldi_utterances_are_cut_into_the_rows_that_the_model_takes(project):
    project.echo("1, 6")
    matrix = normal(4, 3)
    entry = b"\0BFM " + struct.pack("<bibi", 4, 4, 4, 3) + matrix.tobytes()
    (project.folder / "feats.ark").write_bytes(b"one " + entry + b"two " + entry)
    one, two = project.results(dataset="feats.ark")
    assert (one.name, two.name) == ("one", "two")
    np.testing.assert_array_equal(two.outputs["y"], matrix.reshape(2, 6))
    (project.folder / "feats.ark").write_bytes(b"one " + entry[:-5])
    assert "expected a Kaldi archive" in project.error(dataset="feats.ark")


def test_the_users_functions(project):
    project.echo("N, 3")
    np.savez(project.folder / "a.npz", raw=ROWS, y=[2, 1, 2])
    (project.folder / "mine.py").write_text(
        "def before(sample):\n    return -sample['raw']\n"
        "def after(outputs):\n    return int(outputs['y'].argmin())\n"
        "def judge(outputs, label):\n    return {'picked': outputs['y'][label]}\n"
    )
    functions = {"preprocess": "mine.py:before", "postprocess": "mine.py:after", "metric": "mine.py:judge"}
    dataset = {"path": "a.npz", "labels": {"key": "y"}}
    figures = project.figures(dataset=dataset, **functions)
    assert (figures["accuracy"], figures["metric.picked"]) == (1 / 3, (-1 + 1 - 3) / 3)
    assert "Did you mean 'before'" in project.error(dataset=dataset, preprocess="mine.py:befor")


def test_mistakes_in_the_data_are_named(project):
    project.echo("N, 3")
    np.save(project.folder / "a.npy", ROWS)
    (project.folder / "labels.txt").write_text("label\n1\n0\n")
    assert "has 2 labels, but there are 3 samples" in project.error(
        dataset={"path": "a.npy", "labels": "labels.txt"}
    )
    assert "run.yaml:2: dataset: there are no files like" in project.error(dataset="b*.npy")
    (project.folder / "cut.npy").write_bytes((project.folder / "a.npy").read_bytes()[:-4])
    assert "cut short" in project.error(dataset="cut.npy")
    project.echo("N, 4")
    assert "input 'x' is [?, 4], but the sample is [3]" in project.error(dataset="a.npy")
