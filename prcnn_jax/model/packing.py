"""Trained pieces as JSON and named arrays: the content of the model format."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from prcnn_jax.classify import Classifier
from prcnn_jax.core.config import Config
from prcnn_jax.detect.priors import MixturePrior, NeighbourIndex
from prcnn_jax.detect.windows import Detectors
from prcnn_jax.model.finder import Finder
from prcnn_jax.model.model import Model
from prcnn_jax.nets.network import Network
from prcnn_jax.proposals.learned import ProposalHead
from prcnn_jax.storage.bundle import Bundle, join


def pack_arrays(piece: Any) -> Bundle:
    """A named tuple of arrays."""
    return Bundle({}, {name: np.asarray(array) for name, array in piece._asdict().items()})


def pack_scorer(scorer: Detectors | ProposalHead) -> Bundle:
    return pack_arrays(scorer) if isinstance(scorer, Detectors) else Bundle(*scorer.export())


def unpack_scorer(bundle: Bundle, config: Config) -> Detectors | ProposalHead:
    if config.proposals.method == "learned":
        return ProposalHead.restore(*bundle)
    return Detectors(**bundle.arrays)


def pack_finder(finder: Finder) -> Bundle:
    """Without its network, which a model may share with the classifier."""
    pieces = {"scorer": pack_scorer(finder.scorer), "training_photos": _pack_seen(finder.seen)}
    if finder.prior is not None:
        pieces["prior"] = pack_arrays(finder.prior)
    return join({"settings": _settings(finder.config), "parts": finder.parts}, pieces)


def unpack_finder(bundle: Bundle, network: Network) -> Finder:
    config = Config().set(bundle.facts["settings"])
    prior = None
    if "prior" in bundle.facts:
        kind: Any = NeighbourIndex if config.search.prior == "np" else MixturePrior
        prior = kind(**bundle.piece("prior").arrays)
    scorer = unpack_scorer(bundle.piece("scorer"), config)
    return Finder(
        config, _names(bundle.facts["parts"]), _unpack_seen(bundle), network, scorer, prior
    )


def pack_model(model: Model) -> Bundle:
    networks = {f"network{i}": Bundle(*net.export()) for i, net in enumerate(model.networks)}
    pieces = networks | {"classifier": pack_arrays(model.classifier)}
    pieces |= {f"{name}_classifier": pack_arrays(c) for name, c in model.comparisons.items()}
    if model.finder:
        pieces["finder"] = pack_finder(model.finder)
        if model.finder.network is not model.networks[0]:
            pieces["finder_network"] = Bundle(*model.finder.network.export())
    pieces["training_photos"] = _pack_seen(model.seen)
    facts = {
        "classes": model.classes,
        "settings": _settings(model.config),
        "networks": len(networks),
        "comparisons": list(model.comparisons),
    }
    return join(facts, pieces)


def unpack_model(bundle: Bundle) -> Model:
    facts = bundle.facts
    networks = [Network.restore(*bundle.piece(f"network{i}")) for i in range(facts["networks"])]
    classifier = Classifier(**bundle.piece("classifier").arrays)
    if len(facts["classes"]) != len(classifier.bias):
        raise ValueError(f"{len(facts['classes'])} names for {len(classifier.bias)} classes")
    finder = None
    if "finder" in facts:
        own = "finder_network" in facts and Network.restore(*bundle.piece("finder_network"))
        finder = unpack_finder(bundle.piece("finder"), own or networks[0])
    return Model(
        Config().set(facts["settings"]),
        _names(facts["classes"]),
        _unpack_seen(bundle),
        finder,
        tuple(networks),
        classifier,
        {c: Classifier(**bundle.piece(f"{c}_classifier").arrays) for c in facts["comparisons"]},
    )


def _pack_seen(seen: frozenset[str]) -> Bundle:
    return Bundle({}, {"hashes": np.frombuffer(" ".join(sorted(seen)).encode(), np.uint8)})


def _unpack_seen(owner: Bundle) -> frozenset[str]:
    return frozenset(owner.piece("training_photos").arrays["hashes"].tobytes().decode().split())


def _settings(config: Config) -> dict[str, Any]:
    # A model holds its weights, and a path would tell others about the author's disk.
    return config.set({"weights": None, "proposals.weights": None}).flat()


def _names(names: Sequence[Any]) -> tuple[str, ...]:
    return tuple(map(str, names))
