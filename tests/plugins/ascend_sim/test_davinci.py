"""The DaVinci model, and the known-node task that holds it."""

import numpy as np
import onnx_ir as ir
import pytest

import tensorbus
from tensorbus.plugin import Subgraph, TensorInfo, constant_value, set_info
from tensorbus_ascend_sim._davinci import plan
from tensorbus_ascend_sim._davinci.model import DavinciModel
from tensorbus_ascend_sim._executor.known_subgraph import KnownNodeTask
from tests.helpers import normal, onnxruntime_outputs, relative_error
from tests.plugins.ascend_sim.support import data_dependent, dense, graph, load, residual


@pytest.fixture
def runtime():
    with tensorbus.Runtime() as runtime:
        yield runtime


def loaded(runtime, source, device="ascend_sim", **settings):
    model = runtime.compile(source, device, **settings)
    return model, runtime.device(device).hybrid_model(model)


def whole(hybrid, name="subgraph"):
    found = hybrid.session.graph
    return Subgraph(name, tuple(found), tuple(found.inputs), tuple(found.outputs))


def test_a_known_subgraph_is_one_call_that_holds_a_davinci_model(runtime):
    model, hybrid = loaded(runtime, residual(), "ascend_sim:1")
    (stage,) = model.stages
    (davinci,) = hybrid.davinci_models
    assert (stage.kind, davinci.name) == ("known", stage.name)
    assert (davinci.device_id, davinci.known_node, davinci.variable_size) == (1, True, 8)
    assert davinci.memory_size == model.memory["ascend_sim:1"].workspace > 2 * 16 * 12 * 12 * 2
    task = hybrid.session.compile(whole(hybrid))
    assert isinstance(task, KnownNodeTask)
    assert isinstance(task.davinci_model, DavinciModel)


def test_the_task_initialises_with_the_weight_buffer_filed_under_its_name(runtime, mocker):
    _, hybrid = loaded(runtime, dense())
    touch = mocker.patch.object(KnownNodeTask, "init_davinci_model")
    task = KnownNodeTask(whole(hybrid, "mine"), hybrid)
    task.init()
    hybrid.weight_buffers["mine"] = buffer = hybrid.session.allocate(np.dtype(np.uint8), (1024,))
    task.init()
    assert touch.call_args_list == [mocker.call(None), mocker.call(buffer)]


def test_the_weight_block_holds_float16_at_aligned_offsets(runtime):
    model, hybrid = loaded(runtime, dense())
    block = hybrid.memory.view(hybrid.weight_buffers[model.stages[0].name])
    # 1024 bytes and 32 of padding take three blocks of 512, and the bias takes a fourth.
    assert block.size == hybrid.weight_size == 2048
    assert block[:1024].tobytes() == normal(16, 32, seed=1).astype(np.float16).tobytes()
    assert block[1536:1600].tobytes() == normal(32, seed=2).astype(np.float16).tobytes()


def test_a_model_takes_over_the_runtimes_dump_settings(runtime, tmp_path):
    model_id = runtime.models.load(dense(), "ascend_sim", name="dense")
    (davinci,) = runtime.device("ascend_sim").hybrid_model(runtime.models[model_id]).davinci_models
    assert davinci.dump is None
    runtime.models.command(
        "dump", ["status", "on", "model_name", "dense", "path", str(tmp_path), "layer", "y"]
    )
    assert (davinci.dump.path, list(davinci.dump.layers)) == (tmp_path, ["y"])


def test_outputs_that_are_an_input_or_a_constant_are_reported(runtime):
    _, hybrid = loaded(runtime, dense())
    x, fixed = ir.Value(name="x"), constant_value(np.ones(2, "f"), "fixed")
    nodes = tuple(ir.node("Identity", [value]) for value in (x, fixed))
    outputs = tuple(node.outputs[0] for node in nodes)
    for value in (x, *outputs):
        set_info(value, TensorInfo(np.dtype("f"), (2,)))
    task = hybrid.session.compile(Subgraph("passes", nodes, (x,), outputs))
    assert (task.reuse_inputs, task.ref_outputs) == ({0: 0}, {1: fixed})


def test_such_outputs_are_neither_allocated_nor_copied(runtime):
    source = graph(
        "g (float[2] x) => (float[2] a, float[2] b) { a = Identity(x) b = Identity(k) }", k=normal(2)
    )
    model = runtime.compile(source, "ascend_sim")
    outputs = model.run({"x": np.array([0.1, 0.2], "f")})
    np.testing.assert_array_equal(list(outputs.values()), [np.array([0.1, 0.2], "f"), normal(2)])
    use = model.memory["ascend_sim"]
    assert (use.peak, use.copied_in, use.copied_out) == (0, 0, 0)


