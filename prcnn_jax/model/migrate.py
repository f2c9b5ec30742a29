"""Format 1 rewritten as format 2. It works on JSON and arrays alone, so renames cannot break it."""

from collections.abc import Mapping
from typing import Any

from prcnn_jax.storage.bundle import Bundle, join

_RENAMED = {
    "sharpness": "inverse_temperature",
    "least_likeness": "min_similarity",
    "least_probability": "min_probability",
}


def from_format_1(old: Bundle) -> Bundle:
    facts, settings = old.facts, old.facts["settings"]
    count, has_finder = facts["networks"], "finder" in facts
    networks = [_network(old.piece(f"network{i}"), settings) for i in range(count)]
    finder = _whole_photo_finder(old)
    if has_finder:
        own = old.piece("finder_network" if "finder_network" in facts else "network0")
        network = _network(own, facts["finder"]["settings"])
        if "finder_network" in facts or network.arrays.keys() != networks[0].arrays.keys():
            networks.append(network)
        finder = _finder(old.piece("finder"), count if len(networks) > count else 0)
    names = ["object", *facts["finder"]["parts"]] if has_finder else ["whole photo"]
    crops = [
        _crop(name, slot if has_finder else None, slot % count, settings)
        for slot, name in enumerate(names)
    ]
    comparisons = {c: _classifier(old.piece(f"{c}_classifier")) for c in facts["comparisons"]}
    pieces = {
        "finder": finder,
        "classifier": _classifier(old.piece("classifier")),
        "comparisons": join({}, comparisons),
        "networks": join({}, {str(i): network for i, network in enumerate(networks)}),
    }
    return join(
        {"classes": facts["classes"], "settings": settings},
        {
            "pieces": join({"precision": settings["precision"], "crops": crops}, pieces),
            "training_photos": old.piece("training_photos"),
        },
    )


def _network(old: Bundle, settings: Mapping[str, Any]) -> Bundle:
    """A setting chose the layer to read. Now it is the last one stored."""
    above = ("fc6.",) if settings["features.layer"] == "pool5" else ()
    return Bundle(old.facts, {k: v for k, v in old.arrays.items() if not k.startswith(above)})


def _crop(name: str, slot: int | None, network: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    size, square = settings["features.crop_size"], settings["classifier.crops"] == "square"
    context = size / (size - 2 * settings["features.context"]) - 1
    return {
        "name": name,
        "slot": slot,
        "network": network,
        "size": size,
        "square": square and slot is not None,
        "margin": 0.0 if slot is None else settings["classifier.margin"] if square else context,
        "antialias": square,
    }


def _classifier(old: Bundle) -> Bundle:
    return Bundle({"kind": "linear"}, {_RENAMED.get(k, k): v for k, v in old.arrays.items()})


def _finder(old: Bundle, network: int) -> Bundle:
    settings = old.facts["settings"]

    def named(*keys: str) -> dict[str, Any]:
        return {key.rpartition(".")[2]: settings[key] for key in keys}

    if settings["proposals.method"] == "learned":
        own = named("learned.input_size", "proposals.limit", "proposals.tiny_part")
        scorer = {"kind": "proposal_head", "head": old.facts["scorer"]}
    else:
        own = named("working_size", "proposals.segment_size", "proposals.limit", "features.scales")
        scorer = {"kind": "detectors"}
    features = named("features.pooling", "features.crop_size", "features.context")
    scorer |= {"network": network, "features": features, "settings": own}
    prior = Bundle({"kind": None}, {})
    if "prior" in old.facts:
        kind = "neighbours" if settings["search.prior"] == "np" else "mixture"
        prior = Bundle({"kind": kind}, old.piece("prior").arrays)
    facts = named("working_size", "search.alpha", "search.epsilon", "search.neighbours")
    if settings["search.prior"] == "null":
        facts["epsilon"] = "inf"
    pieces = {"scorer": Bundle(scorer, old.piece("scorer").arrays), "prior": prior}
    pieces["training_photos"] = old.piece("training_photos")
    return join({"parts": old.facts["parts"]} | facts, pieces)


def _whole_photo_finder(model: Bundle) -> Bundle:
    facts = {"parts": [], "working_size": model.facts["settings"]["working_size"]}
    facts |= {"alpha": 0.0, "epsilon": "inf", "neighbours": 0}
    facts |= {"scorer": {"kind": "whole_photo"}, "prior": {"kind": None}}
    return join(facts, {"training_photos": model.piece("training_photos")})
