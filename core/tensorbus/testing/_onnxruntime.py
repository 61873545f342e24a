"""The stand-in for `onnxruntime` under pytest."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from tensorbus._applications.handover import ONNXRUNTIME, Handover
from tensorbus._launcher import is_real


def stand_in_provided(config: str | None = None) -> contextlib.AbstractContextManager[None]:
    """A context in which `import onnxruntime` gives the stand-in, with any settings of `tensorbus exec`."""
    handover = Handover.inherited()
    if config:
        from tensorbus._applications.settings import ApplicationSettings

        handover = dataclasses.replace(handover, config=os.path.abspath(config))
        ApplicationSettings(handover)  # a mistake in it ends the run at once
    return ONNXRUNTIME.provided(handover.variables())


@contextlib.contextmanager
def devices_chosen_by_test() -> Iterator[Callable[..., None]]:
    """Yield the function with which a test chooses the devices of its `onnxruntime` sessions.

    The test fails if its application kept the real module, since it would then prove nothing.
    """
    from tensorbus._applications.hosted_model import on_session
    from tensorbus._applications.settings import ApplicationSettings

    before, may_bypass = Handover.inherited(), is_real("onnxruntime")

    def choose(*devices: str, **settings: Any) -> None:
        flags = {**before.flags, **({"devices": list(devices)} if devices else {}), **settings}
        os.environ.update(dataclasses.replace(before, flags=flags, base=os.getcwd()).variables())
        ApplicationSettings(Handover.inherited())  # a mistake is raised here, not in the application

    def reached() -> None:
        nonlocal may_bypass
        may_bypass = False

    on_session.append(reached)
    try:
        with stand_in_provided():
            yield choose
    finally:
        on_session.remove(reached)
    if may_bypass:
        pytest.fail(
            "no session reached the stand-in, and the real onnxruntime was imported before the test. "
            "Run pytest with --tensorbus-onnxruntime.",
            pytrace=False,
        )
