"""Fetch a file once, check it, and keep it in the user's cache."""

import hashlib
import http.client
import os
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from .files import write_whole

TIMEOUT_SECONDS = 15
MAX_BYTES = 200 * 2**20


class DownloadError(Exception):
    """The file is not in the cache and could not be fetched."""


def cache_folder() -> Path:
    if chosen := os.environ.get("PROATTENTION_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "proattention"


@dataclass(frozen=True)
class Download:
    url: str
    digest: str  # "sha256:<hex>", or "git:<blob id>" where that is what its publisher lists

    @property
    def path(self) -> Path:
        return cache_folder() / self.url.rsplit("/", 1)[-1]

    def is_at(self, path: Path) -> bool:
        return path.is_file() and self._matches(path.read_bytes())

    def fetch(self) -> Path:
        """The checked file. A damaged copy in the cache is fetched again."""
        if self.is_at(self.path):
            return self.path
        if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
            raise DownloadError("HF_HUB_OFFLINE is set")
        try:
            with urllib.request.urlopen(self.url, timeout=TIMEOUT_SECONDS) as response:
                content = response.read(MAX_BYTES)
            if not self._matches(content):
                raise DownloadError(f"{self.url} does not match its checksum")
            self._keep(content)
        except (OSError, http.client.HTTPException) as error:
            cause = error if hasattr(error, "code") else getattr(error, "reason", error)
            raise DownloadError(f"{self.url}: {cause}") from error
        return self.path

    def _keep(self, content: bytes) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(self.path, lambda partial: partial.write_bytes(content))

    def _matches(self, content: bytes) -> bool:
        kind, expected = self.digest.split(":")
        if kind == "git":
            return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() == expected
        return hashlib.sha256(content).hexdigest() == expected
