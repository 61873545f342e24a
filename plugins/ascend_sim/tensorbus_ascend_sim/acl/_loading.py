"""Loading a model on a card, and finding it again."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from tensorbus.plugin import OutOfMemoryError, TensorbusError
from tensorbus_ascend_sim._hardware.chips import chips
from tensorbus_ascend_sim._offline.model import load_offline
from tensorbus_ascend_sim._om.file import read_om
from tensorbus_ascend_sim._status import AscendError, OmError, Status
from tensorbus_ascend_sim.acl._machine import Machine
from tensorbus_ascend_sim.acl._models import LoadedModel
from tensorbus_ascend_sim.acl._sanitiser import notice


def find_model(state: Machine, model_id: int) -> LoadedModel:
    if (model := state.models.get(model_id)) is None:
        raise AscendError(f"no model with id {model_id} is loaded", Status.ACL_ERROR_GE_EXEC_MODEL_ID_INVALID)
    return model


def load_model(state: Machine, om: str | bytes) -> int:
    """Load an `.om` path or its bytes on the calling thread's card, and return the model's id.

    An empty card takes the model's chip, unless the settings name one.
    """
    card = state.context().card
    with state.lock:
        if sum(model.card is card for model in state.models.copy().values()) >= card.chip.max_models:
            raise AscendError(
                f"a card holds {card.chip.max_models} models", Status.ACL_ERROR_STORAGE_OVER_LIMIT
            )
        keeps_chip = state.settings.soc is not None or card.memory.used > 0
        twins = state.twins
        with as_load_failure(), contextlib.ExitStack() as undo:
            if not keeps_chip and isinstance(om, str) and twins.find(om) and os.path.exists(om):
                card.chip = chips(state.settings.chips).get(read_om(om).description.soc, card.chip)
                keeps_chip = True
            options = state.settings.device_options(card.chip if keeps_chip else None)
            offline = load_offline(state.runtime, om, card.label, twins=twins, options=options)
            undo.callback(offline.close)
            release, described = None, offline.description
            if offline.model is None:
                if not keeps_chip:
                    card.chip = chips(state.settings.chips).get(described.soc, card.chip)
                release = card.reserve(described.memory_size + described.weight_size)
                undo.callback(release)
            else:
                card.chip = card.device.hybrid_model(offline.model).options.chip()
                for name, dump in state.dumps:
                    if name in (None, described.name):
                        offline.model.set_dump(dump)
            if keeps_chip and described.soc.lower() not in ("", card.chip.name.lower()):
                notice(
                    f"model {described.name!r} was built for {described.soc!r}, but runs here on "
                    f"{card.chip.name}. A card may refuse it. The setting `soc` picks the chip."
                )
            model_id, model = next(state.model_ids), LoadedModel(offline, card, release)
            undo.pop_all()
        state.models[model_id] = model
    return model_id


@contextlib.contextmanager
def as_load_failure() -> Iterator[None]:
    """Turn any error of reading or compiling into an `AscendError` with ACL's code for it."""
    try:
        yield
    except OmError as error:
        raise AscendError(error.args[0], error.acl_code) from error
    except AscendError:
        raise
    except (OutOfMemoryError, MemoryError) as error:
        raise AscendError(str(error), Status.ACL_ERROR_GE_MEMORY_ALLOCATION) from error
    except TensorbusError as error:
        raise AscendError(str(error), Status.ACL_ERROR_GE_LOAD_MODEL) from error
