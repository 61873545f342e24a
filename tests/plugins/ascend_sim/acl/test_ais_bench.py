"""`ais_bench` and `aclruntime`: the session's modes, and the command's files."""

import gc
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensorbus
from tensorbus_ascend_sim import aclruntime
from tensorbus_ascend_sim.ais_bench._command import main
from tensorbus_ascend_sim.ais_bench.infer.interface import InferSession
from tests.plugins.ascend_sim.acl.scripting import counting, kinds, ok

pytestmark = pytest.mark.usefixtures("acl")


def test_the_vendors_names_import_the_simulator():
    import aclruntime as lower
    from ais_bench.infer.interface import InferSession as Imported

    assert (lower, Imported) == (aclruntime, InferSession)


def test_only_the_byte_count_is_checked(double_om):
    session, x = InferSession(0, double_om), counting(2, 32)
    (desc,) = session.get_outputs()
    assert (desc.name, desc.shape, desc.size, desc.realsize) == ("twice:0:y", [2, 32], 256, 256)
    assert desc.datatype == aclruntime.dtype.float32
    for feeds in ([x], x[None], [x.view(np.uint8).ravel()], [np.asfortranarray(x)]):
        np.testing.assert_array_equal(session.infer(feeds)[0], 2 * x, strict=True)
    with pytest.raises(RuntimeError, match="takes 256 bytes, but it was given 512"):
        session.infer([x.astype(np.float64)])
    with pytest.raises(RuntimeError, match="not list"):
        session.infer([x.tolist()])


def test_the_dynamic_modes(batch_om, image_om, dims_om, range_om):
    a, b, image = counting(2, 2), counting(2, 4), counting(1, 1, 4, 6)
    for path, mode, feeds, expected in (
        (batch_om, "dymbatch", [counting(2, 3)], 2 * counting(2, 3)),
        (image_om, "dymhw", [image], image.swapaxes(2, 3)),
        (dims_om, "dymdims", [a, b], a @ b),
        (range_om, "dymshape", [counting(5, 3)], 2 * counting(5, 3)),
    ):
        session = InferSession(1, path)
        np.testing.assert_array_equal(session.infer(feeds, mode)[0], expected, strict=True)
        np.testing.assert_array_equal(session.run(feeds, out_array=True)[0], expected)
        assert [desc.realsize for desc in session.get_inputs()] == [feed.nbytes for feed in feeds]


@pytest.mark.parametrize(
    ("model", "rows", "arguments", "message"),
    [
        ("batch_om", 3, ["dymbatch"], "3 is none of the model's gears"),
        ("batch_om", 2, ["static"], "is dynamic"),
        ("batch_om", 2, ["dymhw"], "no input has the dynamic dimensions"),
        ("batch_om", 2, ["dymdims"], "not built with --dynamic_dims"),
        ("batch_om", 2, ["dynamic"], "the mode must be"),
        ("range_om", 7, ["dymshape"], "built for 1~6"),
        ("range_om", 5, ["dymshape", 59], "60 bytes, but its custom size is 59"),
        ("range_om", 5, ["dymshape", (60,)], "an int or a list"),
    ],
)
def test_misuse_is_a_runtime_error(request, model, rows, arguments, message):
    session = InferSession(0, request.getfixturevalue(model))
    with pytest.raises(RuntimeError, match=message):
        session.infer([counting(rows, 3)], *arguments)


def test_tensors_stay_on_the_device_until_they_are_fetched(double_om):
    session, x = aclruntime.InferenceSession(double_om, 0, aclruntime.session_options()), counting(2, 32)
    names = [desc.name for desc in session.get_outputs()]
    (result,) = session.run(names, session.run(names, [aclruntime.BaseTensor(x.ctypes.data, x.nbytes)]))
    with pytest.raises(RuntimeError, match="to_host"):
        np.array(result)
    result.to_host()
    np.testing.assert_array_equal(np.array(result), 4 * x, strict=True)
    np.testing.assert_array_equal(InferSession(0, double_om).infer_iteration([x], [0], 3)[0], 8 * x)


def test_times_are_the_estimates_of_each_runs_shapes(om, caplog):
    path = om("g (float[N, 4096] x) => (float[N, 4096] y) { y = Add(x, x) }", dynamic_batch_size="1,256")
    session, expected = InferSession(0, path, loop=2), []
    for rows in (256, 1, 256):
        session.infer([counting(rows, 4096)], "dymbatch")
        (model := tensorbus.load(path)).run({"x": counting(rows, 4096)})
        expected += [1000 * sum(step.estimate.seconds for step in model.steps)] * 2
    assert [end - start for start, end in session.summary().exec_time_list] == pytest.approx(expected)
    assert session.sumary().exec_time_list == pytest.approx(expected) and expected[0] > expected[2]
    assert caplog.text.count("estimates for Ascend310P3") == 1


def test_threads_that_share_a_session_each_get_their_own_time(double_om):
    session = InferSession(0, double_om)
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda n: session.infer([np.full(64, n, "f")])[0].max(), range(100))
        assert list(found) == list(range(0, 200, 2))
    times = session.sumary().exec_time_list
    assert times[0] > 0 and times == pytest.approx([times[0]] * 100)


@pytest.mark.parametrize("scalar", [np.float32(3), np.array(3, "f")])
def test_a_scalar_feeds_a_dynamic_model(om, scalar):
    path = om("g (float[N] x, float k) => (float[N] y) { y = Mul(x, k) }", input_shape="x:1~4")
    assert InferSession(0, path).infer([counting(2), scalar], "dymshape")[0].tolist() == [0, 3]


