"""The same calls on the stand-in and on ONNX Runtime give the same types, shapes, names and errors."""

import json
import sys
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

import tensorbus
import tensorbus.onnxruntime as stand_in
from tests.helpers import normal, text_model
from tests.project.commands import DIGITS

pytestmark = pytest.mark.filterwarnings("ignore:Specified provider", "ignore:.*Falling back to CPU")

CPU = "CPUExecutionProvider"
X, INDEX = normal(2, 3), np.array([1, 0, 1])
FEED = {"x": X, "index": INDEX}


def lookup_model():
    model = text_model(
        """lookup (float[N,3] x, int64[?] index, float[3] bias)
            => (float[N,3] y, float[?,?] z, int64[] size) {
            y = Add(x, bias)
            z = Gather(y, index)
            size = Shape(y)
        }""",
        bias=np.ones(3, np.float32),
    )
    model.producer_name, model.doc_string, model.domain, model.model_version = "maker", "Looks up.", "a.b", 7
    onnx.helper.set_model_props(model, {"character": "a\nb\n字", "empty": ""})
    return model.SerializeToString()


LOOKUP = lookup_model()
KINDS = text_model(
    """kinds (float x, string[N] text, seq(float[N]) items, optional(float[2]) maybe, float16[-1,2] half)
        => (float y, string[N] same, seq(float[N]) listed, bool given, float16[-1,2] kept) {
        y = Relu(x)
        same = Identity(text)
        listed = Identity(items)
        given = OptionalHasElement(maybe)
        kept = Identity(half)
    }"""
).SerializeToString()
KINDS_FEED = {"x": np.array(1, "f"), "text": np.array(["a"]), "items": [X[0]], "half": np.ones((0, 2), "e")}


def model(text, **opsets):
    made = text_model(text)
    made.opset_import.extend(onnx.helper.make_opsetid(name, version) for name, version in opsets.items())
    return made.SerializeToString()


MAPS = model(
    """maps (map(string, float) row) => (seq(map(string, float)) scores) {
        x = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b"]>(row)
        scores = ai.onnx.ml.ZipMap<classlabels_strings=["no", "yes"]>(x)
    }""",
    **{"ai.onnx.ml": 1},
)
SUM = model("sum (float[N] a, float[M] b) => (float[?] y) { y = Add(a, b) }")


def plain(value):
    """A result as data that can be compared, with its types."""
    if isinstance(value, np.ndarray):
        numbers = value.round(4) if value.dtype == np.float32 else value
        return ("array", str(value.dtype), value.shape, numbers.tolist(), value.flags.writeable)
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    kind = type(value).__name__
    if kind == "NodeArg":
        return plain((value.name, value.type, value.shape, str(value)))
    if kind == "OrtValue":
        facts = ("shape", "data_type", "element_type", "device_name", "is_tensor", "tensor_size_in_bytes")
        return value.has_value() and plain([getattr(value, name)() for name in (*facts, "numpy")])
    return kind, str(value)


def public(thing):
    return [(n, getattr(thing, n)) for n in dir(thing) if n[0] != "_" and not callable(getattr(thing, n))]


def session(ort, source=LOOKUP, *arguments, **keywords):
    return ort.InferenceSession(source, *arguments, **keywords)


def described(made):
    return made.get_inputs(), made.get_outputs(), made.get_overridable_initializers()


def options(ort, kind="SessionOptions", **values):
    made = getattr(ort, kind)()
    for name, value in values.items():
        setattr(made, name, value)
    return made


def fed(ort, **changes):
    return session(ort).run(None, FEED | changes)


def with_entries(ort):
    made = ort.SessionOptions()
    made.add_session_config_entry("session.intra_op.allow_spinning", "0")
    made.add_free_dimension_override_by_name("N", 2)
    pinned = session(ort, LOOKUP, made)
    entry = pinned.get_session_options().get_session_config_entry("session.intra_op.allow_spinning")
    return entry, described(pinned), pinned.run(None, FEED)


