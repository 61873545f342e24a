import gzip
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from benchmarks.models import CASES
from benchmarks.serving import serving
from tests.core.manager.samples import WEIGHT, X, counter_model, expected, layers_model
from tests.helpers import normal, onnxruntime_outputs, relative_error, text_model

INFER = "/v2/models/net/infer"
ONES = {"x": np.ones((1, 2), np.float32)}
CONFIGS = {
    "counter": "model: counter.onnx\nstate: {total: next}\nserve: {max_sequences: 2}",
    "batched": "model: lookup.onnx\nserve: {name: batched, max_batch: 4, max_delay_ms: 30000}",
    "quick": "model: lookup.onnx\nserve: {name: quick, max_batch: 4}",
    "flaky": "model: net.onnx\nserve: {name: flaky}\nfaults: [{device: cpu, at: launch, nth: 2}]",
    "narrow": "model: lookup.onnx\nserve: {name: narrow, max_batch: 9, max_delay_ms: 1500, max_queue: 2}",
}


def scaling(factor):
    return text_model("g (float[N, 2] x) => (float[N, 2] y) { y = Mul(x, k) }", k=np.float32(factor))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    models = {
        "net": layers_model("N"),
        "counter": counter_model(),
        "swapped": scaling(2),
        "lookup": text_model("g (int64[N] i) => (float[N, 3] y) { y = Gather(w, i) }", w=WEIGHT),
        "words": text_model("g (string[N] x) => (string[N] y) { y = Identity(x) }"),
    }
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
    for name, text in CONFIGS.items():
        (folder / f"{name}.yaml").write_text(text)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    targets = [folder / f"{name}.onnx" for name in ("net", "swapped", "words")] + sorted(
        folder.glob("*.yaml")
    )
    with serving(*targets, "--max-body-mib", 0.1) as server:
        yield server


def request_for(**changes):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": [2, 4], "data": X.tolist(), **changes}]}


def metric(server, line_start):
    lines = server.request("/metrics")[1].splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(line_start))


def wait_until_under_way(server, model, count):
    deadline = time.monotonic() + 30
    while metric(server, f'tensorbus_requests_under_way{{model="{model}"}}') < count:
        assert time.monotonic() < deadline


def test_tritons_configuration(server):
    plain, batched = (
        server.request(f"/v2/models/{name}/versions/1/config")[1] for name in ("net", "batched")
    )
    assert (plain["max_batch_size"], plain["input"][0]["dims"]) == (0, [-1, 4])
    assert (batched["max_batch_size"], batched["output"][0]["dims"]) == (4, [3])
    assert batched["dynamic_batching"] == {"max_queue_delay_microseconds": 30_000_000}
    assert server.request("/v2/models/words/config")[1]["input"][0]["data_type"] == "TYPE_STRING"
    assert "sequence_batching" in server.request("/v2/models/counter/config")[1]
    assert server.request("/v2/models/nothing/config")[0] == 404


def test_tritons_statistics(server):
    def counts():
        (found,) = server.request("/v2/models/quick/stats")[1]["model_stats"]
        phases = found["inference_stats"]
        assert phases["success"]["ns"] >= phases["compute_infer"]["ns"] + phases["compute_input"]["ns"]
        by_phase = [phases[name]["count"] for name in ("success", "fail", "compute_infer")]
        return np.array([found["inference_count"], found["execution_count"], *by_phase])

    before = counts()
    assert server.infer("quick", {"i": np.array([0, 1, 2, 0])})[0] == 200
    assert server.infer("quick", {"wrong": np.array([0])})[0] == 400
    assert (counts() - before).tolist() == [4, 1, 1, 1, 1]
    assert "net" in [entry["name"] for entry in server.request("/v2/models/stats")[1]["model_stats"]]


def test_health_and_metadata(server):
    for path in ("/v2", "/v2/health/live", "/v2/health/ready", "/v2/models/net/versions/1/ready"):
        assert server.request(path)[0] == 200
    assert server.request("/v2/models/net")[1]["inputs"] == [
        {"name": "x", "datatype": "FP32", "shape": [-1, 4]}
    ]
    assert server.request("/v2/models/nett") == (404, {"error": "unknown model 'nett'. Did you mean 'net'?"})
    assert server.request("/v2/models/net/versions/2")[0] == server.request("/v3")[0] == 404


