"""Attention over a cache, and the cache as state, against ONNX Runtime."""

import itertools
import runpy

import numpy as np
import onnx
import pytest

import tensorbus
from tensorbus.errors import ConfigError, ExecutionError, InputError
from tensorbus.plugin import NumpyDevice, builtin_operators
from tests.helpers import assert_outputs_match, normal, onnxruntime_outputs, text_model
from tests.project.commands import ROOT

CACHE = {"past.*": "present.*"}
WORDS = 50


def decoder(heads=4, groups=2, size=32, half=16, attributes=""):
    """One layer, as ONNX Runtime's builder writes it. The word `WORDS` fails after the cache has grown."""
    model = text_model(
        f"""g (int64[b, s] input_ids, int64[b, t] attention_mask,
               float[b, {groups}, p, d] "past.0.key", float[b, {groups}, p, d] "past.0.value")
            => (float[b, s, {WORDS}] logits,
                float[b, {groups}, t, d] "present.0.key", float[b, {groups}, t, d] "present.0.value")
            <int64[1] one = {{1}}, int64 axis = {{1}}> {{
            lengths = ReduceSum<keepdims = 0>(attention_mask, one)
            before = Sub(lengths, one)
            last = Cast<to = 6>(before)
            shape = Shape(attention_mask)
            width = Gather(shape, axis)
            total = Cast<to = 6>(width)
            packed = Gather(table, input_ids)
            mixed, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
                <num_heads = {heads}, kv_num_heads = {groups}, do_rotary = 1 {attributes}>
                (packed, "", "", "past.0.key", "past.0.value", last, total, cos, sin)
            scores = MatMul(mixed, head)
            biases = Gather(table_of_fewer_words, input_ids)
            logits = Add(scores, biases)
        }}""",
        table=normal(WORDS + 1, (heads + 2 * groups) * size),
        table_of_fewer_words=normal(WORDS, WORDS),
        cos=np.cos(normal(600, half)),
        sin=np.sin(normal(600, half)),
        head=normal(heads * size, WORDS) / 8,
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def step(count, total, batch=1):
    ids = np.random.default_rng(total).integers(0, WORDS, (batch, count))
    return {"input_ids": ids, "attention_mask": np.ones((batch, total), np.int64)}


def cache(length, batch=1, groups=2, size=32):
    return {f"past.0.{n}": normal(batch, groups, length, size, seed=len(n)) for n in ("key", "value")}


def check_step(loaded, model, inputs, state):
    """One run on the state gives the logits and the next state that ONNX Runtime does."""
    expected = onnxruntime_outputs(model, inputs | dict(state))
    actual = loaded.run(inputs, state=state) | {n.replace("past", "present"): state[n] for n in state}
    assert_outputs_match(actual, expected, atol=5e-5)


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"heads": 3, "groups": 3, "size": 48, "half": 8, "attributes": ", rotary_interleaved = 1"},
        {
            "groups": 1,
            "size": 48,
            "half": 24,
            "attributes": ", local_window_size = 70, softcap = 3.0, scale = 0.3",
        },
    ],
)
def test_grouped_attention_is_native(isa, guarded, form):
    model = decoder(**form)
    loaded = tensorbus.load(model, options={"cpu": {"isa": isa, "threads": 1}})
    sizes = {name: form[name] for name in ("groups", "size") if name in form}
    for count, past, batch in [(1, 0, 1), (37, 0, 2), (1, 130, 2), (2, 63, 1), (21, 200, 1)]:
        inputs = step(count, count + past, batch) | cache(past, batch, **sizes)
        assert_outputs_match(loaded.run(inputs), onnxruntime_outputs(model, inputs), atol=5e-5)
    assert {"Rotate", "AppendToCache", "Attention"} <= {each.label for each in loaded.steps}
    assert "Softmax" not in {record.op for record in loaded.placement}


def test_the_numpy_kernels_of_the_fused_operators(monkeypatch):
    from tensorbus_cpu._device import CpuDevice

    monkeypatch.setattr(CpuDevice, "takes_fused", lambda *_: True)
    for attributes in (", rotary_interleaved = 1", ", local_window_size = 5, softcap = 3.0"):
        model, inputs = decoder(half=8, attributes=attributes), step(3, 12) | cache(9)
        loaded = tensorbus.load(model, options={"cpu": {"jit": False}})
        assert_outputs_match(loaded.run(inputs), onnxruntime_outputs(model, inputs), atol=5e-5)
        assert "tensorbus.CausalAttention" in {record.op for record in loaded.placement}


def test_a_cache_starts_empty_and_grows_in_place(shared_calls):
    model = decoder()
    loaded = tensorbus.load(model, state=CACHE, options={"cpu": {"threads": 2}})
    assert [spec.name for spec in (*loaded.inputs, *loaded.outputs)] == [
        "input_ids",
        "attention_mask",
        "logits",
    ]
    assert loaded.state["past.0.key"].shape == (1, 2, 0, 32)
    addresses = []
    for count, total in [(250, 250), (1, 251), (4, 255), (1, 256), (1, 257)]:
        check_step(loaded, model, step(count, total), loaded.state)
        addresses.append(loaded.state._tensors[0].ctypes.data)
    assert [len(list(same)) for _, same in itertools.groupby(addresses)] == [3, 2]
    loaded.state.reset()
    loaded.run(step(3, 3, batch=2))
    assert loaded.state["past.0.value"].shape == (2, 2, 3, 32)


