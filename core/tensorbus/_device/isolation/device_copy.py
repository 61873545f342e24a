"""Pickles a device that was registered in this process, to send it to a worker."""

from __future__ import annotations

import contextlib
import ctypes
import io
import pickle
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle

from tensorbus._contract import Device
from tensorbus._device.isolation.service import modules_being_imported
from tensorbus._locks import fork_safe_lock
from tensorbus._registry import device_label
from tensorbus.errors import InvalidParameterError

_LOCKS = (type(threading.Lock()), type(threading.RLock()), type(fork_safe_lock()))
_by_value_lock = fork_safe_lock()


class DeviceCopy(NamedTuple):
    """A device as a pickle, with the registered plugins that may load its tasks."""

    data: bytes

    @classmethod
    def of(cls, device: Device | None, loaders: Sequence[object]) -> DeviceCopy:
        """Pickle a device's state. If that fails, as with a pointer, pickle its constructor's arguments."""
        try:
            return cls(_dumps(_StatePickler, (device, loaders)))
        except Exception as error:
            try:
                return cls(_dumps(_RecipePickler, (device, loaders), device))
            except Exception:
                what = "a registered plugin" if device is None else f"device {device_label(device)}"
                raise _unsendable(what, error) from error

    def load(self) -> tuple[Device | None, Sequence[object]]:
        device, loaders = pickle.loads(self.data)
        return device, loaders


def pickled(content: object, what: str) -> bytes:
    """Pickle something for another process, with the code of what that process could not import."""
    try:
        return _dumps(_StatePickler, content)
    except Exception as error:
        raise _unsendable(what, error) from error


class _StatePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles an object's state, with new locks in place of its own."""

    def __init__(self, stream: io.BytesIO, device: Device | None) -> None:
        super().__init__(stream)
        self.device = device

    def reducer_override(self, item: object) -> Any:
        if type(item) in _LOCKS:
            return _new_lock, (type(item) is _LOCKS[0],)
        return super().reducer_override(item)


class _RecipePickler(_StatePickler):
    """Pickles a device as its constructor's arguments, and a C library as its name.

    Only this pickler reloads libraries, since a device's copied state might hold their handles as numbers.
    """

    def reducer_override(self, item: Any) -> Any:
        if item is self.device and item is not None:
            arguments, keywords = item._constructed_with
            return _made_again, (type(item), arguments, keywords, item.name, item.index)
        if isinstance(item, ctypes.CDLL):
            functions = {
                name: found for name, found in vars(item).items() if isinstance(found, item._FuncPtr)
            }
            prototypes = {name: (found.argtypes, found.restype) for name, found in functions.items()}
            return _loaded_again, (type(item), item._name, prototypes)
        if isinstance(item, type) and issubclass(item, ctypes._Pointer) and hasattr(item, "_type_"):
            return ctypes.POINTER, (item._type_,)
        return super().reducer_override(item)


def _dumps(pickler: type[_StatePickler], content: object, device: Device | None = None) -> bytes:
    """Pickle content. Modules that are being imported go by value, or the worker would run them again."""
    stream = io.BytesIO()
    with _by_value_lock, contextlib.ExitStack() as stack:
        for module in modules_being_imported():
            if module.__name__ in cloudpickle.list_registry_pickle_by_value():
                continue
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        pickler(stream, device).dump(content)
    return stream.getvalue()


def _new_lock(is_plain: bool) -> object:
    return threading.Lock() if is_plain else fork_safe_lock()


def _made_again(kind: type[Device], arguments: Any, keywords: Any, name: str, index: int) -> Device:
    device = kind(*arguments, **keywords)
    if (device.name, device.index) != (name, index):
        device.name, device.index = name, index
    return device


def _loaded_again(kind: type[ctypes.CDLL], name: str | None, prototypes: dict[str, Any]) -> ctypes.CDLL:
    library = kind(name)
    for function, (arguments, result) in prototypes.items():
        getattr(library, function).argtypes, getattr(library, function).restype = arguments, result
    return library


def _unsendable(what: str, error: Exception) -> InvalidParameterError:
    return InvalidParameterError(
        f"{what} cannot be sent to another process ({error}). Define it at the top of a module, "
        "and open drivers and files in Device.open."
    )
