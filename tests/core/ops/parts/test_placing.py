"""When a node is split, and how its parts meet the rest of the executor."""

import dataclasses
import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import tensorbus
from tensorbus import FallbackWarning
from tensorbus._cli import main
from tensorbus.errors import DeviceError, DeviceLostError, PlacementError
from tensorbus.plugin import Calibration, Operator, Refusal, SimulatedMemory, hookimpl, info, match_chain
from tensorbus.testing import MockDevice, inject_fault
from tests.core.ops.parts.devices import BASICS, Few, load
from tests.helpers import assert_outputs_match, normal, onnxruntime_outputs, text_model

X = {"x": normal(3, 4)}
HEAD = text_model(
    """head (float[n, 4] x) => (float[n, 4] y) {
        [shift] a = Add(x, b)
        [dense] d = Gemm<transB = 1>(a, w, b)
        [wave] c = Cos(d)
        [scores] y = Softmax(c)
    }""",
    w=normal(4, 4),
    b=normal(4),
)
SPLIT = {"shift": {"few"}, "dense": {"few"}, "wave": {"cpu"}, "scores": {"few"}}
WHOLE = SPLIT | {"dense": {"cpu"}, "scores": {"cpu"}}


def checked(model, source=HEAD, inputs=X):
    """The devices of each of the file's nodes, once the results have proved right."""
    assert_outputs_match(model.run(inputs), onnxruntime_outputs(source, inputs))
    devices = {}
    for record in model.placement:
        for origin in record.origins:
            devices.setdefault(origin, set()).add(record.device)
    return devices


@pytest.mark.parametrize("attributes", [{}, {"static_shapes": True}, {"memory": SimulatedMemory()}])
def test_parts_come_before_a_later_device_and_show_in_the_placement(attributes):
    model = load(HEAD, Few("Add", "first"), Few(**attributes), "cpu")
    assert checked(model) == SPLIT | {"shift": {"first"}}
    parts = [record for record in model.placement if record.origins == ("scores",)]
    assert [record.op for record in parts] == ["ReduceMax", "Sub", "Exp", "ReduceSum", "Div"]
    assert {(each.part_of, each.reason) for each in parts} == {
        ("Softmax", "first: has no kernel for Softmax")
    }
    assert len({record.node for record in model.placement}) == len(model.placement)


def test_a_node_stays_whole_if_one_part_is_missing():
    model = load(HEAD, Few(BASICS.replace("Exp", "")), "cpu")
    assert checked(model) == SPLIT | {"scores": {"cpu"}}
    assert (model.placement[-1].op, model.placement[-1].reason) == (
        "Softmax",
        "few: has no kernel for Softmax",
    )


def test_the_error_for_a_node_with_nowhere_to_run_names_the_missing_part():
    with pytest.raises(PlacementError, match="few: has no kernel for Softmax, and refuses its part Exp"):
        load(HEAD, Few(BASICS.replace("Exp", "Cos")))


def test_each_device_splits_for_itself():
    model = load(HEAD, Few("MatMul Add", "first"), Few(), "cpu")
    assert checked(model) == SPLIT | {"shift": {"first"}, "dense": {"first"}}


def test_the_device_or_the_user_switches_parts_off():
    assert checked(load(HEAD, Few(takes_parts=False), "cpu")) == WHOLE
    assert checked(load(HEAD, Few(), "cpu", parts=False)) == WHOLE
    assert checked(load(HEAD, MockDevice("few", BASICS.split()), "cpu")) == WHOLE
    assert checked(load(HEAD, MockDevice("few", BASICS.split(), takes_parts=True), "cpu")) == SPLIT


@pytest.mark.parametrize(
    ("pin", "home"),
    [
        ({"cpu": {"nodes": ["scores"]}}, "cpu"),
        ({"few": {"nodes": ["scores"]}}, "few"),
        ({"cpu": {"ops": ["Exp"]}}, "cpu"),
        ({"cpu": {"ops": ["Exp"]}, "few": {"nodes": ["scores"]}}, "few"),
    ],
)
def test_pins_hold_for_a_node_and_for_the_operators_of_its_parts(pin, home):
    source = text_model(
        "g (float[3, 4] x) => (float[3, 4] y) { a = Add(x, x) e = Exp(a) [scores] y = Softmax(e) }"
    )
    assert checked(load(source, Few(), "cpu", pin=pin), source)["scores"] == {home}


