"""pyACL on the simulator. `tensorbus acl` and pytest's `--tensorbus-acl` make this the module `acl`."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tensorbus_ascend_sim.acl import mdl, media, rt, sim, util
from tensorbus_ascend_sim.acl._calls import not_simulated
from tensorbus_ascend_sim.acl._constants import CONSTANTS
from tensorbus_ascend_sim.acl._top import (
    app_log,
    create_data_buffer,
    create_tensor_desc,
    data_type_size,
    destroy_data_buffer,
    destroy_tensor_desc,
    finalize,
    float16_to_float,
    float_to_float16,
    get_data_buffer_addr,
    get_data_buffer_size,
    get_data_buffer_size_v2,
    get_recent_err_msg,
    get_soc_name,
    get_tensor_desc_dim,
    get_tensor_desc_dim_v2,
    get_tensor_desc_element_count,
    get_tensor_desc_format,
    get_tensor_desc_name,
    get_tensor_desc_num_dims,
    get_tensor_desc_size,
    get_tensor_desc_type,
    init,
    set_tensor_desc_name,
    set_tensor_format,
    set_tensor_shape,
    update_data_buffer,
)

__all__ = [
    "app_log",
    "blas",
    "create_data_buffer",
    "create_tensor_desc",
    "data_type_size",
    "destroy_data_buffer",
    "destroy_tensor_desc",
    "finalize",
    "float16_to_float",
    "float_to_float16",
    "fv",
    "get_data_buffer_addr",
    "get_data_buffer_size",
    "get_data_buffer_size_v2",
    "get_recent_err_msg",
    "get_soc_name",
    "get_tensor_desc_dim",
    "get_tensor_desc_dim_v2",
    "get_tensor_desc_element_count",
    "get_tensor_desc_format",
    "get_tensor_desc_name",
    "get_tensor_desc_num_dims",
    "get_tensor_desc_size",
    "get_tensor_desc_type",
    "himpi",
    "init",
    "mdl",
    "media",
    "op",
    "prof",
    "rt",
    "set_tensor_desc_name",
    "set_tensor_format",
    "set_tensor_shape",
    "sim",
    "update_data_buffer",
    "util",
]


def _lacking(name: str, part: str) -> ModuleType:
    """Create a placeholder module, which can be imported but raises `NotSimulatedError` when it is used."""
    module = ModuleType(f"acl.{name}", f"Not simulated: {part}.")
    vars(module)["__getattr__"] = functools.partial(not_simulated, module.__name__, part=part)
    return module


blas = _lacking("blas", "BLAS calls")
fv = _lacking("fv", "feature-vector search")
himpi = _lacking("himpi", "second interface to DVPP, but it has acl.media")
op = _lacking("op", "single operators")
prof = _lacking("prof", "ACL profiler")

if not TYPE_CHECKING:
    globals().update(CONSTANTS)
    __all__ += CONSTANTS

    def __dir__() -> list[str]:
        return sorted(__all__)

    def __getattr__(name: str) -> Any:
        not_simulated("acl", name, __all__)