def test_the_global_step_is_shared_by_reference_and_loading_twice_succeeds(runtime):
    model, hybrid = loaded(runtime, dense())
    tasks = [hybrid.session.compile(whole(hybrid)) for _ in range(2)]
    model.variables["ge_global_step"][0] = 520
    assert [task.davinci_model.global_step[0] for task in tasks] == [520, 520]
    model.run({"x": normal(2, 16)})
    assert tasks[0].davinci_model.global_step[0] == 521


def test_tasks_go_to_units_and_layout_conversions_count():
    model = load(residual())
    assert [(step.label, step.unit) for step in model.steps] == [
        ("Cast", "vector"),
        ("TransData", "vector"),
        ("Conv+Relu", "cube"),
        ("Conv", "cube"),
        ("Conv+Add", "cube"),
        ("GlobalAveragePool", "vector"),
        ("TransData", "vector"),
        ("TransData", "vector"),
        ("Gemm", "cube"),
        ("TransData", "vector"),
        ("Cast", "vector"),
    ]
    # Eight channels are padded to sixteen.
    assert model.steps[1].estimate.memory_bytes == (8 + 16) * 12 * 12 * 2
    assert all(step.estimate.seconds > 0 and step.estimate.bound for step in model.steps)


def test_overlapping_live_feature_maps_changes_the_answer(mocker):
    inputs = {"x": normal(1, 8, 12, 12)}
    expected = onnxruntime_outputs(residual(), inputs)["y"]
    assert relative_error(load(residual()).run(inputs)["y"], expected) < 3e-3
    plan_memory = plan.plan_memory

    def overlapping(lifetimes, alignment):
        offsets, size = plan_memory(lifetimes, alignment)
        assert all(offset % 512 == 0 for offset in offsets.values())
        storage = {each.name: each for each in offsets}
        return offsets | {storage["second"]: offsets[storage["skip"]]}, size

    mocker.patch.object(plan, "plan_memory", overlapping)
    assert relative_error(load(residual()).run(inputs)["y"], expected) > 0.1


def test_attention_runs_at_any_length_without_compiling_again(runtime, mocker):
    source = graph(
        """g (float[B, L, 16] x, float[B, 1, 1, L] mask) => (float[B, L, 16] y) {
            lead = Shape<end=2>(x)
            split = Concat<axis=0>(lead, heads)
            projected = MatMul(x, w)
            parts = Reshape(projected, split)
            q = Transpose<perm=[0,2,1,3]>(parts)
            k = Transpose<perm=[0,2,3,1]>(parts)
            scores = MatMul(q, k)
            masked = Add(scores, mask)
            weights = Softmax(masked)
            mixed = MatMul(weights, q)
            back = Transpose<perm=[0,2,1,3]>(mixed)
            shape = Shape(x)
            y = Reshape(back, shape)
        }""",
        w=normal(16, 16) / 6,
        heads=[2, 8],
    )
    model, hybrid = loaded(runtime, source)
    compiles = mocker.spy(hybrid.session.host, "compile")
    for batch, length in ((1, 1), (2, 7), (1, 33)):
        mask = np.broadcast_to(np.where(np.arange(length) > 4, -1e4, 0), (batch, 1, 1, length))
        inputs = {"x": normal(batch, length, 16), "mask": mask.astype("f")}
        assert relative_error(model.run(inputs)["y"], onnxruntime_outputs(source, inputs)["y"]) < 3e-3
    assert compiles.call_count == 0


def test_a_model_with_data_dependent_shapes_is_a_hybrid_on_the_device():
    model = load(data_dependent())
    assert [(stage.kind, stage.device) for stage in model.stages] == [
        (kind, "ascend_sim") for kind in ("known", "unknown", "known")
    ]
    assert model.stages[1].nodes[0].kernel == "aicpu"
    for x in (normal(6, 16), normal(6, 16, seed=5), -np.ones((6, 16), "f")):
        expected = onnxruntime_outputs(data_dependent(), {"x": x})["y"]
        assert relative_error(model.run({"x": x})["y"], expected) < 3e-3


def test_an_index_out_of_range_names_its_node():
    model = load(graph("g (int64[1] i) => (float[1, 4] y) { y = Gather(table, i) }", table=normal(3, 4)))
    with pytest.raises(tensorbus.ExecutionError, match="node 'y'"):
        model.run({"i": [3]})