@pytest.mark.parametrize("length", [6, 3], ids=["appending", "overwriting"])
def test_a_request_that_fails_after_the_cache_has_grown_commits_nothing(length):
    model = decoder()
    loaded = tensorbus.load(model, state=CACHE)
    loaded.run(step(5, 5))
    before, bad = dict(loaded.state), step(1, 6) | {"input_ids": np.array([[WORDS]])}
    bad["attention_mask"][:, length:] = 0
    with pytest.raises(ExecutionError, match="out of bounds"):
        loaded.run(bad)
    assert_outputs_match(dict(loaded.state), before, 0, 0)
    check_step(loaded, model, step(2, 7), loaded.state)


@pytest.mark.parametrize("source", ["past.0.key", "present.0.key"])
def test_changing_an_output_that_repeats_the_cache_leaves_the_state_alone(source):
    model = decoder()
    model.graph.node.append(onnx.helper.make_node("Identity", [source], ["copy"]))
    model.graph.output.add(name="copy")
    loaded = tensorbus.load(model, state=CACHE)
    loaded.run(step(3, 3))
    expected = onnxruntime_outputs(model, step(1, 4) | dict(loaded.state))["present.0.key"]
    loaded.run(step(1, 4))["copy"][...] = 0
    np.testing.assert_allclose(loaded.state["past.0.key"], expected, atol=1e-5)


def test_a_padded_batch_with_state_is_as_without():
    model = decoder()
    tied, plain = tensorbus.load(model, state=CACHE), tensorbus.load(model, options={"cpu": {"jit": False}})
    past = cache(0, batch=2)
    for count, total in [(20, 20), (1, 21), (1, 22)]:
        inputs = step(count, total, batch=2)
        inputs["attention_mask"][1, -6:] = 0
        logits, *caches = plain.run(inputs | past).values()
        past = dict(zip(past, caches, strict=True))
        assert_outputs_match(tied.run(inputs) | dict(tied.state), {"logits": logits} | past, atol=5e-5)


def test_streams_can_be_forked_profiled_and_dumped(tmp_path):
    model = decoder()
    loaded = tensorbus.load(model, state=CACHE)
    first, second = loaded.new_state(), loaded.new_state()
    loaded.run(step(4, 4), state=first)
    for name in first:
        second[name] = first[name]
    changes = [(loaded.set_profile, tmp_path / "trace.json"), (loaded.set_dump, {"path": tmp_path / "dump"})]
    for total, (change, setting) in enumerate([*changes, (loaded.set_dump, None)], start=5):
        change(setting)
        for state in (first, second):
            check_step(loaded, model, step(1, total), state)


def test_positions_beyond_the_model_or_the_cache_are_errors():
    loaded = tensorbus.load(decoder())
    with pytest.raises(ExecutionError, match="position 600 is beyond the model's 600 rotary positions"):
        loaded.run(step(1, 601) | cache(600))
    with pytest.raises(ExecutionError, match="positions 0 to 2 do not fit a cache of 2"):
        loaded.run(step(3, 2) | cache(0))


def test_other_devices_see_only_onnxs_operators():
    class Plain(NumpyDevice):
        name = "plain"
        kernels = dict.fromkeys(builtin_operators())

    runtime, model = tensorbus.Runtime(), decoder()
    runtime.register(Plain())
    loaded = runtime.compile(model, ["plain", "cpu"], state=CACHE)
    for count, total in [(3, 3), (1, 4)]:
        check_step(loaded, model, step(count, total), loaded.state)
    assert {record.device for record in loaded.placement} == {"plain"}


def test_a_cache_that_is_tied_by_name_must_still_be_set():
    loaded = tensorbus.load(decoder(), state={"past.0.key": "present.0.key"} | CACHE)
    assert list(loaded.state) == ["past.0.key", "past.0.value"]
    with pytest.raises(InputError, match=r"first shape of state 'past\.0\.key'"):
        loaded.run(step(1, 1))


@pytest.mark.parametrize(
    ("ties", "message"),
    [
        ({"cache.*": "present.*"}, r"no input fits 'cache\.\*'"),
        ({"past.*": "present"}, r"same number of \*"),
        ({"past.*.*": "presnt.*.*"}, r"no output 'presnt\.0\.key'"),
    ],
)
def test_a_bad_pattern_is_named(ties, message):
    with pytest.raises(ConfigError, match=message):
        tensorbus.load(decoder(), state=ties)


def test_a_pattern_empties_only_an_axis_that_grows():
    model = text_model(
        """g (float[n, 1, 2] x, float[n, ?, 2] in_a, float[2, n, 2] in_b)
            => (float[n, ?, 2] out_a, float[2, n, 2] out_b) {
            out_a = Concat<axis = 1>(in_a, x)
            out_b = Exp(in_b)
        }"""
    )
    loaded = tensorbus.load(model, state={"in_*": "out_*"})
    loaded.run({"x": (x := normal(3, 1, 2))})
    assert_outputs_match(dict(loaded.state), {"in_a": x, "in_b": np.ones((2, 3, 2), np.float32)})


def test_the_example_writes_onnx_runtimes_tokens():
    generate = runpy.run_path(ROOT / "examples/generate_text/generate.py")["generate"]
    model, text = decoder(), [3, 1, 4]
    tokens = generate(tensorbus.load(model, state=CACHE), text)
    for token in itertools.islice(tokens, 6):
        inputs = step(len(text), len(text)) | {"input_ids": np.array([text])} | cache(0)
        assert token == onnxruntime_outputs(model, inputs)["logits"][0, -1].argmax()
        text = [*text, token]