def test_twins_and_faults_apply(acl):
    tensor = ("float32", [2])
    acl.sim.map_model("twin.om", np.negative, inputs={"x": tensor}, outputs={"y": tensor})
    acl.sim.inject("mdl.execute", 507011)
    session = InferSession(0, "twin.om")
    with pytest.raises(RuntimeError, match="507011"):
        session.infer([counting(2)])
    assert session.infer([counting(2)])[0].tolist() == [0, -1]


def test_a_dropped_session_leaves_nothing_and_spares_other_pyacl_code(card, double_om):
    session, context = InferSession(0, double_om), ok(card.rt.create_context(0))
    del session
    gc.collect()
    assert ok(card.rt.get_context()) == context
    ok(card.rt.destroy_context(context))
    session = InferSession(0, double_om)
    InferSession.finalize()
    assert not kinds(card)
    with pytest.raises(RuntimeError, match="freed"):
        session.infer([counting(2, 32)])


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Run the command in a folder with these files."""
    monkeypatch.chdir(tmp_path)

    def run(model, flags, files=()):
        for name, array in dict(files).items():
            Path(name).parent.mkdir(exist_ok=True)
            np.save(name, array) if name.endswith(".npy") else array.tofile(name)
        return main(["--model", model, "--output=out", "--output_dir=run", *flags.split()])

    return run


def test_a_folder_is_batched_in_natural_order(bench, double_om, capsys):
    rows = counting(3, 32)
    files = {"in/10.x.BIN": rows[2], "in/2.npy": rows[1], "in/1.bin": rows[0], "in/notes.txt": rows[0]}
    assert bench(double_om, "--input in --loop 3", files) == 0
    results = {path.name: np.fromfile(path, "f").tolist() for path in Path("out/run").iterdir()}
    assert results == dict(zip(("1_0.bin", "2_0.bin", "10_0.bin"), (2 * rows).tolist(), strict=True))
    summary = json.loads(Path("out/run_summary.json").read_text())
    assert summary["filesinfo"] == {
        "0": {"infiles": ["in/1.bin"], "outfiles": ["out/run/1_0.bin"]},
        "1": {"infiles": ["in/2.npy"], "outfiles": ["out/run/2_0.bin"]},
        "2": {"infiles": ["in/10.x.BIN"], "outfiles": ["out/run/10_0.bin"]},
    }
    assert summary["NPU_compute_time"]["count"] == 6 and "estimates" in summary["note"]
    assert summary["throughput"] == pytest.approx(2000 / summary["NPU_compute_time"]["mean"])
    note, times, throughput = capsys.readouterr().out.splitlines()[-3:]
    assert "estimates" in note and "NPU_compute_time (ms): min" in times
    assert float(throughput.rpartition(":")[2]) == summary["throughput"]


def test_each_sample_of_a_batch_has_its_own_inputs_and_outputs(bench, om):
    model = om("g (float[2] a, float[2] b) => (float[2] y, float[2] z) { y = Add(a, b) z = Sub(a, b) }")
    values = {"a/p.bin": 5, "a/q.bin": 7, "b/r.bin": 1, "b/s.bin": 2}
    assert bench(model, "--input a,b", {name: np.float32([value]) for name, value in values.items()}) == 0
    second = json.loads(Path("out/run_summary.json").read_text())["filesinfo"]["1"]
    assert second == {"infiles": ["a/q.bin", "b/s.bin"], "outfiles": ["out/run/q_0.bin", "out/run/q_1.bin"]}
    assert [np.fromfile(path, "f").item() for path in second["outfiles"]] == [9, 5]


def test_shapes_come_from_npy_files(bench, dims_om):
    files = {
        "a0.npy": counting(1, 2),
        "a1.npy": counting(2, 2),
        "b0.npy": counting(2, 3),
        "b1.npy": counting(2, 4),
    }
    assert bench(dims_om, f"--input {','.join(files)} --auto_set_dymdims_mode 1 --outfmt TXT", files) == 0
    assert Path("out/run/a0_0.txt").read_text() == "3.0 4.0 5.0 \n"
    np.testing.assert_array_equal(np.loadtxt("out/run/a1_0.txt"), counting(2, 2) @ counting(2, 4))


def test_results_stay_inside_the_output_folder(bench, double_om, tmp_path, capsys):
    with pytest.raises(SystemExit):
        bench(double_om, f"--output_dirname {tmp_path / 'elsewhere'}")
    assert "absolute path" in capsys.readouterr().err


def test_no_input_on_two_devices(bench, batch_om):
    assert bench(batch_om, "--dymBatch 8 --device 0,1 --outfmt NPY") == 0
    np.testing.assert_array_equal(np.load("out/run/device1_1/pure_infer_data_0.npy"), np.zeros((8, 3)))


@pytest.mark.parametrize(
    ("flags", "files", "message"),
    [
        ("--dymBatch 2 --input in", {"in/a.bin": counting(4)}, "no multiple of the 16 in 'in/a.bin'"),
        ("--dymBatch 2 --input in", {"in/a.bin": counting(3), "in/b.bin": counting(2)}, "'in/b.bin' holds 8"),
        ("--dymBatch 2 --input in", {"in/a.1.bin": counting(3), "in/a.2.bin": counting(3)}, "overwrite"),
        ("--dymBatch 2 --input in", {"in/a.jpg": counting(3)}, "no .bin or .npy"),
        ("--dymBatch 2 --input missing", {}, "does not exist"),
        ("--dymBatch 2 --input=", {}, "--input is empty"),
        ("--input a.bin", {"a.bin": counting(3)}, "--dymBatch"),
        ("--dymBatch 2 --device 5", {}, "no device 5"),
    ],
)
def test_bad_input_is_named(bench, batch_om, capsys, flags, files, message):
    assert bench(batch_om, flags, files) == 1
    assert message in capsys.readouterr().err
