"""Compiles the simulator into the wheel. `CC` and `CFLAGS` choose the compiler and add to its flags."""

import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = "tensorbus_int8_sim/libchip.so"


class CompileChip(BuildHookInterface):  # type: ignore[type-arg]
    """The build hook that compiles `src/chip.c` into a shared library."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        compiler = shlex.split(os.environ.get("CC") or "cc")
        if not shutil.which(compiler[0]):
            raise RuntimeError(f"the simulator needs a C compiler, and {compiler[0]!r} is not on PATH")
        self._scratch = tempfile.TemporaryDirectory()
        # An editable install imports the package from the source tree.
        library = Path(self.root if version == "editable" else self._scratch.name, LIBRARY)
        library.parent.mkdir(exist_ok=True)
        flags = ["-std=c11", "-O3", "-Wall", "-shared", "-fPIC", *shlex.split(os.environ.get("CFLAGS", ""))]
        subprocess.run([*compiler, *flags, "src/chip.c", "-o", library, "-lm"], cwd=self.root, check=True)
        if version != "editable":
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["force_include"][str(library)] = LIBRARY
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
