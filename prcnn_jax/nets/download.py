"""Fetching a file once into the user's cache, whole and checked."""

import http.client
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.files import atomic, sha256_of, user_cache
from prcnn_jax.core.progress import Progress

_MEGABYTE = 10**6
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class RemoteFile:
    url: str
    size: int
    sha256: str


def fetch(remote: RemoteFile, progress: Progress) -> Path:
    """The cached copy, which is downloaded first if it is missing or damaged."""
    path = user_cache() / "weights" / remote.url.rpartition("/")[2]
    if path.is_file() and sha256_of(path) == remote.sha256:
        return path
    try:
        with atomic(path) as temporary:
            _download(remote, temporary, f"downloading {path.name}", progress)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise InputError(
            f"Could not download {remote.url} to {path.parent} ({error}). Try again, "
            "or fetch the file some other way and pass it with --weights FILE."
        ) from None
    return path


def _download(remote: RemoteFile, path: Path, title: str, progress: Progress) -> None:
    with (
        urllib.request.urlopen(remote.url, timeout=_TIMEOUT_SECONDS) as response,
        path.open("wb") as file,
        progress.stage(title, -(-remote.size // _MEGABYTE), "MB") as meter,
    ):
        while file.tell() <= remote.size and (block := response.read(_MEGABYTE)):
            file.write(block)
            meter.advance()
        if file.tell() != remote.size:
            raise ValueError(f"{file.tell():,} bytes came, in place of {remote.size:,}")
        file.flush()
        if sha256_of(path) != remote.sha256:
            raise ValueError("what came has the wrong checksum")
