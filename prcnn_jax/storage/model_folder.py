"""The model folder: `model.json`, and the safetensors file that it names."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.files import atomic, sha256_of, write_text
from prcnn_jax.storage.bundle import Bundle, read_bundle, to_bytes
from prcnn_jax.storage.run_folder import RunFolder

FORMAT_VERSION = 2
MANIFEST = "model.json"


def save_folder(folder: Path, bundle: Bundle) -> None:
    """One rename, of the manifest, replaces the earlier model: until then that stays whole."""
    content = to_bytes(Bundle({}, bundle.arrays))
    sha256 = hashlib.sha256(content).hexdigest()
    weights = _weights_path(folder, sha256)
    with atomic(weights) as temporary:
        temporary.write_bytes(content)
    hashes = {"weights_sha256": sha256, "pieces_sha256": _pieces_sha256(bundle.facts)}
    manifest = {"format_version": FORMAT_VERSION} | hashes | bundle.facts
    write_text(folder / MANIFEST, json.dumps(manifest, indent=1) + "\n")
    for earlier in set(folder.glob(f"weights-{'?' * 16}.safetensors")) - {weights}:
        earlier.unlink()


def find_folder(path: Path) -> Path:
    """The model folder, given itself or its run."""
    for folder in (path, path / "model"):
        if (folder / MANIFEST).is_file():
            return folder
    cause = (
        f"it holds neither {MANIFEST} nor model/{MANIFEST}" if path.exists() else "no such folder"
    )
    raise InputError(f"{path}: {cause}. Give the --out folder of a finished `prcnn train`.")


def load_folder[Unpacked](path: Path, unpack: Callable[[Bundle], Unpacked]) -> Unpacked:
    folder = find_folder(path)
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        version = manifest["format_version"]
        if version <= FORMAT_VERSION:
            if version > 1 and manifest["pieces_sha256"] != _pieces_sha256(manifest):
                raise ValueError(f'"pieces" in {MANIFEST} is not what was saved')
            return unpack(
                Bundle(manifest, _read_weights(folder, manifest["weights_sha256"]).arrays)
            )
    except InputError as error:
        raise InputError(f"{folder}: {error}") from None
    except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
        cause = f"{MANIFEST} lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{folder}: this model is damaged ({cause}). Copy the whole folder again, or retrain."
        ) from None
    raise InputError(
        f"{folder}: this model has format {version}, newer than the {FORMAT_VERSION} that this "
        "release reads. Upgrade prcnn_jax."
    )


def _pieces_sha256(facts: dict[str, Any]) -> str:
    """Of all in the manifest that inference reads, but for the classes' names."""
    return hashlib.sha256(json.dumps(facts.get("pieces"), sort_keys=True).encode()).hexdigest()


def _read_weights(folder: Path, sha256: str) -> Bundle:
    path = _weights_path(folder, sha256)
    if sha256_of(path) != sha256:
        raise ValueError(f"{path.name} is not the file that was saved")
    return read_bundle(path)


def _weights_path(folder: Path, sha256: str) -> Path:
    return folder / f"weights-{bytes.fromhex(sha256)[:8].hex()}.safetensors"


def find_run(path: Path) -> RunFolder | None:
    """The run that a model still lies in, if it does."""
    folder = find_folder(path)
    run = RunFolder(path if folder != path else folder.resolve().parent)
    return run if run.is_run and run.model.resolve() == folder.resolve() else None
