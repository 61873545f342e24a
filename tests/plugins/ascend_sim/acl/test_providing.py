"""`tensorbus acl` and the pytest plugin, in processes of their own."""

import os
import re
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from benchmarks.models import CASES
from tests.helpers import onnxruntime_outputs
from tests.project.commands import ROOT, TENSORBUS

pytestmark = pytest.mark.thorough

EXAMPLE = ROOT / "examples" / "pyacl"
DIGITS = ROOT / "examples" / "digits"
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:hypothesispytest")


@pytest.fixture
def run(tmp_path):
    """Run a command in a folder with these files, named without `.py`."""

    def run(*command, env=None, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        variables = os.environ | (env or {})
        return subprocess.run(
            command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=300
        )

    return run


def ranked(output):
    return [[int(label) for label in re.findall(r"class (\d+)", line)] for line in output.splitlines()]


def test_the_script_gets_its_arguments_its_children_and_its_status(run):
    script = """
        import subprocess, sys
        print(__name__, sys.argv[1:], flush=True)
        subprocess.run([sys.executable, "-c", "import acl.rt; print(acl.rt.get_run_mode())"], check=True)
        sys.exit(7)
    """
    done = run(TENSORBUS, "acl", "--run-mode", "device", "s.py", "--strict", "-h", "a b", s=script)
    assert (done.returncode, done.stdout) == (7, "__main__ ['--strict', '-h', 'a b']\n(0, 0)\n"), done.stderr


def test_strict_fails_for_what_a_finaliser_does_at_exit(run):
    script = """
        import acl
        class Resource:
            def __del__(self):
                acl.rt.memset_async(self.pointer, 8, 65, 8, self.stream)
                acl.rt.destroy_stream(self.stream)
                print(acl.util.ptr_to_bytes(self.pointer, 2))
                acl.rt.free_host(self.pointer)
                acl.rt.free_host(self.pointer)
                acl.rt.reset_device(0)
                print(acl.finalize())
        resource = Resource()
        acl.init(), acl.rt.set_device(0)
        resource.pointer, resource.stream = acl.rt.malloc_host(8)[0], acl.rt.create_stream()[0]
    """
    done = run(TENSORBUS, "acl", "--strict", "-m", "s", s=script)
    assert (done.returncode, done.stdout) == (1, "b'AA'\n0\n"), done.stderr
    assert re.search(r"1 finding.*\n.*s\.py:9: double-free", done.stderr)


def test_a_leak_that_a_finaliser_finds_at_exit_is_reported(run):
    script = """
        import acl
        class Resource:
            def __del__(self):
                acl.rt.synchronize_device(0), acl.rt.reset_device(0), acl.finalize()
        resource = Resource()
        acl.init(), acl.rt.set_device(0), acl.rt.malloc(64, 0)
    """
    done = run(TENSORBUS, "acl", "--strict", "s.py", s=script)
    assert (done.returncode, "ImportError" in done.stderr) == (1, False)
    assert re.search(r"1 finding.*\n.*leak: never released", done.stderr)


def test_a_shell_script_finds_atc_and_ais_bench(run, tmp_path):
    np.save(tmp_path / "samples.npy", np.load(DIGITS / "samples.npy")[:20])
    (tmp_path / "run.sh").write_text(
        'atc --model="$1" --framework=5 --output=digits --input_shape=pixels:20,64 --log=error &&\n'
        '"$2" -m ais_bench --model digits.om --input samples.npy --output . --output_dirname out --outfmt NPY'
    )
    done = run(TENSORBUS, "acl", "--strict", "run.sh", DIGITS / "digits.onnx", sys.executable)
    assert done.returncode == 0, done.stderr
    labels = np.load(tmp_path / "out" / "samples_0.npy").argmax(1)
    assert np.mean(labels == np.load(DIGITS / "labels.npy")[:20]) >= 0.9


def test_a_real_atc_and_a_real_ais_bench_come_first(run, tmp_path):
    site = tmp_path / "site"
    (site / "ais_bench").mkdir(parents=True)
    (site / "ais_bench" / "__init__.py").touch()
    (site / "ais_bench" / "__main__.py").write_text("print('real bench')")
    (site / "atc").write_text("#!/bin/sh\necho real atc")
    (site / "atc").chmod(0o755)
    path = os.pathsep.join([os.environ["PATH"], str(site)])
    assert run(TENSORBUS, "acl", "atc", env={"PATH": path}).stdout == "real atc\n"
    script = "import runpy, sys; sys.path.append('site'); runpy.run_module('ais_bench', run_name='__main__')"
    assert run(TENSORBUS, "acl", "s.py", s=script).stdout == "real bench\n"


def test_a_real_installation_is_not_shadowed(run, tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    (site / "acl.py").write_text("REAL = True")
    script = (
        "import sys; sys.path.append('site'); import acl\n"
        "print(acl.REAL, 'tensorbus_ascend_sim.acl' in sys.modules)"
    )
    assert run(TENSORBUS, "acl", "s.py", s=script).stdout == "True False\n"
    tests = "import acl as module\ndef test_real(): assert module.REAL\ndef test_fixture(acl): assert False"
    done = run(*PYTEST, "--tensorbus-acl", env={"PYTHONPATH": str(site)}, test_it=tests)
    assert "1 passed, 1 skipped" in done.stdout


def test_termination_reaches_the_script(tmp_path):
    (tmp_path / "s.py").write_text("import sys; print('up', flush=True); sys.stdin.read()")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([TENSORBUS, "acl", tmp_path / "s.py"], **pipes) as process:
        assert process.stdout.readline() == b"up\n"
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "does not exist"),
        (["--twin", "a.om", "s.py"], "OM=ONNX"),
        (["--soc", "Ascend310P", "s.py"], "Did you mean 'Ascend310P3'"),
    ],
)
def test_bad_usage(run, arguments, message):
    done = run(TENSORBUS, "acl", *arguments, s="print('ran')")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_the_option_serves_conftests_collection_and_children(run):
    tests = """
        import subprocess, sys
        import acl as imported
        def test_one(acl):
            assert acl is imported and acl.init() == 0
            acl.sim.inject("rt.set_device", 107001, times=None)
            acl.sim.configure(run_mode="device")
            code = "import acl; print(acl.rt.get_run_mode())"
            child = subprocess.check_output([sys.executable, "-c", code])
            assert child == b"(0, 0)\\n"
        def test_two(acl):
            assert (acl.init(), acl.rt.set_device(0), acl.rt.get_run_mode()) == (0, 0, (1, 0))
        def test_ignored_code(acl):
            acl.rt.malloc(8, 0)
    """
    done = run(*PYTEST, "--tensorbus-acl-strict", conftest="import acl", test_it=tests)
    assert "3 passed, 1 error" in done.stdout, done.stdout
    assert "test_it.py:14: no-context" in done.stdout