def after_set_providers(ort):
    made = session(ort, providers=[(CPU, {"use_arena": 1})])
    made.disable_fallback()
    made.set_providers([CPU], [{}])
    return made.get_providers(), made._providers, made.get_provider_options(), made.run(["y"], FEED)


def subclassed(ort):
    class Named(ort.InferenceSession):
        def __init__(self, path, **keywords):
            super().__init__(path, **keywords)
            self.model_path = path

    made = Named(DIGITS / "digits.onnx", providers=[CPU], stray=True)
    return isinstance(made, ort.InferenceSession), made.model_path, made._model_path, described(made)


def with_changed_shape(ort):
    made = session(ort)
    made.get_inputs()[0].shape[0] = 1
    return made.get_inputs()


def in_background(ort):
    done, results = threading.Event(), []
    made = session(ort, LOOKUP, options(ort, intra_op_num_threads=2))
    made.run_async(["y"], FEED, lambda *given: (results.extend(given), done.set()), "mine")
    assert done.wait(60)
    return results


def bound(ort, *outputs, buffer=None, **inputs):
    made = session(ort)
    binding = made.io_binding()
    for name, array in (FEED | inputs).items():
        binding.bind_cpu_input(name, array)
    for name in outputs:
        binding.bind_output(name)
    if buffer is not None:
        binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(buffer))
    before = [each.has_value() for each in binding.get_outputs()]
    made.run_with_iobinding(binding)
    return before, binding.get_outputs(), binding.copy_outputs_to_cpu(), buffer


def through_pointers(ort):
    made, x, y = session(ort), X.copy(), np.zeros((2, 3), np.float32)
    binding = ort.IOBinding(made)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_input("index", ort.OrtValue.ortvalue_from_numpy(INDEX))
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    x *= 2  # inputs are read at the run
    binding.synchronize_inputs()
    made.run_with_iobinding(binding, ort.RunOptions())
    binding.synchronize_outputs()
    return y, binding.get_outputs()[0].data_ptr() == y.ctypes.data


def updated(ort, new):
    array = X.copy()
    ort.OrtValue.ortvalue_from_numpy(array).update_inplace(new)
    return array


def on_values(ort):
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in FEED.items()}
    return session(ort).run_with_ort_values(["z"], values), session(ort).run(["z"], values)


ANSWERS = {
    "descriptions": lambda ort: described(session(ort)),
    "descriptions of other kinds": lambda ort: described(session(ort, KINDS)),
    "descriptions of maps": lambda ort: described(session(ort, MAPS)),
    "a shape is the caller's": with_changed_shape,
    "metadata": lambda ort: sorted(session(ort).get_modelmeta().custom_metadata_map.items()),
    "other metadata": lambda ort: public(session(ort).get_modelmeta())[1:],
    "no metadata": lambda ort: public(session(ort, SUM).get_modelmeta()),
    "all outputs": fed,
    "an empty list asks for all": lambda ort: session(ort).run([], FEED, ort.RunOptions()),
    "some outputs": lambda ort: session(ort).run(output_names=("size", "y", "y"), input_feed=FEED),
    "lists": lambda ort: fed(ort, x=X.tolist(), index=[1]),
    "a strided input": lambda ort: fed(ort, x=np.asfortranarray(X)),
    "an empty input": lambda ort: fed(ort, x=X[:0], index=INDEX[:0]),
    "other kinds": lambda ort: session(ort, KINDS).run(None, KINDS_FEED),
    "an optional": lambda ort: session(ort, KINDS).run(["given"], KINDS_FEED | {"maybe": X[0, :2]}),
    "a vector for a scalar": lambda ort: session(ort, KINDS).run(["same"], KINDS_FEED | {"x": X[0, :1]}),
    "maps": lambda ort: session(ort, MAPS).run(None, {"row": {"a": 1.0, "b": 0.5}}),
    "default options": lambda ort: (public(ort.SessionOptions()), public(ort.RunOptions())),
    "set options": lambda ort: public(options(ort, enable_mem_pattern=0, inter_op_num_threads=np.int64(2))),
    "choices": lambda ort: [
        [(name, str(choice), int(choice)) for name, choice in kind.__members__.items()]
        for kind in (ort.ExecutionMode, ort.ExecutionOrder, ort.GraphOptimizationLevel)
    ],
    "entries and dimensions": with_entries,
    "providers": after_set_providers,
    "a provider that is not there": lambda ort: session(ort, providers=["CUDAExecutionProvider"])._providers,
    "a malformed provider": lambda ort: session(ort, providers=[[CPU, {}]]).get_providers(),
    "no provider options": lambda ort: session(ort, providers=[CPU], provider_options=[]).get_providers(),
    "the module": lambda ort: (ort.__version__, ort.get_device(), ort.get_available_providers()[-1]),
    "a subclass": subclassed,
    "no profile": lambda ort: session(ort).end_profiling(),
    "in the background": in_background,
    "bound": lambda ort: bound(ort, "z", "y"),
    "bound to a buffer": lambda ort: bound(ort, buffer=np.zeros((2, 3), np.float32)),
    "bound and empty": lambda ort: bound(ort, "z", index=INDEX[:0]),
    "bound to pointers": through_pointers,
    "values": on_values,
    "an empty value": lambda ort: ort.OrtValue.ortvalue_from_numpy(np.zeros((0, 6, 0), np.int8)),
    "a value by shape": lambda ort: ort.OrtValue.ortvalue_from_shape_and_type([2, 1], np.int32).shape(),
    "a value shares memory": lambda ort: updated(ort, X + 1),
}

