"""The top-level calls of `acl`: initialisation, data buffers and tensor descriptions."""

from __future__ import annotations

import json
import logging
import operator
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorbus_ascend_sim._status import AscendError, Status
from tensorbus_ascend_sim.acl._calls import bare, call, invalid
from tensorbus_ascend_sim.acl._constants import DTYPES, LOG_LEVELS, UNDEFINED
from tensorbus_ascend_sim.acl._datasets import DataBuffer, TensorDesc
from tensorbus_ascend_sim.acl._machine import machine
from tensorbus_ascend_sim.acl._sanitiser import log, notice


@call(routine=[Status.ACL_ERROR_REPEAT_INITIALIZE])
def init(config_path: str | os.PathLike[str] | None = None, /) -> int:
    state = machine()
    with state.lock:
        if state.is_initialised:
            raise AscendError("acl is initialised already", Status.ACL_ERROR_REPEAT_INITIALIZE)
        config = _read_config(Path(config_path)) if config_path else {}
        state.dumps = _dumps(config.pop("dump", None))
        state.is_initialised, state.was_finalised = True, False
    if ignored := [key for key, value in config.items() if value]:
        notice(f"the simulator ignores {', '.join(map(repr, ignored))} in {config_path}")
    return 0


def _read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes().strip() or "{}")
    except OSError as error:
        raise AscendError(f"cannot read {path}: {error.strerror}", Status.ACL_ERROR_INVALID_FILE) from None
    except ValueError as error:
        raise AscendError(f"{path} is not JSON: {error}", Status.ACL_ERROR_PARSE_FILE) from None
    if not isinstance(config, dict):
        raise AscendError(f"{path} must hold a JSON object", Status.ACL_ERROR_PARSE_FILE)
    return config


def _dumps(section: Any) -> list[tuple[str | None, dict[str, object]]]:
    """Convert the `dump` section of `acl.json` to Tensorbus's settings, by model name or None for any."""
    if not section:
        return []
    try:
        path = os.path.abspath(section["dump_path"])
        entries = section.get("dump_list") or [{}]
        return [
            (entry.get("model_name"), {"path": path, "layers": entry.get("layer", [])}) for entry in entries
        ]
    except (KeyError, TypeError, AttributeError):
        problem = "`dump` needs a `dump_path`, and may have a `dump_list` of objects"
        raise AscendError(problem, Status.ACL_ERROR_INVALID_DUMP_CONFIG) from None


@call(routine=[Status.ACL_ERROR_REPEAT_FINALIZE])
def finalize() -> int:
    state = machine()
    if state.was_finalised:
        raise AscendError("acl is finalised already", Status.ACL_ERROR_REPEAT_FINALIZE)
    state.finalise()
    return 0


def get_soc_name() -> str:
    return machine().chip().name


def get_recent_err_msg() -> str | None:
    """Why this thread's last failed call failed. Reading it clears it."""
    thread = machine().thread
    message, thread.message = thread.message, None
    return message


@bare(None)
def app_log(level: int, message: str, /) -> None:
    if not 0 <= level < len(LOG_LEVELS):
        raise invalid(f"the level must be from 0 to {len(LOG_LEVELS) - 1}, not {level}")
    log.getChild("app").log(logging.getLevelNamesMapping()[LOG_LEVELS[level]], "%s", message)


@bare(0)
def data_type_size(data_type: int, /) -> int:
    return DTYPES[data_type].itemsize if data_type in DTYPES else 0


@bare(0.0)
def float16_to_float(bits: int, /) -> float:
    return float(np.uint16(bits & 0xFFFF).view(np.float16))


def float_to_float16(value: float, /) -> int:
    with np.errstate(over="ignore"):
        return int(np.float16(value).view(np.uint16))


def _buffer(address: int, size: int) -> DataBuffer:
    if size < 0:
        raise invalid(f"the size is {size}")
    return DataBuffer(address, size, machine().addresses.find(address))


@bare(0)
def create_data_buffer(data: int, size: int, /) -> int:
    return machine().handles.add(_buffer(data, size))


@call()
def update_data_buffer(data_buffer: int, data: int, size: int, /) -> int:
    vars(machine().handles.get(data_buffer, DataBuffer)).update(vars(_buffer(data, size)))
    return 0


@call()
def destroy_data_buffer(data_buffer: int, /) -> int:
    machine().handles.destroy(data_buffer, DataBuffer)
    return 0


@bare(0)
def get_data_buffer_addr(data_buffer: int, /) -> int:
    return machine().handles.get(data_buffer, DataBuffer).address


@bare(0)
def get_data_buffer_size(data_buffer: int, /) -> int:
    return machine().handles.get(data_buffer, DataBuffer).size & 0xFFFF_FFFF


@bare(0)
def get_data_buffer_size_v2(data_buffer: int, /) -> int:
    return machine().handles.get(data_buffer, DataBuffer).size


def _desc(handle: int) -> TensorDesc:
    return machine().handles.get(handle, TensorDesc)


def _dim(handle: int, index: int) -> int:
    dims = _desc(handle).dims
    if not 0 <= index < len(dims):
        raise invalid(f"there is no dimension {index} in {list(dims)}")
    return dims[index]


@bare(0)
def create_tensor_desc(data_type: int, dims: Sequence[int], format: int, /) -> int:
    return machine().handles.add(TensorDesc(data_type, tuple(map(operator.index, dims)), format))


@bare(None)
def destroy_tensor_desc(desc: int, /) -> None:
    machine().handles.destroy(desc, TensorDesc)


@call()
def set_tensor_shape(desc: int, dims: Sequence[int], /) -> int:
    _desc(desc).dims = tuple(map(operator.index, dims))
    return 0


@call()
def set_tensor_format(desc: int, format: int, /) -> int:
    _desc(desc).format = format
    return 0


@bare(None)
def set_tensor_desc_name(desc: int, name: str, /) -> None:
    _desc(desc).name = name


@bare("")
def get_tensor_desc_name(desc: int, /) -> str:
    return _desc(desc).name


@bare(UNDEFINED)
def get_tensor_desc_type(desc: int, /) -> int:
    return _desc(desc).data_type


@bare(UNDEFINED)
def get_tensor_desc_format(desc: int, /) -> int:
    return _desc(desc).format


@bare(0)
def get_tensor_desc_size(desc: int, /) -> int:
    return _desc(desc).size


@bare(0)
def get_tensor_desc_element_count(desc: int, /) -> int:
    return _desc(desc).element_count


@bare(0)
def get_tensor_desc_num_dims(desc: int, /) -> int:
    return len(_desc(desc).dims)


@bare(-1)
def get_tensor_desc_dim(desc: int, index: int, /) -> int:
    return _dim(desc, index)


@call(0)
def get_tensor_desc_dim_v2(desc: int, index: int, /) -> tuple[int, int]:
    return _dim(desc, index), 0