@pytest.mark.parametrize("data", [X.tolist(), X.ravel().tolist()], ids=["nested", "flat"])
def test_json_inference(server, data):
    status, answer = server.request(INFER, {**request_for(data=data), "id": "mine"})
    (output,) = answer["outputs"]
    assert (status, answer["id"], output["name"], output["shape"]) == (200, "mine", "y", [2, 3])
    np.testing.assert_allclose(output["data"], expected(X).ravel(), rtol=1e-5)


def test_binary_tensors_strings_and_numbers_that_json_lacks(server):
    np.testing.assert_allclose(server.infer("net", {"x": X})[1], expected(X), rtol=1e-5)
    odd = ["NaN", "-Infinity"]
    assert (
        server.request("/v2/models/swapped/infer", request_for(shape=[1, 2], data=odd))[1]["outputs"][0][
            "data"
        ]
        == odd
    )
    words = {
        **request_for(datatype="BYTES", shape=[2], data=["é", ""]),
        "parameters": {"binary_data_output": True},
    }
    assert server.request("/v2/models/words/infer", words)[1][1] == b"\2\0\0\0\xc3\xa9\0\0\0\0"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"inputs": [', "not valid JSON"),
        (b"[" * 50_000, "not valid JSON"),
        ([], "must be an object"),
        ({"inputs": []}, "missing input 'x'"),
        (request_for(name="z"), "unknown input 'z'"),
        (request_for(datatype="INT32"), "expected the datatype FP32"),
        (request_for(data=[True] * 8), "holds true"),
        (request_for(data=["1"] * 8), 'holds "1"'),
        (request_for(data=[1e300] * 8), "does not fit FP32"),
        (request_for(shape=[3, 4]), "its shape is [3, 4], but"),
        (request_for(shape=[4, 2]), "nested values of shape [2, 4]"),
        (request_for(shape=[10**12, 10**6], data=[1]), "has 1 values"),
        (request_for(shape=[0, 2**62, 2**62], data=[]), "input 'x'"),
        (request_for(shape=[-2, -4]), "none negative"),
        (request_for(shape=[8], data=[0] * 8), "expected float32 [N, 4]"),
        (request_for(parameters={"binary_data_size": 32}), "0 bytes are left"),
        ({**request_for(), "outputs": [{"name": "z"}]}, "unknown output 'z'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_a_400_that_names_the_cause(server, body, cause):
    status, answer = server.request(INFER, body)
    assert status == 400
    assert cause in answer["error"]


def test_limits_on_the_body(server):
    assert server.request(INFER, b" " * 110_000)[0] == 413
    assert server.request(INFER, gzip.compress(b" " * 10**7), {"Content-Encoding": "gzip"})[0] == 413
    assert server.request(INFER, request_for(), {"Origin": "http://localhost"})[0] == 403
    assert server.request(INFER, request_for())[0] == 200


def test_a_full_queue_refuses_at_once(server):
    with ThreadPoolExecutor(2) as pool:
        accepted = [pool.submit(server.infer, "narrow", {"i": np.array([0])}) for _ in range(2)]
        wait_until_under_way(server, "narrow", 2)
        assert server.infer("narrow", {"i": np.array([0])})[0] == 429
        assert [each.result()[0] for each in accepted] == [200, 200]


def test_requests_share_a_batch_and_a_bad_one_fails_alone(server):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda i: server.infer("batched", {"i": np.array([i])})[1], range(4)))
        np.testing.assert_array_equal(np.concatenate(answers), WEIGHT)
        assert metric(server, 'tensorbus_runs_total{model="batched"}') == 1
        statuses = pool.map(lambda i: server.infer("batched", {"i": np.array([i])})[0], [0, 1, 99, 3])
        assert list(statuses) == [200, 200, 400, 200]


def test_each_sequence_has_its_own_state(server):
    def step(sequence, **flags):
        status, answer = server.infer("counter", ONES, sequence_id=sequence, **flags)
        return answer[0, 0] if status == 200 else status

    assert [step(1, sequence_start=True), step(1), step("b", sequence_start=True), step(1)] == [0, 1, 0, 2]
    assert [step(3, sequence_start=True), step(1, sequence_end=True), step(1), step(None)] == [
        429,
        3,
        400,
        400,
    ]


