"""`tensorbus atc`, and the files that it writes."""

import shlex
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import tensorbus
from tensorbus._cli import main
from tensorbus_ascend_sim import AscendError, build_om, read_om
from tensorbus_ascend_sim._offline.model import load_offline
from tensorbus_ascend_sim._om import file
from tests.helpers import normal, onnxruntime_outputs, relative_error
from tests.plugins.ascend_sim.support import data_dependent, dense, graph, half, load, residual


@pytest.fixture
def atc(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(model, *flags):
        onnx.save(model, "source.onnx")
        result = CliRunner().invoke(main, ["atc", "--model=source.onnx", "--output=out/model", *flags])
        (tmp_path / "source.onnx").unlink()
        return result

    return run


def built(result):
    assert result.exit_code == 0, result.output
    return "out/model.om"


def test_a_file_runs_without_its_source(atc):
    path = built(atc(residual(), "--framework=5", "--soc_version", "Ascend310B4", "--input_format=NCHW"))
    model, inputs = tensorbus.load(path), {"x": normal(1, 8, 12, 12)}
    np.testing.assert_array_equal(model.run(inputs)["y"], load(residual()).run(inputs)["y"])
    found, use = read_om(path).description, model.memory["ascend_sim"]
    assert (found.soc, found.memory_size, use.capacity) == ("Ascend310B4", use.workspace, 4 << 30)
    assert (found.inputs[0].format, found.outputs[0].size, found.outputs[0].padded_size) == ("NCHW", 40, 96)
    assert CliRunner().invoke(main, ["run", path]).exit_code == 0


def test_tuning_flags_change_nothing_and_reach_the_real_command(atc):
    plain = Path(built(atc(dense()))).read_bytes()
    result = atc(dense(), "--log", "error", "--enable_small=1", "--optypelist_for_implmode=Gelu;Tanh")
    assert Path(built(result)).read_bytes() == plain
    assert "simulator alone" in result.stderr and "warning" not in result.stderr
    assert sorted(shlex.split(result.stderr.splitlines()[-1])) == [
        "--enable_small_channel=1",
        "--framework=5",
        "--log=error",
        "--model=source.onnx",
        "--optypelist_for_implmode=Gelu;Tanh",
        "--output=out/model",
        "--soc_version=Ascend310P3",
        "atc",
    ]


@pytest.mark.parametrize(
    ("flag", "value", "mode"),
    [
        ("modify_mixlist", "ops.json", "force_fp16"),
        ("precision_mode", "force_fp32", "allow_fp32_to_fp16"),
        ("precision_mode_v2", "mixed_float16", "allow_fp32_to_fp16"),
    ],
)
def test_flags_that_would_change_the_numbers_warn(tmp_path, flag, value, mode):
    with pytest.warns(tensorbus.TensorbusWarning, match=f"--{flag}.*numbers may differ"):
        path = build_om(dense(), tmp_path / "model", **{flag: value})
    assert read_om(path).options()["precision_mode"] == mode


def test_the_file_has_the_real_header_and_table(tmp_path):
    data = build_om(dense(), tmp_path / "dense").read_bytes()
    assert struct.unpack_from("<4sII", data) == (b"IMOD", 256, 0x20000000)
    assert (data[80], data[84:90], *struct.unpack_from("<Q", data, 184)) == (0, b"dense\0", len(data) - 256)
    assert struct.unpack_from("<I", data, 256) == (5,)
    entries = list(struct.iter_unpack("<I4xQQ", data[264:384]))
    assert sorted(kind for kind, _, _ in entries) == [0, 1, 2, 3, 4]
    assert 384 + sum(size for _, _, size in entries) == len(data)
    assert data[384:].startswith(normal(16, 32, seed=1).tobytes())


def test_gears_survive(atc):
    path = built(atc(dense("1"), "--input_shape=x:-1,16", "--dynamic_batch_size=1,8,4"))
    with tensorbus.Runtime() as runtime:
        model = load_offline(runtime, path)
        (x,), (y,) = model.description.inputs, model.description.outputs
        assert (x.shape, x.size, y.size) == ((-1, 16), 8 * 16 * 4, 8 * 32 * 4)
        assert model.output_shapes([(4, 16)]) == [model.run([normal(4, 16)])[0].shape] == [(4, 32)]
    with pytest.raises(AscendError, match="none of the model's gears"):
        tensorbus.load(path).run({"x": normal(2, 16)})


@pytest.mark.parametrize(
    "flag", ["--input_shape=x:2~5,16", "--input-shape= x:[2~5, 16];", "--input_shape_range=x:[2~5,16]"]
)
def test_ranges_survive(atc, flag):
    path = built(atc(dense("N"), flag))
    found = read_om(path).description
    assert (found.inputs[0].ranges, found.outputs[0].size, found.is_dynamic) == (
        ((2, 5), (16, 16)),
        640,
        True,
    )
    with pytest.raises(AscendError, match="built for 2~5"):
        tensorbus.load(path).run({"x": normal(6, 16)})


def test_a_hybrid_model_survives(atc):
    model, inputs = tensorbus.load(built(atc(data_dependent()))), {"x": normal(6, 16)}
    assert [stage.kind for stage in model.stages] == ["known", "unknown", "known"]
    assert relative_error(model.run(inputs)["y"], onnxruntime_outputs(data_dependent(), inputs)["y"]) < 3e-3


def test_control_flow_and_its_weights_survive(atc):
    source = graph(
        """g (float[2, 32] x, bool c) => (float[2, 32] y) {
            y = If(c) <then_branch = t () => (float[2, 32] a) { a = MatMul(x, w) },
                       else_branch = e () => (float[2, 32] b) { b = Neg(x) }>
        }""",
        w=normal(32, 32),
    )
    model = tensorbus.load(built(atc(source)))
    for inputs in ({"x": normal(2, 32), "c": np.array(c)} for c in (True, False)):
        assert relative_error(model.run(inputs)["y"], onnxruntime_outputs(source, inputs)["y"]) < 3e-3


@pytest.mark.parametrize(
    "flag", ["--precision_mode=must_keep_origin_dtype", "--precision_mode_v2=origin", "--keep_dtype=kept"]
)
def test_precision_survives(atc, tmp_path, flag):
    (tmp_path / "kept").write_text("product\r\nbiased\r\n\r\ny\r\n")
    inputs = {"x": normal(2, 16)}
    y = tensorbus.load(built(atc(dense(), flag))).run(inputs)["y"]
    assert relative_error(y, onnxruntime_outputs(dense(), inputs)["y"]) < 1e-6


def test_inputs_and_outputs_can_be_changed(atc):
    flags = ("--input_fp16_nodes=x", "--out_nodes=biased:0;product", "--output_type=biased:0:FP16")
    model, x = tensorbus.load(built(atc(dense(), *flags))), normal(2, 16)
    assert [(spec.name, spec.dtype.name) for spec in (*model.inputs, *model.outputs)] == [
        ("x", "float16"),
        ("biased", "float16"),
        ("product", "float32"),
    ]
    outputs, product = model.run({"x": x}), half(x) @ half(normal(16, 32, seed=1))
    assert relative_error(outputs["product"], product) < 1e-3
    assert relative_error(outputs["biased"], product + normal(32, seed=2)) < 1e-3


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--insert_op_conf=aipp.cfg", "cannot read aipp.cfg"),
        ("--singleop=op.json", "does not support '--singleop'"),
        ("--mode=1", "'--mode'"),
        ("--framework=3", "TensorFlow"),
        ("--soc_version=Ascend310P", "Did you mean 'Ascend310P3'"),
        ("--precision_mode=force_fp8", "force_fp8 is not supported"),
        ("--input_shape=x:2,sixteen", "--input_shape: expected"),
        ("--input_shape=z:2,16", "no input 'z'"),
        ("--input_shape=x:2", "input 'x' is [2, 16]"),
        ("--input_shape=x:2,17", "cannot take"),
        ("--dynamic_batch_size=1,2", "no input has a dynamic dimension"),
        ("--out_nodes=biased:1", "Did you mean 'biased:0'"),
        ("--output_type=FP64", "no type 'FP64'"),
        ("--keep_dtype=missing.cfg", "missing.cfg cannot be read"),
    ],
)
def test_bad_flags_are_refused_by_name(atc, tmp_path, flag, message):
    result = atc(dense(), flag)
    assert (result.exit_code, message in result.output) == (2, True), result.output
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_file(tmp_path, mocker):
    path = build_om(dense(), tmp_path / "model")
    before = path.read_bytes()
    mocker.patch("os.fsync", side_effect=OSError(28, "No space left on device"))
    with pytest.raises(AscendError, match="No space left"):
        build_om(residual(), path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_a_file_cut_short_or_changed_anywhere_is_refused(tmp_path):
    data = build_om(dense(), tmp_path / "model").read_bytes()
    with tensorbus.Runtime() as runtime:
        for position in range(len(data)):
            changed = data[:position] + bytes([data[position] ^ 1 << position % 8]) + data[position + 1 :]
            for damaged in (data[:position], changed):
                with pytest.raises(tensorbus.ModelError, match="cannot read"):
                    runtime.read_model(damaged)


def test_a_later_format_version_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(file, "FORMAT_VERSION", 3)
        path = build_om(dense(), tmp_path / "model")
    with pytest.raises(AscendError, match="format version 3, and this Tensorbus reads 1 to 2"):
        tensorbus.load(path)


def test_a_file_may_set_no_option_that_names_another_file(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, tensorbus.Runtime() as runtime:
        patch.setattr(file, "_STORED_OPTIONS", ("twin",))
        description = read_om(build_om(dense(), tmp_path / "model")).description
        file.write_om(tmp_path / "model.om", runtime.read_model(dense()), description, {"twin": "other.onnx"})
    with pytest.raises(AscendError, match="it sets 'twin'"):
        tensorbus.load(tmp_path / "model.om")
