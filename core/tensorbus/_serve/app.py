"""The Open Inference Protocol's routes."""

from __future__ import annotations

import asyncio
import functools
import json
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tensorbus import __version__
from tensorbus._serve import protocol, tensors, triton
from tensorbus._serve.gate import Gate
from tensorbus._serve.refusal import HttpError, status_of
from tensorbus._serve.repository import Repository, ServedModel
from tensorbus.errors import TensorbusError

T = TypeVar("T")
Handler = Callable[[Request], Awaitable[Response]]

_EXTENSIONS = ("binary_tensor_data", "model_configuration", "model_repository", "sequence", "statistics")
_SMALL_BYTES = 1 << 18  # more is converted off the event loop
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 408: {"Connection": "close"}}

_log = logging.getLogger("tensorbus")


def make_app(repository: Repository, gate: Gate) -> Starlette:
    api = _Api(repository, gate)
    routes = [
        Route("/v2/health/live", api.live),
        Route("/v2/health/ready", api.ready),
        Route("/v2/models/stats", api.guarded(api.all_statistics)),
        *(
            Route(f"/v2/models/{{name}}{version}{action}", api.guarded(handler), methods=[method])
            for action, method, handler in (
                ("/infer", "POST", api.infer),
                ("", "GET", api.model),
                ("/ready", "GET", api.model_ready),
                ("/config", "GET", api.configuration),
                ("/stats", "GET", api.statistics),
            )
            for version in ("", "/versions/{version}")
        ),
        Route("/v2", api.guarded(api.server)),
        Route("/v2/repository/index", api.guarded(api.index), methods=["POST"]),
        Route("/v2/repository/models/{name}/load", api.guarded(api.load), methods=["POST"]),
        Route("/v2/repository/models/{name}/unload", api.guarded(api.unload), methods=["POST"]),
        Route("/metrics", api.guarded(api.metrics)),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _no_route})


def _json(content: Any, status: int = 200) -> Response:
    return Response(json.dumps(content), status, _HEADERS.get(status), "application/json")


def _failure(request: Request, status: int, message: str) -> Response:
    """An error's answer, and its line in the log, where `ascii` keeps a client's text on that line."""
    _log.warning("%s %.200a failed with %d: %.400a", request.method, request.scope["path"], status, message)
    return _json({"error": message}, status)


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return _failure(request, error.status_code, f"{error.detail}: {request.method} {request.url.path:.200}")


