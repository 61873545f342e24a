"""The server waits for no client and no model without end, and says in its log what failed."""

import contextlib
import json
import re
import socket
import subprocess
import sys

import onnx
import pytest

from benchmarks.serving import Server
from tests.helpers import text_model

pytestmark = pytest.mark.thorough

IMPATIENT = """
from tensorbus._serve import connection, server
from tensorbus._cli import main
connection.QUIET_SECONDS, server._CLOSING_SECONDS = {quiet}, 1
main()
"""
MODELS = {
    "large": "g (int64[1] n) => (float[m] y) { y = ConstantOfShape(n) }",
    "endless": """g (int64[1] n) => (int64[1] y) {
        y = Loop(n, , n) <body = b (int64 i, bool c, int64[1] v) => (bool d, int64[1] w) {
            d = Identity(c) w = Neg(v) }> }""",
}


@contextlib.contextmanager
def impatient_server(folder, quiet):
    for name, text in MODELS.items():
        onnx.save(text_model(text), folder / f"{name}.onnx")
    arguments = ["serve", *folder.glob("*.onnx"), "--port", "0", "--shutdown-seconds", "1"]
    command = [sys.executable, "-c", IMPATIENT.format(quiet=quiet), *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process, int(next_line(process, r"127\.0\.0\.1:(\d+)")[1]))
        finally:
            process.kill()


def next_line(process, pattern):
    return next(found for line in process.stderr if (found := re.search(pattern, line)))


def sent(server, text):
    client = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    client.sendall(text.encode())
    return client


def inference(model, n):
    inputs = [{"name": "n", "datatype": "INT64", "shape": [1], "data": [n]}]
    body = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})
    return f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n{body}"


def test_quiet_clients_are_dropped_and_failures_are_logged(tmp_path):
    with impatient_server(tmp_path, quiet=0.5) as server:
        for text in ("", "POST /v2/models/large/infer HTTP/1.1\r\nHos"):
            with sent(server, text) as client, contextlib.suppress(ConnectionResetError):
                assert next_line(server.process, "did not send a whole request")
                assert client.recv(1) == b""
        with sent(server, inference("large", 10_000_000)):
            assert next_line(server.process, "did not read its answer")
        assert server.request("/v2/models/one%0Atwo")[0] == 404
        assert next_line(server.process, r"GET '/v2/models/one\\ntwo' failed with 404: .*unknown model")


@pytest.mark.parametrize(("model", "n", "status"), [("large", 10_000_000, 0), ("endless", 1 << 60, 1)])
def test_sigterm_ends_the_server_whatever_is_under_way(tmp_path, model, n, status):
    with impatient_server(tmp_path, quiet=600) as server, sent(server, inference(model, n)) as client:
        while not server.request(f"/v2/models/{model}/stats")[1]["model_stats"][0]["execution_count"]:
            pass
        if not status:
            client.recv(1, socket.MSG_PEEK)  # the answer has begun, and nobody reads it
        server.process.terminate()
        assert server.process.wait(60) == status
        assert client.recv(12) == (b"HTTP/1.1 503" if status else b"HTTP/1.1 200")
        assert "Traceback" not in server.process.stderr.read()
