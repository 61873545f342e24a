"""A known subgraph is one call node with one task, and passes inputs and constants on for nothing."""

import numpy as np
import onnx_ir as ir
import pytest

import tensorbus
from tensorbus._graph import constant_value, set_info
from tensorbus._model import loaded_model
from tensorbus._ops import builtin_operators
from tensorbus._placement import Flow
from tensorbus._simplify import infer_node
from tensorbus.plugin import NumpyTask, TensorInfo, constant, hookimpl
from tests.core.executor.models import X, assert_layers, layers
from tests.helpers import normal, text_model

WEIGHT = normal(5)


def passing(outputs):
    nodes = {"same": "same = Identity(x)", "fixed": "fixed = Identity(w)", "y": "y = Neg(x)"}
    types = {"same": "float[3, 4]", "fixed": "float[5]", "y": "float[3, 4]"}
    signature = ", ".join(f"{types[name]} {name}" for name in outputs)
    return text_model(
        f"g (float[3, 4] x) => ({signature}) {{ {' '.join(map(nodes.get, outputs))} }}", w=WEIGHT
    )


def test_a_known_subgraph_is_one_call_and_one_task(mock_device):
    npu = mock_device("npu")
    model = tensorbus.load(layers(), "npu")
    model.run(X)
    [call] = model.stages
    assert (call.kind, call.device) == ("known", "npu")
    assert [each.nodes for each in npu.called("compile")] == [("first", "squash", "second")]
    assert len(npu.called("launch")) == 1


def test_a_plugin_may_load_the_task_instead(mock_device, tensorbus_runtime):
    class Plugin:
        @hookimpl
        def tensorbus_load_task(self, subgraph, session):
            return NumpyTask(subgraph, session)

    npu = mock_device("npu")
    tensorbus_runtime.register(Plugin())
    assert_layers(tensorbus_runtime.compile(layers(), "npu").run(X))
    assert not npu.called("compile")


def test_passed_outputs_are_neither_allocated_nor_copied(mock_device):
    npu = mock_device("npu")
    model = tensorbus.load(passing(["same"]), "npu")
    # Built by hand, since simplifying folds the constant's Identity away.
    x, operators = ir.Value(name="x"), builtin_operators()
    set_info(x, TensorInfo(np.dtype(np.float32), (3, 4)))
    nodes = [ir.node("Identity", [each], name=each.name) for each in (x, constant_value(WEIGHT, "w"))]
    for node in nodes:
        infer_node(node, operators)
    program = loaded_model(model).hybrid.build(
        Flow(nodes, [x], [node.outputs[0] for node in nodes], operators)
    )
    [call] = program.instructions
    assert call.subgraph.reuse_inputs == {0: 0}
    [(position, value)] = call.subgraph.ref_outputs.items()
    assert position == 1 and np.array_equal(constant(value), WEIGHT)
    same, fixed = loaded_model(model).hybrid.execute(program, [X["x"]])
    assert same is X["x"] and np.shares_memory(fixed, constant(value))
    assert [each.kind for each in npu.calls] == ["open"]


def test_beside_passed_outputs_only_the_computed_one_costs(mock_device):
    npu = mock_device("npu")
    outputs = tensorbus.load(passing(["same", "y", "fixed"]), "npu").run(X)
    for name, expected in {"same": X["x"], "y": -X["x"], "fixed": WEIGHT}.items():
        np.testing.assert_array_equal(outputs[name], expected)
    assert [len(npu.called(kind)) for kind in ("allocate", "write", "read")] == [2, 1, 1]


def test_the_global_step_is_shared_by_reference(mock_device, mocker):
    opened = mocker.spy(mock_device("npu"), "open")
    model = tensorbus.load(layers(), "npu")
    model.variables["ge_global_step"][0] = 519
    model.run(X)
    assert opened.call_args.args[0].variables["ge_global_step"][0] == 520


@pytest.mark.parametrize("host_memory", [False, True])
def test_a_static_device_is_compiled_once_for_each_shape(mock_device, mocker, host_memory):
    compiled = mocker.spy(mock_device("npu", static_shapes=True, host_memory=host_memory), "compile")
    model = tensorbus.load(
        text_model(
            "g (float[N, 4] x) => (float[4, N] y) { s = Shape(x) r = Gather(s, flip) y = Reshape(x, r) }",
            flip=[1, 0],
        ),
        "npu",
    )
    for rows in (2, 3, 2, 3):
        x = normal(rows, 4)
        np.testing.assert_array_equal(model.run({"x": x})["y"], x.reshape(4, rows))
    subgraphs = [call.args[0] for call in compiled.call_args_list]
    assert [tensorbus.plugin.info(each.outputs[0]).shape for each in subgraphs] == [(4, 2), (4, 3)]
    assert not any(each.parameters for each in subgraphs)


@pytest.mark.parametrize("static_shapes", [False, True])
def test_memory_does_not_grow_with_each_shape(mock_device, static_shapes):
    npu = mock_device("npu", static_shapes=static_shapes)
    model = tensorbus.load(layers(), "npu")
    [call] = loaded_model(model).hybrid.active_calls()
    held = []
    for rows in [*range(1, 150), 1]:
        assert_layers(model.run(inputs := {"x": normal(rows, 4)}), inputs)
        held.append((npu.used_bytes, len(call.plans())))
    assert len(set(held[70:])) == 1


def test_a_shape_in_constant_use_keeps_its_task(mock_device):
    npu = mock_device("npu", static_shapes=True)
    model = tensorbus.load(layers(), "npu")
    for rows in range(4, 30):
        model.run(X)
        model.run({"x": normal(rows, 4)})
    assert [call.shapes for call in npu.called("bind")].count({"x": (3, 4)}) == 1
