"""Messages between two processes. Large arrays travel beside the pickle, as their bare bytes."""

from __future__ import annotations

import io
import pickle
import socket
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from tensorbus._graph import Array

_LARGE = 16 << 10
_SIZES = struct.Struct("<QQ")
_CHECK_SECONDS = 0.05


class Message(NamedTuple):
    """A pickle, and the arrays that it refers to by their position."""

    pickle: bytes
    arrays: list[Array]


class Codec:
    """Turns objects into messages and back. A subclass sends some kinds of object as references."""

    def reference_to(self, item: object) -> object | None:
        """What to send in the object's place, or None to pickle it."""
        return None

    def resolve(self, reference: Any) -> object:
        raise pickle.UnpicklingError(f"nothing here is known as {reference!r:.80}")

    def encode(self, content: object) -> Message:
        stream = io.BytesIO()
        pickler = _Pickler(stream, self)
        pickler.dump(content)
        return Message(stream.getvalue(), pickler.arrays)

    def decode(self, message: Message) -> Any:
        return _Unpickler(message, self).load()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO, codec: Codec) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.arrays: list[Array] = []
        self._positions: dict[int, int] = {}
        self._reference_to = codec.reference_to

    def persistent_id(self, item: object) -> object | None:
        if type(item) is not np.ndarray:
            return self._reference_to(item)
        if item.nbytes < _LARGE or item.dtype.hasobject:
            return None
        if id(item) not in self._positions:
            self._positions[id(item)] = len(self.arrays)
            self.arrays.append(item)
        return self._positions[id(item)]


class _Unpickler(pickle.Unpickler):
    def __init__(self, message: Message, codec: Codec) -> None:
        super().__init__(io.BytesIO(message.pickle))
        self._arrays = message.arrays
        self._resolve = codec.resolve

    def persistent_load(self, reference: Any) -> object:
        return self._arrays[reference] if type(reference) is int else self._resolve(reference)


class Channel:
    """One end of a connected socket. Both methods raise `EOFError` once the other end is gone.

    Attributes:
        check: called now and then while the channel waits, and may raise to end the wait.
    """

    def __init__(self, connection: socket.socket, check: Callable[[], None] | None = None) -> None:
        self.check = check or (lambda: None)
        self._socket = connection
        connection.settimeout(None if check is None else _CHECK_SECONDS)

    def send(self, message: Message) -> None:
        types = (
            pickle.dumps([(array.dtype, array.shape) for array in message.arrays]) if message.arrays else b""
        )
        self._move(self._socket.send, _SIZES.pack(len(message.pickle), len(types)) + message.pickle + types)
        for array in message.arrays:
            self._move(self._socket.send, _bytes_of(np.ascontiguousarray(array)))

    def receive(self) -> Message:
        sizes = bytearray(_SIZES.size)
        self._move(self._socket.recv_into, sizes)
        pickle_size, types_size = _SIZES.unpack(sizes)
        head = bytearray(pickle_size + types_size)
        self._move(self._socket.recv_into, head)
        arrays = (
            [np.empty(shape, dtype) for dtype, shape in pickle.loads(head[pickle_size:])]
            if types_size
            else []
        )
        for array in arrays:
            self._move(self._socket.recv_into, _bytes_of(array))
        return Message(bytes(head[:pickle_size]), arrays)

    def close(self) -> None:
        self._socket.close()

    def _move(self, transfer: Callable[[memoryview], int], data: Any) -> None:
        rest = memoryview(data)
        while rest:
            try:
                count = transfer(rest)
            except OSError as error:
                if not isinstance(error, TimeoutError):
                    raise EOFError from error
                count = -1
            if not count:
                raise EOFError
            if count < 0:
                self.check()
            else:
                rest = rest[count:]


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
