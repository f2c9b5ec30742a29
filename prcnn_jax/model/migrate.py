"""Opening format 1, in which inference read what it needed from the settings of the training."""

from typing import Any

from prcnn_jax.classify import Classifier
from prcnn_jax.detect.priors import MixturePrior, NeighbourIndex
from prcnn_jax.detect.windows import Detectors
from prcnn_jax.model.embedder import Crop, Embedder
from prcnn_jax.model.finder import Finder, Geometry
from prcnn_jax.model.scorers.detectors import DetectorScorer
from prcnn_jax.model.scorers.proposal_head import HeadScorer
from prcnn_jax.model.types import TrainingRecord
from prcnn_jax.model.windows import WindowFeatures
from prcnn_jax.nets.network import Network
from prcnn_jax.proposals.learned import ProposalHead
from prcnn_jax.storage.bundle import Bundle

_RENAMED = {
    "sharpness": "inverse_temperature",
    "least_likeness": "min_similarity",
    "least_probability": "min_probability",
}


def from_format_1(old: Bundle) -> dict[str, Any]:
    """The fields of a `Model`, but for its classes."""
    facts, settings = old.facts, old.facts["settings"]
    networks = [Network.restore(*old.piece(f"network{i}")) for i in range(facts["networks"])]
    finder = Finder.whole_photo(settings["working_size"], _record(old))
    if "finder" in facts:
        own = "finder_network" in facts and Network.restore(*old.piece("finder_network"))
        finder = _finder(old.piece("finder"), own or networks[0])
    size, square = settings["features.crop_size"], settings["classifier.crops"] == "square"
    context = size / (size - 2 * settings["features.context"]) - 1
    margin = settings["classifier.margin"] if square else context
    crops = [
        Crop(name, slot, slot % len(networks), size, square, margin, antialias=square)
        for slot, name in enumerate(finder.slots)
    ]
    embedder = Embedder.of(crops, networks)

    def classifier(name: str) -> Classifier:
        return Classifier(**{_RENAMED.get(k, k): v for k, v in old.piece(name).arrays.items()})

    return {
        "finder": finder,
        "embedder": embedder if "finder" in facts else embedder.whole_photo(),
        "classifier": classifier("classifier"),
        "comparisons": {name: classifier(f"{name}_classifier") for name in facts["comparisons"]},
        "precision": settings["precision"],
        "record": _record(old),
    }


def _finder(old: Bundle, network: Network) -> Finder:
    settings, stored = old.facts["settings"], old.piece("scorer")

    def read(*keys: str) -> list[Any]:
        return [settings[key] for key in keys]

    features = WindowFeatures(*read("features.pooling", "features.crop_size", "features.context"))
    if settings["proposals.method"] == "learned":
        own = read("learned.input_size", "proposals.limit", "proposals.tiny_part")
        scorer: Any = HeadScorer(network, ProposalHead.restore(*stored), features, *own)
    else:
        own = read("working_size", "proposals.segment_size", "proposals.limit")
        own.append(tuple(settings["features.scales"]))
        scorer = DetectorScorer(network, Detectors(**stored.arrays), features, *own)
    name, alpha, epsilon, k = read(
        *(f"search.{x}" for x in ("prior", "alpha", "epsilon", "neighbours"))
    )
    kind: Any = NeighbourIndex if name == "np" else MixturePrior
    prior = kind(**old.piece("prior").arrays) if "prior" in old.facts else None
    geometry = Geometry(prior, alpha, float("inf" if name == "null" else epsilon), k)
    return Finder(
        scorer, geometry, tuple(old.facts["parts"]), settings["working_size"], _record(old)
    )


def _record(owner: Bundle) -> TrainingRecord:
    hashes = owner.piece("training_photos").arrays["hashes"].tobytes().decode()
    return TrainingRecord(owner.facts["settings"], frozenset(hashes.split()))
