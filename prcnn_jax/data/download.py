"""CUB-200-2011, downloaded, checked and extracted by TensorFlow Datasets."""

import functools
import shutil
from pathlib import Path
from unittest import mock

import requests
from filelock import FileLock

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.files import remove, user_cache
from prcnn_jax.core.progress import console
from prcnn_jax.data.loader import import_tensorflow

CUB_URL = "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz?download=1"
CUB_SHA256 = "0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081"
CUB_BYTES = 1_150_585_339

_NAME = "CUB_200_2011"
_SILENCE_SECONDS = 30
_DISK_PER_BYTE = 2.2


def download_cub(
    folder: Path | None = None, url: str = CUB_URL, sha256: str = CUB_SHA256, size: int = CUB_BYTES
) -> Path:
    """Return `folder`/CUB_200_2011, downloading it unless it is there. It is whole or absent."""
    folder = (folder or user_cache() / "data").absolute()
    target, scratch = folder / _NAME, folder / f".{_NAME}.download"
    if target.is_dir():
        return target
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f".{_NAME}.lock"):
            if not target.is_dir():
                remove(scratch)
                try:
                    _check_ready(folder, url, size)
                    console.print(f"Downloading CUB-200-2011 ({size / 1e6:,.0f} MB) to {target}")
                    (_fetch(scratch, url, sha256, size) / _NAME).rename(target)
                finally:
                    shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise InputError(
            f"Could not download CUB-200-2011 to {folder}: {_cause(error)}. Run the command "
            f"again, or download {url} yourself, extract it, and pass its folder with --data."
        ) from None
    return target


def _check_ready(folder: Path, url: str, size: int) -> None:
    """TFDS would retry a dead address for minutes."""
    if shutil.disk_usage(folder).free < _DISK_PER_BYTE * size:
        raise OSError(
            f"it needs {_DISK_PER_BYTE * size / 1e9:.1f} GB free (PRCNN_CACHE names another folder)"
        )
    with requests.get(url, stream=True, timeout=_SILENCE_SECONDS) as response:
        if not response.ok:
            raise OSError(f"the server answered {response.status_code} {response.reason}")


def _fetch(scratch: Path, url: str, sha256: str, size: int) -> Path:
    import_tensorflow()
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.download import checksums, download_manager, downloader, extractor

    manager = tfds.download.DownloadManager(
        download_dir=scratch,
        url_infos={url: checksums.UrlInfo(tfds.core.utils.Size(size), sha256, f"{_NAME}.tgz")},
        force_checksums_validation=True,
    )
    archive = tfds.download.Resource(url=url, extract_method=tfds.download.ExtractMethod.TAR_GZ)
    if not console.is_terminal:
        tfds.disable_progress_bar()
    # TFDS has no setting for a timeout, and `requests` ignores the sockets' default one.
    open_url = functools.partial(downloader._open_url, timeout=_SILENCE_SECONDS)
    try:
        with mock.patch.object(downloader, "_open_url", open_url):
            return Path(manager.download_and_extract(archive))
    except download_manager.NonMatchingChecksumError:
        raise OSError("what arrived has the wrong checksum, so it was thrown away") from None
    except (tfds.download.DownloadError, extractor.ExtractError) as error:
        raise OSError(str(error.__cause__ or error).rstrip(".")) from None


def _cause(error: OSError) -> str:
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection broke part of the way through"
    if isinstance(error, requests.RequestException) and "Read timed out" in str(error):
        return f"the server sent nothing for {_SILENCE_SECONDS:g} seconds"
    if isinstance(error, requests.exceptions.SSLError):
        return "the server's certificate was not accepted"
    if isinstance(error, requests.RequestException):
        return "the server cannot be reached (behind a proxy, set HTTPS_PROXY)"
    return error.strerror or str(error)
