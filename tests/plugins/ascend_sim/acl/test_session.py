"""AclSession, with real files and with mocks."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensorbus import InvalidParameterError, TensorbusError
from tensorbus_ascend_sim import AclSession
from tests.plugins.ascend_sim.acl.scripting import counting, ok

SHAPE = (2, 24, 24, 3)
FIRST = (np.arange(np.prod(SHAPE)) % 1024).astype(np.float32).reshape(SHAPE)
SECOND = FIRST + 1


@pytest.fixture(autouse=True)
def strict(acl):
    acl.sim.configure(strict=True)


@pytest.fixture
def session():
    with AclSession() as session:
        session.init_env("Ascend", 1)
        yield session


@pytest.fixture(scope="module")
def add_om(om):
    return om("g (float[2,24,24,3] a, float[2,24,24,3] b) => (float[2,24,24,3] c) { c = Add(a, b) }")


def mock_the_model(acl, mocker):
    def tensor(dataset, index):
        address = acl.get_data_buffer_addr(acl.mdl.get_dataset_buffer(dataset, index))
        return np.ctypeslib.as_array((ctypes.c_float * FIRST.size).from_address(address))

    def execute(model_id, inputs, outputs):
        tensor(outputs, 0)[:] = tensor(inputs, 0) + tensor(inputs, 1)
        return 0

    answers = {
        "load_from_file": (1, 0),
        "get_desc": 0,
        "unload": 0,
        "get_num_inputs": 2,
        "get_num_outputs": 1,
    }
    for role in ("input", "output"):
        answers[f"get_{role}_dims"] = ({"name": role, "dimCount": 4, "dims": list(SHAPE)}, 0)
        answers[f"get_{role}_data_type"] = 0
        answers[f"get_{role}_size_by_index"] = FIRST.nbytes
    for name, answer in answers.items():
        mocker.patch(f"acl.mdl.{name}", return_value=answer)
    mocker.patch("acl.mdl.execute", side_effect=execute)


@pytest.mark.parametrize("model", ["real", "twin", "mocked"])
@pytest.mark.parametrize("run_mode", ["host", "device"])
@pytest.mark.parametrize("executions", [1, 10])
def test_two_tensors_are_added(acl, mocker, add_om, model, run_mode, executions):
    acl.sim.configure(run_mode=run_mode)
    path = add_om if model == "real" else "/no/such/add.om"
    if model == "twin":
        tensor = ("float32", SHAPE)
        acl.sim.map_model(path, np.add, inputs={"a": tensor, "b": tensor}, outputs={"c": tensor})
    elif model == "mocked":
        mock_the_model(acl, mocker)
    set_device, memcpy = mocker.spy(acl.rt, "set_device"), mocker.spy(acl.rt, "memcpy")

    session = AclSession()
    session.init_env("Ascend", 1)
    model_id = session.load_model_from_file(path)
    replies = [session.execute_model(model_id, [FIRST, SECOND]) for _ in range(executions)]
    session.unload_model(model_id)
    session.finalize_env()

    for reply in replies:
        assert len(reply) == 1
        np.testing.assert_array_equal(reply[0], FIRST + SECOND, strict=True)
    set_device.assert_called_once_with(1)
    assert memcpy.call_count == (3 * executions if run_mode == "host" else 0)
    assert acl.finalize() == 100037


@pytest.mark.parametrize("run_mode", ["host", "device"])
def test_dynamic_models(acl, run_mode, batch_om, image_om, dims_om, range_om, nonzero_om):
    acl.sim.configure(run_mode=run_mode)
    sparse = np.float32([0, 3, 0, 0, 1, 2])
    cases = [
        (batch_om, [counting(2, 3)], 2 * counting(2, 3)),
        (image_om, [counting(1, 1, 2, 3)], counting(1, 1, 2, 3).swapaxes(2, 3)),
        (dims_om, [counting(1, 2), counting(2, 3)], counting(1, 2) @ counting(2, 3)),
        (range_om, [counting(3, 5).T], 2 * counting(3, 5).T),
        (nonzero_om, [sparse], np.int64([[1, 4, 5]])),
        (nonzero_om, [0 * sparse], np.zeros((1, 0), np.int64)),
    ]
    with AclSession() as session:
        session.init_env()
        for path, request, expected in cases:
            (reply,) = session.execute_model(session.load_model_from_file(path), request)
            np.testing.assert_array_equal(reply, expected, strict=True)


def test_threads_share_a_session(session, double_om):
    model = session.load_model_from_file(double_om)
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda n: session.execute_model(model, [counting(2, 32) + n]), range(16)))
    for n, (reply,) in enumerate(replies):
        np.testing.assert_array_equal(reply, 2 * (counting(2, 32) + n))


def test_sessions_end_in_any_order(acl, double_om):
    first, second = AclSession(), AclSession()
    first.init_env("Ascend", 0)
    second.init_env("Ascend", 0)
    model = second.load_model_from_file(double_om)
    first.finalize_env()
    np.testing.assert_array_equal(second.execute_model(model, [counting(2, 32)])[0], 2 * counting(2, 32))
    second.finalize_env()
    assert acl.finalize() == 100037


def test_it_does_not_finalise_what_the_script_initialised(acl):
    ok(acl.init())
    with AclSession() as session:
        session.init_env()
    assert acl.finalize() == 0


@pytest.mark.parametrize(
    "request_", [[], [counting(32, 2)], [counting(2, 32).astype(np.int32)], counting(2, 32)]
)
def test_a_wrong_request_is_refused(session, double_om, request_):
    with pytest.raises(InvalidParameterError):
        session.execute_model(session.load_model_from_file(double_om), request_)


@pytest.mark.parametrize(
    ("call", "after", "code"),
    [
        ("rt.create_context", 0, 507000),
        ("mdl.load_from_file", 0, 545001),
        ("mdl.get_desc", 0, 500002),
        ("rt.malloc", 1, 207001),
        ("rt.memcpy", 1, 507899),
        ("mdl.execute", 0, 507011),
    ],
)
def test_a_failure_carries_its_code_and_leaks_nothing(acl, double_om, call, after, code):
    acl.sim.inject(call, code, after=after)
    with pytest.raises(TensorbusError, match=call) as raised, AclSession() as session:
        session.init_env()
        session.execute_model(session.load_model_from_file(double_om), [counting(2, 32)])
    assert raised.value.code == code
    assert acl.finalize() == 100037


def test_misuse_is_named(session):
    for step, code in [
        (lambda: AclSession().init_env("GPU"), 100000),
        (lambda: AclSession().init_env("Ascend", 2), 107001),
        (lambda: AclSession().load_model_from_file("a.om"), 100001),
        (lambda: session.init_env(), 100002),
        (lambda: session.load_model_from_file("missing.om"), 145002),
        (lambda: session.execute_model(7, []), 145003),
    ]:
        with pytest.raises(TensorbusError) as raised:
            step()
        assert raised.value.code == code
        assert str(raised.value).count(str(code)) == 1