def test_a_split_node_counts_as_one_towards_the_smallest_subgraph():
    assert checked(load(HEAD, Few(), "cpu", min_subgraph_nodes=2)) == SPLIT | {"scores": {"cpu"}}


def test_bodies_are_split_and_still_see_what_they_capture():
    source = text_model(
        """g (float[n, 4] x, bool c) => (float[n, 4] y) {
            [outer] s = Softmax(x)
            y = Loop(trips, , s) <body = b (int64 i, bool go, float[n, 4] v) => (bool on, float[n, 4] u) {
                on = Identity(go)
                u = If(c) <then_branch = t () => (float[n, 4] p) { [join] a = Add(v, s) [inner] p = Tanh(a) },
                           else_branch = e () => (float[n, 4] q) { [pinned] q = Sigmoid(v) }>
            }>
        }""",
        trips=np.int64(3),
    )
    model = load(source, Few(), "cpu", pin={"cpu": {"nodes": ["pinned"]}})
    for branch in (True, False):
        devices = checked(model, source, X | {"c": np.array(branch)})
    assert [devices[name] for name in ("outer", "inner", "pinned")] == [{"few"}, {"few"}, {"cpu"}]


class Watchful(Few):
    """Notes what it is shown, and checks that each subgraph is a sound graph."""

    def open(self, session):
        self.graph, self.claims = session.graph, 0
        self.before = self.state()

    def state(self):
        return str(self.graph), [len(value.uses()) for node in self.graph for value in node.inputs]

    def claim(self, offer):
        self.claims += 1
        self.last_offer = set(offer.nodes)
        super().claim(offer)

    def compile(self, subgraph, session):
        assert self.last_offer.issuperset(subgraph.nodes)
        for node in subgraph.nodes:
            for value in node.inputs:
                assert node in value.consumers()
                assert value.producer() in subgraph or value in (*subgraph.inputs, *subgraph.constants)
        onnx.checker.check_model(subgraph.to_onnx(), full_check=True)
        return super().compile(subgraph, session)


@pytest.mark.parametrize(("ops", "devices"), [(BASICS, SPLIT), ("Add", WHOLE)])
def test_a_device_compiles_what_it_last_claimed_and_the_graph_is_untouched(ops, devices):
    device = Watchful(ops)
    assert checked(load(HEAD, device, "cpu")) == devices
    assert device.state() == device.before


def test_the_number_of_claims_does_not_grow_with_the_model():
    layers = " ".join(f"s{i} = Softmax(v{i}) v{i + 1} = Gelu(s{i})" for i in range(20))
    device = Watchful()
    load(text_model(f"g (float[3, 4] v0) => (float[3, 4] v20) {{ {layers} }}", opset=20), device)
    assert device.claims == 3


class Chains(Few):
    """Adds only to a product, and claims the two as one."""

    def claim(self, offer):
        for node in offer.nodes:
            if node in offer and (found := match_chain(node, offer, "MatMul", "Add?", "Add?")):
                offer.take(*found.nodes, kernel="chain")


def test_parts_are_matched_with_their_neighbours_and_wait_for_them():
    source = text_model(
        """g (float[3, 4] x) => (float[3, 4] y) {
            [dense] d = Gemm<transA = 1>(w, w, b) [first] m = MatMul(x, d) c = Cos(m)
            [last] g = Gemm(x, w, b) [residual] y = Add(g, c)
        }""",
        w=normal(4, 4),
        b=normal(4),
    )
    model = load(source, Chains("MatMul Add"), "cpu")
    assert checked(model, source)["residual"] == {"few"}
    assert [record.op for record in model.stages[-1].nodes] == ["MatMul", "Add", "Add"]