def test_an_injected_fault_reaches_the_client_and_the_model_goes_on(server):
    answers = [server.infer("flaky", {"x": X}) for _ in range(3)]
    assert [status for status, _ in answers] == [200, 500, 200]
    assert "device cpu" in answers[1][1]
    assert metric(server, 'tensorbus_requests_total{model="flaky",status="500"}') == 1


def test_reloading_fails_no_request_and_a_failed_reload_keeps_the_old_model(server, folder):
    load, stop = "/v2/repository/models/swapped/load", threading.Event()

    def client():
        seen = set()
        while not stop.is_set():
            status, answer = server.infer("swapped", ONES)
            seen.add(float(answer[0, 0]) if status == 200 else answer)
        return seen

    def replace(content):
        (folder / "new").write_bytes(content)
        (folder / "new").replace(folder / "swapped.onnx")

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(client) for _ in range(3)]
        try:
            replace(scaling(3).SerializeToString())
            assert server.request(load, b"")[0] == 200
            replace(b"<html>")
            assert server.request(load, b"")[0] == 400
        finally:
            stop.set()
        assert set().union(*(each.result() for each in clients)) <= {2, 3}
    assert server.infer("swapped", ONES)[1][0, 0] == 3


def test_only_configured_models_are_loaded_and_unloaded(server):
    repository = "/v2/repository/models"
    assert server.request(f"{repository}/lookup/load", b"")[0] == 404
    assert server.request(f"{repository}/net/load", {"parameters": {"config": "{}"}})[0] == 400
    assert server.request(f"{repository}/net/unload", b"")[0] == 200
    assert (server.infer("net", {"x": X})[0], server.request("/v2/models/net/ready")[0]) == (503, 400)
    states = {each["name"]: each["state"] for each in server.request("/v2/repository/index", b"")[1]}
    assert (states["net"], states["words"]) == ("UNAVAILABLE", "READY")
    assert (
        server.request(f"{repository}/net/load", b"")[0] == server.infer("net", {"x": normal(1, 4)})[0] == 200
    )


def test_a_token_guards_all_but_health(folder):
    with serving(folder / "net.onnx", "--token", "secret") as server:
        assert server.request("/v2/health/live")[0] == 200
        for header, status in (("", 401), ("Bearer wrong", 401), ("Bearer secret", 200)):
            assert server.request(INFER, request_for(), {"Authorization": header})[0] == status
            assert server.request("/metrics", None, {"Authorization": header})[0] == status


def test_sigterm_lets_an_accepted_request_finish(folder):
    with serving(folder / "narrow.yaml") as server, ThreadPoolExecutor(1) as pool:
        accepted = pool.submit(server.infer, "narrow", {"i": np.array([2])})
        wait_until_under_way(server, "narrow", 1)
        server.process.terminate()
        np.testing.assert_array_equal(accepted.result()[1], WEIGHT[2:3])
        assert server.process.wait(60) == 0


@pytest.mark.models
def test_tritonclient_runs_loads_and_unloads_minilm():
    import tritonclient.http as triton

    path, inputs = CASES["minilm-16"].path(), CASES["minilm-16"].inputs()
    ((name, wanted),) = onnxruntime_outputs(path, inputs).items()
    with serving(path) as server, triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        assert client.is_server_ready()
        assert [entry["name"] for entry in client.get_model_config("model")["input"]] == list(inputs)
        assert client.get_inference_statistics()["model_stats"][0]["inference_count"] == 0
        for binary in (True, False):
            tensors = [triton.InferInput(key, list(array.shape), "INT64") for key, array in inputs.items()]
            for tensor, array in zip(tensors, inputs.values(), strict=True):
                tensor.set_data_from_numpy(array, binary_data=binary)
            outputs = [triton.InferRequestedOutput(name, binary_data=binary)]
            result = client.infer("model", tensors, outputs=outputs, request_compression_algorithm="gzip")
            assert relative_error(result.as_numpy(name), wanted) < 1e-3
            client.unload_model("model")
            assert not client.is_model_ready("model")
            client.load_model("model")
            assert client.get_model_repository_index()[0]["state"] == "READY"
