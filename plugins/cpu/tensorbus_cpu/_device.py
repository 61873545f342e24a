"""The `cpu` device, which gives each node to a tier: generated code, NumPy or ONNX's reference."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from tensorbus.plugin import (
    Device,
    Node,
    NumpyTask,
    Offer,
    Session,
    Subgraph,
    Task,
    TensorbusWarning,
    fork_safe_lock,
    has_reference,
    op_name,
)
from tensorbus_cpu._options import CpuOptions

if TYPE_CHECKING:
    from tensorbus_cpu._jit.engine import Engine
    from tensorbus_cpu._jit.threads import Pool

_ENGINE = "tensorbus_cpu.engine"


def _slow_tier(node: Node, session: Session) -> str:
    return "numpy" if op_name(node) in session.operators else "reference"


def _warn_of_float32(session: Session, reason: str) -> None:
    message = (
        f"{session.device_name} computes in float32, not in the bfloat16 that `precision` asks for: {reason}"
    )
    warnings.warn(message, TensorbusWarning, stacklevel=2)


class _NumpyOnly(NumpyTask):
    """A subgraph with no generated code, run node by node."""

    def __init__(self, subgraph: Subgraph, session: Session) -> None:
        super().__init__(subgraph, session)
        self._tiers = {node: _slow_tier(node, session) for node in subgraph.nodes}

    def kernel(self, node: Node) -> str | None:
        return self._tiers.get(node)


class CpuDevice(Device):
    """The host's processor. Its `jit` tier is imported late, so that listing devices stays cheap."""

    name = "cpu"
    description = "The host's processor, with native code generated for each model"
    Options = CpuOptions
    concurrency = None

    def __init__(self) -> None:
        self._pools: dict[int, Pool] = {}
        self._lock = fork_safe_lock()

    def open(self, session: Session) -> None:
        if session.options.isa != "auto":
            from tensorbus_cpu._jit.target import choose_target

            choose_target(session.options.isa, session.device_name)
        if session.options.precision == "bfloat16" and not session.options.jit:
            _warn_of_float32(session, "the option `jit` is off")

    def takes_fused(self, options: CpuOptions) -> bool:
        return options.jit

    def claim(self, offer: Offer) -> None:
        session = offer.session
        for node in offer.nodes:
            name = op_name(node)
            if name in session.operators:
                native = offer.is_known(node) and self._may_compile(node, session)
                offer.take(node, kernel="jit" if native else "numpy")
            elif not has_reference(node):
                offer.refuse(node, f"has no kernel for {name}")
            elif session.options.reference:
                offer.take(node, kernel="reference")
            else:
                offer.refuse(node, f"only onnx.reference has {name}, and the option `reference` is off")

    def compile(self, subgraph: Subgraph, session: Session) -> Task:
        if not subgraph.known or not any(self._may_compile(node, session) for node in subgraph.nodes):
            return _NumpyOnly(subgraph, session)
        from tensorbus_cpu._jit.task import JitTask

        with self._lock:
            if _ENGINE not in session.data:
                session.data[_ENGINE] = self._engine(session)
        return JitTask(subgraph, session, session.data[_ENGINE])

    def release(self, session: Session) -> None:
        session.data.pop(_ENGINE, None)

    def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1].close()

    def _may_compile(self, node: Node, session: Session) -> bool:
        if not session.options.jit:
            return False
        from tensorbus_cpu._jit.task import may_compile

        return may_compile(node, session)

    def _engine(self, session: Session) -> Engine:
        from tensorbus_cpu._jit.cache import ObjectCache, default_folder
        from tensorbus_cpu._jit.engine import Engine
        from tensorbus_cpu._jit.library import Library
        from tensorbus_cpu._jit.precision import bfloat16_obstacle
        from tensorbus_cpu._jit.target import choose_target
        from tensorbus_cpu._jit.threads import Pool, usable_cores

        options: CpuOptions = session.options
        cache = ObjectCache(options.cache_dir or default_folder()) if options.cache else None
        library = Library(choose_target(options.isa, session.device_name), cache)
        threads = options.threads or usable_cores()
        if threads > 1 and threads not in self._pools:
            self._pools[threads] = Pool(threads, library)
        bfloat16 = options.precision == "bfloat16"
        if bfloat16 and (obstacle := bfloat16_obstacle(library)):
            _warn_of_float32(session, obstacle)
            bfloat16 = False
        pool = self._pools.get(threads)
        return Engine(library, pool, session.operators, winograd=options.winograd, bfloat16=bfloat16)