def test_all_parts_of_a_node_are_in_one_stage():
    source = text_model("g (float[3, 4] x) => (float[3, 4] y) { a = Exp(x) c = Cos(a) y = Sum(x, a, c) }")
    model = load(source, Few(), "cpu")
    checked(model, source)
    assert [[record.op for record in stage.nodes] for stage in model.stages] == [
        ["Exp"],
        ["Cos"],
        ["Add"] * 2,
    ]


class Budgeted(Few):
    """Has room for one node in a model, however often it is asked."""

    def supports(self, node, session):
        return super().supports(node, session) is True and session.data.setdefault("one", node) is node


class Planned(Few):
    """Decides on the model's nodes once, when it is opened."""

    def open(self, session):
        session.data.update({node: node.op_type in self.kernels for node in session.graph})

    def supports(self, node, session):
        return session.data[node]


@pytest.mark.parametrize("device", [Budgeted, Planned])
def test_a_device_that_keeps_state_runs_what_it_would_without_parts(device):
    model = load(HEAD, device(), "cpu")
    assert checked(model) == WHOLE
    assert ("failed when offered its parts: KeyError" in model.placement[-1].reason) == (device is Planned)


class Fussy(Few):
    def compile(self, subgraph, session):
        if found := [node for node in subgraph.nodes if node.op_type == "MatMul"]:
            raise Refusal("no room", found if self.names_it else ())
        return super().compile(subgraph, session)


@pytest.mark.parametrize("names_it", [True, False])
@pytest.mark.parametrize("static_shapes", [True, False])
def test_a_refused_part_sends_its_whole_node_on(names_it, static_shapes):
    device = Fussy(names_it=names_it, static_shapes=static_shapes)
    with pytest.warns(FallbackWarning, match="no room; 'dense' will run elsewhere"):
        model = load(HEAD, device, "cpu", shapes={"x": [3, 4]})
    assert checked(model) == SPLIT | {"dense": {"cpu"}}
    assert [each.op for each in model.placement if each.device == "cpu"] == ["Gemm", "Cos"]
    with pytest.raises(PlacementError, match="Gemm 'dense' - few: no room"):
        load(HEAD, Fussy(f"{BASICS} Cos", names_it=names_it))


@pytest.mark.parametrize("static_shapes", [True, False])
def test_a_node_that_is_refused_after_its_claim_comes_back_as_parts(static_shapes):
    class Regretful(Few):
        def compile(self, subgraph, session):
            if found := [node for node in subgraph.nodes if node.op_type in self.regrets]:
                raise Refusal("no room", found)
            return super().compile(subgraph, session)

    def placed(fate, *regrets):
        device = Regretful(f"{BASICS} Gemm", regrets=regrets, static_shapes=static_shapes)
        with pytest.warns(FallbackWarning) as caught:
            model = load(HEAD, device, "cpu", shapes={"x": [3, 4]})
        assert [str(each.message) for each in caught] == [f"few: no room; 'dense' will run {fate}"]
        return checked(model)

    assert placed("as parts", "Gemm") == SPLIT
    assert placed("elsewhere", "Gemm", "MatMul") == SPLIT | {"dense": {"cpu"}}


def test_a_shape_that_is_refused_at_bind_runs_whole_elsewhere():
    def refuse(shapes):
        return "too long" if any(shape[0] > 3 for shape in shapes.values()) else None

    source = text_model(
        'g (float[n,2,l] x) => (float[n,2,m] y) { y = Conv<auto_pad = "SAME_UPPER", strides = [2]>(x, w) }',
        w=normal(2, 2, 3),
    )
    model = load(source, MockDevice("few", BASICS.split(), refuse=refuse, takes_parts=True), "cpu")
    checked(model, source, {"x": normal(3, 2, 8)})
    with pytest.warns(FallbackWarning, match="too long"):
        checked(model, source, {"x": normal(5, 2, 9)})


def test_faults_name_the_node_and_a_lost_device_gets_its_parts_again():
    model = load(HEAD, Few(memory=SimulatedMemory()), "cpu")
    with inject_fault(model, "few", node="scores"), pytest.raises(DeviceError, match="scores"):
        model.run(X)
    with inject_fault(model, "few", effect="lose"), pytest.raises(DeviceLostError):
        model.run(X)
    assert checked(model) == SPLIT


