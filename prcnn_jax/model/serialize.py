"""A model as JSON and named arrays, and back. docs/model-format.md describes the format."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from prcnn_jax.classify import Classifier
from prcnn_jax.core.errors import InputError
from prcnn_jax.detect.priors import MixturePrior, NeighbourIndex
from prcnn_jax.model.embedder import Crop, Embedder
from prcnn_jax.model.finder import Finder, Geometry
from prcnn_jax.model.migrate import from_format_1
from prcnn_jax.model.model import Model
from prcnn_jax.model.scorers import SCORERS
from prcnn_jax.model.types import TrainingRecord
from prcnn_jax.nets.network import Network
from prcnn_jax.storage.bundle import Bundle, join
from prcnn_jax.storage.model_folder import load_folder, save_folder

# Every piece that has several kinds names its own, so a new kind needs no new format.
_ARRAY_KINDS: dict[str, Any] = {
    "mixture": MixturePrior,
    "neighbours": NeighbourIndex,
    "linear": Classifier,
}


def save_model(model: Model, folder: Path) -> None:
    save_folder(folder, pack_model(model))


def load_model(path: str | Path) -> Model:
    """Open a run, or its `model` folder wherever that has been moved."""
    return load_folder(Path(path), unpack_model)


def pack_model(model: Model) -> Bundle:
    networks: dict[str, Network] = {}

    def number(network: Network) -> int:
        networks.setdefault(network.digest, network)
        return list(networks).index(network.digest)

    embedder = model.embedder
    crops = [asdict(c) | {"network": number(embedder.networks[c.network])} for c in embedder.crops]
    pieces = {
        "finder": pack_finder(model.finder, number),
        "classifier": _pack_arrays(model.classifier),
        "comparisons": join({}, {name: _pack_arrays(c) for name, c in model.comparisons.items()}),
        "networks": join(
            {}, {str(i): Bundle(*n.export()) for i, n in enumerate(networks.values())}
        ),
    }
    return join(
        {"classes": model.classes, "settings": public_settings(model.record)},
        {
            "pieces": join({"precision": model.precision, "crops": crops}, pieces),
            "training_photos": _pack_photos(model.record),
        },
    )


def unpack_model(bundle: Bundle) -> Model:
    if bundle.facts["format_version"] == 1:
        bundle = from_format_1(bundle)
    pieces, settings = bundle.piece("pieces"), dict(bundle.facts.get("settings", {}))
    stored, comparisons = pieces.piece("networks"), pieces.piece("comparisons")
    networks = [Network.restore(*stored.piece(str(i))) for i in range(len(stored.facts))]
    classes = tuple(map(str, bundle.facts["classes"]))
    classifier = _unpack_arrays(pieces.piece("classifier"))
    if len(classes) != len(classifier.bias):
        raise ValueError(f"{len(classes)} names for {len(classifier.bias)} classes")
    return Model(
        classes,
        unpack_finder(pieces.piece("finder"), networks, settings),
        Embedder.of([Crop(**crop) for crop in pieces.facts["crops"]], networks),
        classifier,
        {name: _unpack_arrays(comparisons.piece(name)) for name in comparisons.facts},
        pieces.facts["precision"],
        _unpack_record(bundle, settings),
    )


def pack_finder(finder: Finder, number: Callable[[Network], int]) -> Bundle:
    geometry, (facts, arrays) = finder.geometry, finder.scorer.pack(number)
    pieces = {
        "scorer": Bundle({"kind": finder.scorer.kind} | facts, arrays),
        "prior": _pack_arrays(geometry.prior),
        "training_photos": _pack_photos(finder.record),
    }
    epsilon = "inf" if geometry.epsilon == math.inf else geometry.epsilon
    search = {"alpha": geometry.alpha, "epsilon": epsilon, "neighbours": geometry.neighbours}
    return join({"parts": finder.parts, "working_size": finder.working_size} | search, pieces)


def unpack_finder(bundle: Bundle, networks: Sequence[Network], settings: dict[str, Any]) -> Finder:
    facts, scorer = bundle.facts, bundle.piece("scorer")
    prior = _unpack_arrays(bundle.piece("prior"))
    return Finder(
        _kind({kind.kind: kind for kind in SCORERS}, scorer).unpack(scorer, networks),
        Geometry(prior, facts["alpha"], float(facts["epsilon"]), facts["neighbours"]),
        tuple(facts["parts"]),
        facts["working_size"],
        _unpack_record(bundle, settings),
    )


def public_settings(record: TrainingRecord) -> dict[str, Any]:
    """A model holds its weights, and a path would tell others about the author's disk."""
    return record.settings | {"weights": None, "proposals.weights": None}


def _pack_arrays(piece: Any) -> Bundle:
    if piece is None:
        return Bundle({"kind": None}, {})
    name = next(name for name, kind in _ARRAY_KINDS.items() if isinstance(piece, kind))
    return Bundle({"kind": name}, piece._asdict())


def _unpack_arrays(bundle: Bundle) -> Any:
    return bundle.facts["kind"] and _kind(_ARRAY_KINDS, bundle)(**bundle.arrays)


def _kind(known: Mapping[str, Any], bundle: Bundle) -> Any:
    if (name := bundle.facts["kind"]) not in known:
        raise InputError(
            f"A piece of the kind {name} is unknown to this release. Upgrade prcnn_jax."
        )
    return known[name]


def _pack_photos(record: TrainingRecord) -> Bundle:
    return Bundle({}, {"hashes": np.frombuffer(" ".join(sorted(record.photos)).encode(), np.uint8)})


def _unpack_record(owner: Bundle, settings: dict[str, Any]) -> TrainingRecord:
    hashes = owner.piece("training_photos").arrays["hashes"]
    return TrainingRecord(settings, frozenset(hashes.tobytes().decode().split()))