ERRORS = {
    "no file": lambda ort: session(ort, "nowhere.onnx"),
    "a folder": lambda ort: session(ort, DIGITS),
    "no model": lambda ort: session(ort, __file__),
    "cut short": lambda ort: session(ort, (DIGITS / "digits.onnx").read_bytes()[:1000]),
    "no path": lambda ort: session(ort, 3),
    "an unknown operator": lambda ort: session(ort, model("g (float[2] x) => (float[2] y) { y = Foo(x) }")),
    "inconsistent": lambda ort: session(ort, model("g (float[2] a, float[3] b) => (y) { y = Add(a, b) }")),
    "providers for options": lambda ort: session(ort, LOOKUP, [CPU]),
    "too few provider options": lambda ort: session(
        ort, providers=[CPU], provider_options=[], enable_fallback=0
    ),
    "a bad provider": lambda ort: session(ort, providers=[3], enable_fallback=0),
    "a missing input": lambda ort: session(ort).run(None, {"x": X}),
    "an unknown input": lambda ort: fed(ort, other=X),
    "a list for the feed": lambda ort: session(ort).run(None, [X]),
    "doubles": lambda ort: fed(ort, x=X.astype(np.float64)),
    "narrow integers": lambda ort: fed(ort, index=INDEX.astype(np.int32)),
    "another rank": lambda ort: fed(ort, x=X[0]),
    "another size": lambda ort: fed(ort, x=X[:, :2]),
    "a number": lambda ort: fed(ort, index=np.int64(0)),
    "a ragged list": lambda ort: fed(ort, x=[[1.0], [1.0, 2.0]]),
    "an index out of range": lambda ort: fed(ort, index=INDEX + 9),
    "shapes that do not broadcast": lambda ort: session(ort, SUM).run(None, {"a": X[0], "b": X[:, 0]}),
    "an unknown output": lambda ort: session(ort).run(["other"], FEED),
    "one name for a list": lambda ort: session(ort).run("y", FEED),
    "terminated": lambda ort: session(ort).run(None, FEED, options(ort, "RunOptions", terminate=True)),
    "bad run options": lambda ort: session(ort).run(None, FEED, 3),
    "an unknown option": lambda ort: options(ort, threads=1),
    "text for a number": lambda ort: options(ort, intra_op_num_threads="1"),
    "a number for a choice": lambda ort: options(ort, graph_optimization_level=1),
    "no such entry": lambda ort: ort.RunOptions().get_run_config_entry("a"),
    "binding an unknown input": lambda ort: bound(ort, "y", other=X),
    "binding an unknown output": lambda ort: bound(ort, "other"),
    "binding no output": bound,
    "a buffer of another shape": lambda ort: bound(ort, buffer=np.zeros((5, 3), np.float32)),
    "a buffer of another type": lambda ort: bound(ort, buffer=np.zeros((2, 3))),
    "another session's binding": lambda ort: session(ort).run_with_iobinding(session(ort).io_binding()),
    "a value on a GPU": lambda ort: ort.OrtValue.ortvalue_from_numpy(X, "cuda"),
    "a value of text": lambda ort: ort.OrtValue.ortvalue_from_numpy(np.array(["a"])),
    "an update of another size": lambda ort: updated(ort, X[0]),
}


