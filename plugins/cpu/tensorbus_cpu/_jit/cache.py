"""The disk cache of compiled kernels. Any trouble with it only costs the time to compile again."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
from pathlib import Path

_MAGIC = b"tensorbus object 1\n"
_HEADER_SIZE = len(_MAGIC) + hashlib.sha256().digest_size
_MOST_FILES = 4096  # some 50 MB, and the kernels of a hundred models
_OUR_NAMES = re.compile(r"[0-9a-f]{40}(\w+\.part)?")  # the folder may be the user's own


def default_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("TENSORBUS_CACHE_DIR") or platformdirs.user_cache_dir("tensorbus")) / "kernels"


class ObjectCache:
    """A folder of object files by key, each with a checksum."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._pruned = False

    def read(self, key: str) -> bytes | None:
        try:
            with (self.folder / key).open("rb") as file:
                contents = file.read() if _is_private(os.fstat(file.fileno())) else b""
        except OSError:
            return None
        code = contents[_HEADER_SIZE:]
        if contents[:_HEADER_SIZE] != _header(key, code):
            return None
        with contextlib.suppress(OSError):
            os.utime(self.folder / key)
        return code

    def write(self, key: str, code: bytes) -> None:
        with contextlib.suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # On Windows, `tempfile` tries new names for hours in a folder that it may not write to.
            temporary = self.folder / f"{key}{os.urandom(8).hex()}.part"
            try:
                with open(temporary, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
                    file.write(_header(key, code) + code)
                os.replace(temporary, self.folder / key)
            finally:
                temporary.unlink(missing_ok=True)
            if not self._pruned:
                self._pruned = True
                self._prune()

    def _prune(self) -> None:
        """When the folder is full, delete the quarter that has gone unused for longest."""
        names = list(filter(_OUR_NAMES.fullmatch, os.listdir(self.folder)))
        if len(names) > _MOST_FILES:
            files = [self.folder / name for name in names]
            files.sort(key=lambda path: path.stat().st_mtime, reverse=True)
            for path in files[_MOST_FILES * 3 // 4 :]:
                path.unlink(missing_ok=True)


def _header(key: str, code: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user can write the file. Code that another could have written is never run."""
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