async def _off_loop_if(large: bool, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if large else work()


class _Api:
    """The handlers of the routes."""

    def __init__(self, repository: Repository, gate: Gate) -> None:
        self._repository = repository
        self._gate = gate

    def guarded(self, handler: Handler) -> Handler:
        """Wrap a handler, so that a request must pass the gate, and an error becomes a JSON answer."""

        async def answer(request: Request) -> Response:
            try:
                self._gate.admit(request)
                return await handler(request)
            except (TensorbusError, MemoryError) as error:
                return _failure(request, status_of(error), str(error) or "out of memory")
            except asyncio.CancelledError:  # uvicorn would log a traceback for it
                return _failure(request, 503, "the server was stopped before this request could finish")
            except Exception:
                _log.exception("%s %.200a failed with 500", request.method, request.scope["path"])
                return _json({"error": "an internal error; the server's log has it"}, 500)

        return answer

    async def live(self, request: Request) -> Response:
        return _json({"live": True})

    async def ready(self, request: Request) -> Response:
        """Always true, since the port opens only once all models have loaded. Unloading is deliberate."""
        return _json({"ready": True})

    async def server(self, request: Request) -> Response:
        return _json({"name": "tensorbus", "version": __version__, "extensions": _EXTENSIONS})

    async def metrics(self, request: Request) -> Response:
        return Response(self._repository.metrics.text(), media_type=self._repository.metrics.content_type)

    async def model(self, request: Request) -> Response:
        model = self._entry(request).require().model
        sides = {"inputs": model.inputs, "outputs": model.outputs}
        described = {side: [tensors.metadata(spec) for spec in specs] for side, specs in sides.items()}
        return _json(
            {"name": model.name, "versions": [protocol.VERSION], "platform": "tensorbus", **described}
        )

    async def model_ready(self, request: Request) -> Response:
        entry = self._entry(request)
        return _json({"name": entry.name, "ready": entry.loaded is not None}, 200 if entry.loaded else 400)

    async def configuration(self, request: Request) -> Response:
        entry = self._entry(request)
        loaded = entry.require()
        return _json(triton.configuration(entry.name, loaded.model, loaded.settings))

    async def statistics(self, request: Request) -> Response:
        entries = [self._entry(request)] if request.path_params else self._repository.entries.values()
        return _json({"model_stats": [entry.statistics.report(entry.name) for entry in entries]})

    async def all_statistics(self, request: Request) -> Response:
        if "stats" not in self._repository.entries:
            return await self.statistics(request)
        request.path_params["name"] = "stats"  # a model of that name keeps its address
        return await self.model(request)

    async def infer(self, request: Request) -> Response:
        entry, metrics, start = self._entry(request), self._repository.metrics, time.perf_counter()
        try:
            with entry.statistics.request() as clock, entry.admitted():
                response = await self._infer(entry, request, clock)
        except Exception as error:
            metrics.requests.labels(entry.name, status_of(error)).inc()
            raise
        metrics.requests.labels(entry.name, 200).inc()
        metrics.seconds.labels(entry.name).observe(time.perf_counter() - start)
        return response

    async def index(self, request: Request) -> Response:
        only_ready = protocol.field(await self._options(request), "ready", bool, False)
        entries = [entry for entry in self._repository.entries.values() if entry.loaded or not only_ready]
        ready, unloaded = {"state": "READY", "reason": ""}, {"state": "UNAVAILABLE", "reason": "unloaded"}
        return _json(
            [
                {"name": e.name, "version": protocol.VERSION, **(ready if e.loaded else unloaded)}
                for e in entries
            ]
        )

    async def load(self, request: Request) -> Response:
        entry = self._entry(request)
        if protocol.field(await self._options(request), "parameters", dict, {}):
            raise HttpError(400, "a model is loaded only as the server was configured, never from a request")
        await self._repository.load(entry)
        return Response()

    async def unload(self, request: Request) -> Response:
        await self._repository.unload(self._entry(request))
        return Response()

    async def _infer(self, entry: ServedModel, request: Request, clock: triton.RequestClock) -> Response:
        body = await self._gate.body(request)
        with entry.require().using() as loaded:
            header_length, model = request.headers.get(protocol.HEADER_LENGTH), loaded.model
            specs = [*model.inputs, *model.defaulted_inputs]
            read = functools.partial(protocol.read_request, body, header_length, specs, model.outputs)
            inference = await _off_loop_if(len(body) > _SMALL_BYTES, read)
            clock.finish("compute_input")
            outputs = await loaded.infer(inference)
            clock.finish("compute_infer")
        size = sum(getattr(array, "nbytes", 0) for array in outputs.values())
        write = functools.partial(protocol.write_response, entry.name, inference, outputs)
        content, length = await _off_loop_if(size > _SMALL_BYTES, write)
        clock.finish("compute_output")
        shape = next((array.shape for array in inference.inputs.values()), ())
        entry.statistics.samples += shape[0] if shape and loaded.settings.max_batch > 1 else 1
        if length is None:
            return Response(content, media_type="application/json")
        return Response(
            content, headers={protocol.HEADER_LENGTH: str(length)}, media_type="application/octet-stream"
        )

    async def _options(self, request: Request) -> dict[str, Any]:
        return protocol.json_object((await self._gate.body(request)).strip() or b"{}")

    def _entry(self, request: Request) -> ServedModel:
        entry = self._repository[request.path_params["name"]]
        if request.path_params.get("version", protocol.VERSION) != protocol.VERSION:
            raise HttpError(404, f"model {entry.name!r} has only version {protocol.VERSION}")
        return entry
