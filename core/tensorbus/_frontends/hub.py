"""Downloads models from the Hugging Face hub by their `hf://` addresses."""

from __future__ import annotations

import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path, PurePath
from urllib.parse import unquote

from tensorbus.errors import ModelError

# pathlib turns "hf://" into "hf:/". The revision follows the repository or the file's extension.
_SCHEME = re.compile(r"hf:/+")
_ADDRESS = re.compile(
    r"(?P<repository>[^/@]+/[^/@]+)(?:@(?P<early>refs/pr/\d+|[^/]+))?"
    r"/(?P<file>.+?)(?:(?<=\.onnx)@(?P<onnx>.+)|(?<=\.xml)@(?P<xml>.+)|@(?P<late>[^/.]+))?"
)


@dataclass(frozen=True)
class HubFile:
    """A file in a repository on the hub."""

    repository: str
    file: str
    revision: str | None = None

    def __str__(self) -> str:
        return f"hf://{self.repository}{f'@{self.revision}' if self.revision else ''}/{self.file}"

    def beside(self, downloaded: Path, location: str) -> HubFile:
        """Another file, relative to this one and of the commit that `downloaded` came from."""
        commit = downloaded.parents[self.file.count("/")].name
        return HubFile(self.repository, posixpath.join(posixpath.dirname(self.file), location), commit)

    def download(self) -> Path:
        """The file's path in the hub's cache. It is downloaded only if it is not there yet."""
        from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

        constants.HF_HUB_DISABLE_TELEMETRY = True
        try:
            cached = try_to_load_from_cache(self.repository, self.file, revision=self.revision)
            if isinstance(cached, str):
                return Path(cached)
            return Path(hf_hub_download(self.repository, self.file, revision=self.revision))
        except Exception as error:  # the HTTP client's errors have no base in common with the hub's
            reasons: dict[type[Exception], str] = {
                errors.GatedRepoError: "the repository is gated; accept its terms and run `hf auth login`",
                errors.RepositoryNotFoundError: "there is no such repository, or it is private",
                errors.RevisionNotFoundError: f"the repository has no revision {self.revision!r}",
                errors.LocalEntryNotFoundError: "it is not cached, and the hub is out of reach or refused it",
                errors.EntryNotFoundError: f"the repository has no file {self.file!r}",
            }
            known = (reason for kind, reason in reasons.items() if isinstance(error, kind))
            reason = next(known, " ".join(str(error).split()))
            raise ModelError(f"cannot fetch {self}: {reason}") from error


def parse_address(given: str | os.PathLike[str] | bytes) -> HubFile | None:
    """The file that an `hf://` address names, or None for anything that is no such address."""
    given = given.as_posix() if isinstance(given, PurePath) else given  # Windows turns the slashes round
    text = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    if not isinstance(text, str) or not (scheme := _SCHEME.match(text)):
        return None
    parts = _ADDRESS.fullmatch(text, scheme.end())
    if parts is None or {"", ".", ".."} & set(parts["file"].split("/")):
        raise ModelError(f"expected hf://OWNER/REPOSITORY[@REVISION]/PATH/TO/FILE, but got {text!r}")
    revision = parts["early"] or parts["onnx"] or parts["xml"] or parts["late"]
    return HubFile(parts["repository"], parts["file"], revision and unquote(revision))
