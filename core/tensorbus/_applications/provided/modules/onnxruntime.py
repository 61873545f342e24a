"""With this folder first on the path, `onnxruntime` is the stand-in."""

import importlib.util
import json
import os
import sys


def _borrow_tensorbus() -> None:
    """An environment without Tensorbus uses that of the launcher, behind its own packages."""
    launcher = json.loads(os.environ.get("TENSORBUS_EXEC") or "{}")
    if launcher.get("python") != sys.implementation.cache_tag:
        raise ImportError(
            f"the stand-in for onnxruntime needs Tensorbus, which is not installed for {sys.executable}"
        )
    sys.path.extend(entry for entry in launcher["path"] if entry not in sys.path)


if importlib.util.find_spec("tensorbus") is None:
    _borrow_tensorbus()
importlib.import_module("tensorbus._applications.handover").ONNXRUNTIME.stand_in("onnxruntime")
