import json

import numpy as np


def test_nonzero_splits_a_model_into_known_unknown_known(cli, save):
    save(
        "g (float[4] x) => (float[1, n] y) { a = Relu(x)  b = NonZero(a)  c = Cast<to = 1>(b)  y = Sqrt(c) }"
    )
    report = json.loads(cli("explain", "m.onnx", "--json").stdout)
    assert [stage["kind"] for stage in report["stages"]] == ["known", "unknown", "known"]
    assert [record["op"] for record in report["placement"]] == ["Relu", "NonZero", "Cast", "Sqrt"]
    shown = cli("explain", "m.onnx", "--details").stdout
    rows = [line.split()[:3] for line in shown.splitlines() if line[:1].isdigit()]
    assert rows == [["1", "known", "cpu"], ["2", "unknown", "cpu"], ["3", "known", "cpu"]]


def test_bodies_are_shown(cli, save, toy):
    save("""g (bool c, float[2] x) => (float[2] y) {
        y = If(c) <then_branch = t () => (float[2] a) { a = Relu(x) },
                   else_branch = e () => (float[2] b) { b = Neg(x) }> }""")
    flags = ("explain", "m.onnx", "-d", "toy", "-d", "cpu")
    (stage,) = json.loads(cli(*flags, "--json").stdout)["stages"]
    assert stage["kind"] == "control"
    assert {name: body[0]["device"] for name, body in stage["bodies"].items()} == {
        "then_branch": "toy",
        "else_branch": "cpu",
    }
    assert "then_branch" in cli(*flags, "--details").stdout


def test_refusals_are_grouped_and_a_long_model_stays_short(cli, save, toy):
    steps = " ".join(f"r{i} = Relu(v{i})  v{i + 1} = Sub(r{i}, one)" for i in range(60))
    save(f"g (float[2] v0) => (float[2] v60) {{ {steps} }}", one=np.float32(1))
    flags = ("explain", "m.onnx", "--device", "toy,cpu")
    (refusal,) = json.loads(cli(*flags, "--json").stdout)["refusals"]
    assert refusal["ops"] == {"Sub": 60}
    shown = cli(*flags).stdout
    assert shown.count("has no kernel for Sub") == 1
    assert "120 nodes in 120 stages" in shown and "--details" in shown
    assert len(shown.splitlines()) < 15
    detailed = cli(*flags, "--details").stdout
    assert "90 more rows" in detailed
    assert len(detailed.splitlines()) < 70 < 240 < len(cli(*flags, "--all").stdout.splitlines())


def test_many_reasons_stay_on_a_screen(cli, save, toy):
    ops = ["Sin", "Cos", "Tan", "Atan", "Sinh", "Cosh", "Asinh", "Erf", "Floor", "Softsign", "Exp", "Log"]
    steps = " ".join(f"r{i} = Relu(v{i})  v{i + 1} = {op}(r{i})" for i, op in enumerate(ops))
    save(f"g (float[2] v0) => (float[2] v12) {{ {steps} }}")
    flags = ("explain", "m.onnx", "--device", "toy,cpu")
    shown, everything = cli(*flags).stdout, cli(*flags, "--all").stdout
    assert len(shown.splitlines()) <= 30 and "5 more reasons" in shown
    assert all(f"has no kernel for {op}\n" in everything for op in ops)
