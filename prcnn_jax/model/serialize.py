"""A model as JSON and named arrays, and back. docs/model-format.md describes the format.

A piece is stored as its kind and its fields, so renaming a field of these types is a migration.
"""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from prcnn_jax.classify import Classifier
from prcnn_jax.core.errors import InputError
from prcnn_jax.detect.priors import MixturePrior, NeighbourIndex
from prcnn_jax.detect.windows import Detectors
from prcnn_jax.model.embedder import Crop, Embedder
from prcnn_jax.model.finder import Finder, Geometry
from prcnn_jax.model.migrate import from_format_1
from prcnn_jax.model.model import Model
from prcnn_jax.model.scorers import SCORERS
from prcnn_jax.model.types import TrainingRecord
from prcnn_jax.model.windows import WindowFeatures
from prcnn_jax.nets.network import Network
from prcnn_jax.proposals.learned import ProposalHead
from prcnn_jax.storage.bundle import Bundle, join
from prcnn_jax.storage.model_folder import load_folder, save_folder

KINDS: dict[str, Any] = {scorer.kind: scorer for scorer in SCORERS} | {
    "finder": Finder,
    "window_features": WindowFeatures,
    "svms": Detectors,
    "head": ProposalHead,
    "geometry": Geometry,
    "mixture": MixturePrior,
    "neighbours": NeighbourIndex,
    "embedder": Embedder,
    "crop": Crop,
    "linear": Classifier,
}


def save_model(model: Model, folder: Path) -> None:
    pieces = _fields(model)
    classes = pieces.pop("classes")
    facts, arrays = pack(pieces, model.record, lambda network: Bundle(*network.export()))
    save_folder(folder, Bundle({"classes": classes} | facts, arrays))


def load_model(path: str | Path) -> Model:
    """Open a run, or its `model` folder wherever that has been moved."""

    def restore(bundle: Bundle) -> Model:
        old, classes = bundle.facts["format_version"] == 1, bundle.facts["classes"]
        pieces = from_format_1(bundle) if old else unpack(bundle, lambda b: Network.restore(*b))
        if len(classes) != (count := len(pieces["classifier"].bias)):
            raise ValueError(f"{len(classes)} names for {count} classes")
        return Model(tuple(map(str, classes)), **pieces)

    return load_folder(Path(path), restore)


def pack(
    pieces: dict[str, Any], record: TrainingRecord, pack_network: Callable[[Network], Bundle]
) -> Bundle:
    """An array is named by its path among the pieces. Equal networks are stored once."""
    names, arrays = {kind: name for name, kind in KINDS.items()}, {}
    networks: dict[str, Network] = {}

    def encode(node: Any, path: str) -> Any:
        if isinstance(node, Network):
            networks.setdefault(node.digest, node)
            return {"kind": "network", "number": list(networks).index(node.digest)}
        if isinstance(node, TrainingRecord):
            arrays[path] = np.frombuffer(" ".join(sorted(node.photos)).encode(), np.uint8)
            return {"kind": "photo_hashes"}
        if hasattr(node, "shape"):
            arrays[path] = np.asarray(node)
            return {"kind": "array"}
        if type(node) in names:
            return {"kind": names[type(node)]} | encode(_fields(node), path)
        if isinstance(node, dict):
            return {key: encode(value, f"{path}/{key}") for key, value in node.items()}
        if isinstance(node, tuple):
            return [encode(item, f"{path}/{i}") for i, item in enumerate(node)]
        return {"kind": "infinity"} if node == math.inf else node

    facts = encode(pieces, "pieces")
    stored = {str(i): pack_network(network) for i, network in enumerate(networks.values())}
    # A model holds its weights, and a path would tell others about the author's disk.
    settings = record.settings | {"weights": None, "proposals.weights": None}
    whole = join({"settings": settings}, {"pieces": join(facts, {"networks": join({}, stored)})})
    return Bundle(whole.facts, whole.arrays | arrays)


def unpack(bundle: Bundle, unpack_network: Callable[[Bundle], Network]) -> dict[str, Any]:
    stored = bundle.piece("pieces").piece("networks")
    networks = [unpack_network(stored.piece(str(i))) for i in range(len(stored.facts))]

    def decode(node: Any, path: str) -> Any:
        match node:
            case {"kind": "network", "number": number}:
                return networks[number]
            case {"kind": "photo_hashes"}:
                hashes = frozenset(bundle.arrays[path].tobytes().decode().split())
                return TrainingRecord(dict(bundle.facts.get("settings", {})), hashes)
            case {"kind": "array"}:
                return bundle.arrays[path]
            case {"kind": "infinity"}:
                return math.inf
            case {"kind": kind, **fields}:
                if kind not in KINDS:
                    raise InputError(f"{kind} is unknown to this release. Upgrade prcnn_jax.")
                return KINDS[kind](**decode(fields, path))
            case dict():
                return {key: decode(value, f"{path}/{key}") for key, value in node.items()}
            case list():
                return tuple(decode(item, f"{path}/{i}") for i, item in enumerate(node))
        return node

    return decode({k: v for k, v in bundle.facts["pieces"].items() if k != "networks"}, "pieces")


def _fields(piece: Any) -> dict[str, Any]:
    if isinstance(piece, tuple):
        return piece._asdict()  # type: ignore[attr-defined]
    return {field.name: getattr(piece, field.name) for field in dataclasses.fields(piece)}
