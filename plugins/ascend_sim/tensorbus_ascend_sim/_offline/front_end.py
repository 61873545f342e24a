"""The front end through which `tensorbus.load` reads `.om` files."""

from __future__ import annotations

import dataclasses

from tensorbus.plugin import FrontEnd, ModelGraph, ModelSource
from tensorbus_ascend_sim._offline.vendor import vendor_graph
from tensorbus_ascend_sim._om import container
from tensorbus_ascend_sim._om.file import OmFile, read_om
from tensorbus_ascend_sim._om.model_def import COUNTS


class OmFrontEnd(FrontEnd):
    """Reads our `.om` files as their graph, and a vendor's as a single node of machine code."""

    name = "om"
    description = "an Ascend .om file"

    def recognises(self, source: ModelSource) -> bool:
        return source.data[: len(container.MAGIC)].tobytes() == container.MAGIC

    def unrecognised_code(self, source: ModelSource) -> int | None:
        return container.short_data_code(source.data.size)

    def parse(self, source: ModelSource) -> OmFile:
        return read_om(source)

    def convert(self, loaded: OmFile) -> ModelGraph:
        description = loaded.description
        return dataclasses.replace(
            vendor_graph(description) if loaded.is_vendor_built else loaded.graph(),
            name=loaded.source.name if loaded.source.path else description.name,
            path=loaded.source.path,
            target=description.target,
            version=description.version,
            recorded={name: getattr(description, name) for name in COUNTS},
        )