def test_an_unrelated_test_run_pays_nothing(run):
    tests = """
        import importlib.util, sys
        def test_it():
            assert "tensorbus_ascend_sim._pytest_plugin" in sys.modules
            assert not {"numpy", "tensorbus.plugin", "tensorbus_ascend_sim.acl"} & set(sys.modules)
            assert importlib.util.find_spec("acl") is None
    """
    assert "1 passed" in run(*PYTEST, test_it=tests).stdout


def test_the_examples_tests_pass(run):
    done = run(*PYTEST, EXAMPLE)
    assert "4 passed" in done.stdout, done.stdout


def test_the_examples_config(run):
    script = (EXAMPLE / "classify.py", "digits.om", DIGITS / "samples.npy")
    done = run(TENSORBUS, "acl", "--config", EXAMPLE / "acl.yaml", *script)
    assert (done.returncode, done.stderr) == (0, "")
    assert np.mean(np.array(ranked(done.stdout))[:, 0] == np.load(DIGITS / "labels.npy")) > 0.95


@pytest.mark.models
def test_an_ordinary_script_classifies_with_resnet50(run, tmp_path):
    model, inputs = CASES["resnet50"].path(), CASES["resnet50"].inputs()
    np.save(tmp_path / "images.npy", *inputs.values())
    assert run(TENSORBUS, "atc", "--model", model, "--framework=5", "--output=resnet50").returncode == 0
    done = run(TENSORBUS, "acl", "--strict", EXAMPLE / "classify.py", "resnet50.om", "images.npy")
    assert (done.returncode, done.stderr) == (0, "")
    (logits,) = (output[0] for output in onnxruntime_outputs(model, inputs).values())
    (labels,), scores = ranked(done.stdout), np.float32(re.findall(r"\((.*?)\)", done.stdout))
    assert labels[0] == logits.argmax()
    np.testing.assert_allclose(scores, logits[labels], atol=1e-2 * np.abs(logits).max())


@pytest.mark.models
def test_a_jpeg_goes_through_dvpp_and_aipp_to_resnet50(run):
    from matplotlib.cbook import get_sample_data
    from PIL import Image

    model, photo = CASES["resnet50"].path(), get_sample_data("grace_hopper.jpg", asfileobj=False)
    flags = (f"--model={model}", "--framework=5", "--output=resnet50", f"--insert_op_conf={EXAMPLE}/aipp.cfg")
    assert run(TENSORBUS, "acl", "atc", *flags).returncode == 0
    done = run(TENSORBUS, "acl", "--strict", EXAMPLE / "classify_jpeg.py", "resnet50.om", photo)
    assert (done.returncode, done.stderr) == (0, "")
    pixels = np.asarray(Image.open(photo).resize((224, 224), Image.Resampling.BILINEAR)) / 255
    x = ((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1)[None]
    (logits,) = onnxruntime_outputs(model, {"pixel_values": np.float32(x)}).values()
    assert ranked(done.stdout)[0][0] == logits.argmax()
