"""Every error and warning that Tensorbus raises."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


class TensorbusError(Exception):
    """The base of all errors. `code` is the vendor's status code, where a device has one."""

    def __init__(self, message: str, *, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class InvalidParameterError(TensorbusError, ValueError):
    """A call was given an argument that it cannot use."""


class ConfigError(InvalidParameterError):
    """A config file or an option is wrong. `path` holds the keys that lead to the setting."""

    def __init__(self, message: str, *, path: Sequence[str | int] = ()) -> None:
        super().__init__(message)
        self.path = tuple(path)


class InputError(InvalidParameterError):
    """An input is missing, misnamed, or of the wrong type or shape."""


class ShapeError(InputError):
    """The shapes or types that reach a node do not fit its operator."""


class QueueFullError(TensorbusError):
    """A model already has as many requests waiting as its queue holds."""


class ModelError(TensorbusError):
    """A model cannot be found, read or understood."""


class PlacementError(TensorbusError):
    """None of the listed devices takes some of the model's nodes."""


class PluginError(TensorbusError):
    """A plugin cannot be loaded, or broke its contract."""


class ExecutionError(TensorbusError):
    """A node cannot be computed on the values that reached it, such as an index out of range."""


class DeviceError(TensorbusError):
    """A device failed. The core fills in `device`, and the user's `nodes` that it was working on."""

    device: str | None = None
    nodes: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.device is None:
            return super().__str__()
        at = f" at {name_list(self.nodes)}" if self.nodes else ""
        return f"device {self.device} failed{at}: {super().__str__()}"


class OutOfMemoryError(DeviceError):
    """A device has no room for an allocation."""


class DeviceLostError(DeviceError):
    """A device went away, and the contents of its memory with it."""


class DeviceTimeoutError(DeviceError, TimeoutError):
    """A request did not finish in time. `device` and `nodes` say where it was."""


class TensorbusWarning(UserWarning):
    """The base of all warnings."""


class FallbackWarning(TensorbusWarning):
    """Nodes moved off the device that first took them."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the choice nearest to `word`, or "" if none is near."""
    import difflib  # here, to keep `import tensorbus` quick

    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def name_list(names: Iterable[str], limit: int = 5) -> str:
    """Quote the first few names, and count the rest."""
    names = list(names)
    shown = ", ".join(map(repr, names[:limit]))
    return f"{shown} and {len(names) - limit} more" if len(names) > limit else shown
