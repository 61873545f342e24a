"""The worker's side: make a service, and answer calls to its methods until the parent is done."""

from __future__ import annotations

import faulthandler
import importlib.machinery
import importlib.util
import os
import pkgutil
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from tensorbus._device.isolation.channel import Channel, Codec
from tensorbus._device.isolation.remote_errors import SentError
from tensorbus.errors import PluginError

ModulePlaces = Mapping[str, tuple[str | None, list[str] | None]]
"""For each of the parent's modules, its file and, for a package, its folders."""

_is_worker = threading.Event()


class Parent:
    """The worker's connection to its parent process. A service may use it while it answers a call.

    Attributes:
        codec: what the service's messages are written and read with.
    """

    def __init__(self, channel: Channel) -> None:
        self.codec = Codec()
        self._channel = channel
        self._turn = threading.RLock()  # a device may work on threads of its own
        self._is_listening = False
        self._untold: list[tuple[Any, ...]] = []

    def ask(self, name: str, *arguments: object) -> Any:
        """Call a method of the `listener` that the parent passed to `Worker.call`, and return its result."""
        with self._turn:
            if not self._is_listening:
                raise PluginError(f"an isolated device can use {name!r} only while the core is calling it")
            self._send("ask", name, arguments)
            kind, content = self.codec.decode(self._channel.receive())
        if kind == "error":
            raise content.rebuilt()
        return content

    def tell(self, name: str, *arguments: object) -> None:
        """Like `ask`, without a result. Between two calls, the message is held until the next."""
        with self._turn:
            self._untold.append(("tell", name, arguments))
            self._send_untold()

    def serve(self) -> None:
        """Answer the parent's calls until it hangs up. The first call names the service to create."""
        service = None
        while True:
            message = self._channel.receive()
            with self._turn:
                self._is_listening = True
                self._send_untold()
            try:
                name, arguments = self.codec.decode(message)
                if service is None:
                    service, result = self._make(name, *arguments), None
                else:
                    result = getattr(service, name)(*arguments)
                with self._turn:
                    reply = self.codec.encode(("result", result))
            except Exception as error:
                reply = self.codec.encode(("error", SentError.of(error)))
            with self._turn:
                self._is_listening = False
                self._channel.send(reply)
            message = arguments = result = reply = None  # type: ignore[assignment]  # they may be large

    def _make(self, service: str, places: ModulePlaces) -> object:
        importlib.invalidate_caches()  # a fork knows the folders as they once were
        sys.meta_path.append(_ParentsModules(places))
        return pkgutil.resolve_name(service)(self)

    def _send_untold(self) -> None:
        while self._is_listening and self._untold:
            self._send(*self._untold.pop(0))

    def _send(self, *content: object) -> None:
        self._channel.send(self.codec.encode(content))


class _ParentsModules:
    """An import finder of last resort, which loads a module from the file that the parent loaded it from."""

    def __init__(self, places: ModulePlaces) -> None:
        self._places = places

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if name not in self._places:
            return None
        file, path = self._places[name]
        if file is not None:
            return importlib.util.spec_from_file_location(name, file, submodule_search_locations=path)
        spec = importlib.machinery.ModuleSpec(name, None)
        spec.submodule_search_locations = path or []
        return spec


def modules_being_imported() -> list[ModuleType]:
    """The modules whose top-level code is running now, on any thread, except the main program."""
    frames = [frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top)]
    running = [frame.f_globals for frame in frames if frame.f_code.co_name == "<module>"]
    modules = [sys.modules.get(fields.get("__name__", "")) for fields in running]
    return [module for module in modules if module is not None and module.__name__ != "__main__"]


def refuse_endless_workers() -> None:
    """Raise if a worker would start a worker while it imports a module, which would repeat without end."""
    if _is_worker.is_set() and (modules := modules_being_imported()):
        raise PluginError(
            f"the process of an isolated device imports {modules[0].__name__}, whose top-level code isolates "
            "a device in turn. Load that model in a function, or under `if __name__ == '__main__'`."
        )


def main(descriptor: int) -> None:
    """Serve on the socket of this descriptor. The standard input is a pipe that the parent holds open."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    faulthandler.enable()
    _is_worker.set()
    if sys.platform == "win32":
        connection = socket.fromshare(os.read(0, 4096))
    else:
        connection = socket.socket(fileno=descriptor)
    _end_with_parent()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # a crash must not lose prints
    connection.set_inheritable(False)
    try:
        Parent(Channel(connection)).serve()
    except EOFError:
        connection.close()


def _end_with_parent() -> None:
    """Have this process killed when its parent dies, even if a device is in an endless loop."""
    lifeline = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    if sys.platform == "linux":
        import fcntl

        # The kernel does it, so it works even while native code holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    else:

        def watch() -> None:
            os.read(lifeline, 1)
            os._exit(1)

        threading.Thread(target=watch, name="tensorbus-lifeline", daemon=True).start()