@pytest.mark.parametrize("call", ANSWERS.values(), ids=ANSWERS)
def test_the_same_answer(call):
    assert plain(call(stand_in)) == plain(call(onnxruntime))


@pytest.mark.parametrize("call", ERRORS.values(), ids=ERRORS)
def test_the_same_error(call):
    def kind_of_error(ort):
        with pytest.raises(Exception) as caught:
            call(ort)
        is_own = caught.type is getattr(ort.capi.onnxruntime_pybind11_state, caught.typename, None)
        return caught.typename, is_own and str(caught.value).split(" : ")[:3]

    assert kind_of_error(stand_in) == kind_of_error(onnxruntime)


def test_every_name_is_one_of_the_real_module():
    assert [name for name in stand_in.__all__ if not hasattr(onnxruntime, name)] == []


def test_what_it_lacks_fails_by_name():
    with pytest.raises(AttributeError, match="stand-in for onnxruntime has no 'SparseTensor'"):
        stand_in.SparseTensor  # noqa: B018
    with pytest.raises(AttributeError, match=r"has no InferenceSession\.get_tuning_results"):
        session(stand_in).get_tuning_results()


def test_an_initializer_that_is_an_input_can_be_overridden():
    for found, expected in zip(fed(stand_in, bias=X[0]), fed(onnxruntime, bias=X[0]), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_providers_may_name_devices():
    made = session(stand_in, DIGITS / "digits.onnx", providers=[("ascend_sim", {"soc": "Ascend310"})])
    assert made.get_providers() == ["ascend_sim", CPU]
    feed = {"pixels": normal(1, 64)}
    exact = session(onnxruntime, DIGITS / "digits.onnx").run(None, feed)[0]
    assert 1e-6 < np.abs(made.run(None, feed)[0] - exact).max() < 1e-2  # float16
    made.set_providers([CPU])
    np.testing.assert_allclose(made.run(None, feed)[0], exact, atol=1e-6)


def test_a_session_outlives_its_file(tmp_path):
    file = tmp_path / "model.onnx"
    text = "g (float[1,512] x) => (float[1,512] y) { y = Mul(x, w) }"
    onnx.save(text_model(text, w=np.full((1, 512), 2, np.float32)), file)
    made = session(stand_in, file)
    file.write_bytes(bytes(file.stat().st_size))
    assert made.run(None, {"x": np.ones((1, 512), np.float32)})[0].min() == 2


def test_profiling_writes_a_trace(tmp_path):
    given = options(stand_in, enable_profiling=True, profile_file_prefix=str(tmp_path / "trace"))
    made = session(stand_in, LOOKUP, given)
    made.run(None, FEED)
    with open(made.end_profiling(), encoding="utf-8") as file:
        assert "Add" in json.dumps(json.load(file))


def test_the_real_module_is_left_alone():
    assert stand_in.quantization is sys.modules["onnxruntime.quantization"]
    assert sys.modules["onnxruntime"] is onnxruntime


def test_a_model_has_its_files_metadata():
    assert tensorbus.load(LOOKUP).metadata == {"character": "a\nb\n字", "empty": ""}