def test_a_request_is_redone_with_whole_nodes_when_the_device_fails():
    model = load(HEAD, Few(), "cpu", on_device_error="fallback", faults=[{"device": "few"}])
    with pytest.warns(FallbackWarning, match="redone without it"):
        checked(model)


class Calibrated(Few):
    """Asks for ranges before any part exists, and takes only nodes whose results have one."""

    @dataclasses.dataclass
    class Options:
        calibration: Calibration | None = None

    def open(self, session):
        self.ranges, self.seen = session.host.ranges(session.options.calibration), {}

    def supports(self, node, session):
        return node.outputs[0].name in self.ranges and super().supports(node, session)

    def compile(self, subgraph, session):
        for node in subgraph.nodes:
            assert info(node.outputs[0]).dtype == np.float32
            self.seen[node.op_type] = self.ranges[node.outputs[0].name]
        return super().compile(subgraph, session)


def test_the_values_between_parts_are_calibrated():
    source = text_model("g (float[n, 4] x) => (float[n, 4] y) { y = Sigmoid(x) }")
    device, samples = Calibrated(), normal(10, 4)
    checked(load(source, device, options={"few": {"calibration": {"x": samples}}}), source)
    between = {"Mul": -samples, "Exp": np.exp(-samples), "Div": 1 / (1 + np.exp(-samples))}
    for op, values in between.items():
        assert device.seen[op] == pytest.approx((values.min(), values.max()))


def test_a_dump_holds_the_same_tensors_as_without_parts(tmp_path):
    for parts in (True, False):
        load(HEAD, Few(), "cpu", parts=parts, dump=tmp_path / str(parts)).run(X)
    split, whole = (
        {path.name: np.load(path) for path in sorted(tmp_path.glob(f"{each}/*/0/*.npy"))}
        for each in (True, False)
    )
    assert len(whole) == 4
    assert_outputs_match(split, whole)


def test_the_commands_speak_of_the_nodes_that_were_split(tmp_path, monkeypatch):
    opened = tensorbus.Runtime.__init__

    def with_device(runtime, *args, **keywords):
        opened(runtime, *args, **keywords)
        runtime.register(Few())

    def command(*args):
        result = CliRunner().invoke(main, args, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.setattr(tensorbus.Runtime, "__init__", with_device)
    monkeypatch.chdir(tmp_path)
    onnx.save(HEAD, "m.onnx")
    (tmp_path / "on.yaml").write_text(
        "model: m.onnx\ndevices: [few, cpu]\ninputs: {x: {random: normal, shape: [3, 4]}}\n"
    )
    (tmp_path / "off.yaml").write_text((tmp_path / "on.yaml").read_text() + "parts: false\n")

    parts = json.loads(command("explain", "on.yaml", "--json"))["parts"]
    assert {each["op"]: len(each["nodes"]) for each in parts} == {"Gemm": 2, "Softmax": 5}
    assert "Split into parts" in command("explain", "on.yaml", "--details")
    assert "Split into parts" not in command("explain", "off.yaml", "--details")
    layers = json.loads(command("compare", "on.yaml", "--json"))["layers"]
    assert [(each["name"], each["op"]) for each in layers] == [
        ("shift", "Add"),
        ("dense", "Gemm"),
        ("scores", "Softmax"),
    ]
    assert "Softmax" in command("profile", "on.yaml", "--runs", "1")


def test_a_plugin_gives_its_own_operator_parts():
    def square(builder, node):
        return builder.op("Mul", node.inputs[0], node.inputs[0])

    class Plugin:
        @hookimpl
        def tensorbus_operators(self):
            yield Operator("acme.Square", lambda x: x, np.square, parts=(square,))

    runtime = tensorbus.Runtime()
    runtime.register(Plugin())
    runtime.register(Few("Mul"))
    source = text_model("g (float[3, 4] x) => (float[3, 4] y) { y = acme.Square(x) }")
    source.opset_import.add(domain="acme", version=1)
    np.testing.assert_array_equal(runtime.compile(source, ["few"]).run(X)["y"], X["x"] ** 2)
