"""Training and test splits: reading their names, and making one where none is given."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from prcnn_jax.core.records import Example, Split
from prcnn_jax.data.reading import Reading, words

TEST_SHARE = 0.25

_NAMES = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "test": "test",
    "testing": "test",
    "val": "val",
    "valid": "val",
    "validation": "val",
}


def split_named(name: str) -> str | None:
    """train, test or val, if that is all that a name such as `Train2017` or `test_set` says."""
    return _NAMES.get("".join(w for w in words(name) if w != "set" and not w.isdigit()))


def split_within(name: str) -> str | None:
    """The split that a file name such as `person_keypoints_val2017` mentions last."""
    return next((_NAMES[word] for word in reversed(words(name)) if word in _NAMES), None)


def given_splits(reading: Reading) -> dict[str | None, Split] | None:
    """The side that each stated split is on, or None if no photo is held out."""
    kinds = {name: split_named(name or "") for name in {a.split for a in reading.annotations}}
    if set(kinds) <= {None}:
        return None
    for row in reading.annotations:
        if kinds[row.split] is None:
            fault = f'unknown split "{row.split}"' if row.split else "no split, though others have"
            reading.problem("split", row.where, f"{fault}. Write train, test or val.")
    present = set(kinds.values())
    if present == {"train"}:
        return None
    held_out = "test" if "test" in present else "val"
    if "val" in present:
        side = "the test split" if held_out == "val" else "training photos"
        reading.notes.append(f"The validation photos count as {side}.")
    return {name: "test" if kind == held_out else "train" for name, kind in kinds.items()}


def independent_groups(examples: Sequence[Example]) -> Int[np.ndarray, "n"]:
    """Ids from 0, shared by examples linked through a photo, a copy of it or a `group`."""
    from scipy.sparse import coo_array, csgraph

    first: dict[tuple[str, str], int] = {}
    links = [
        (index, first.setdefault(key, index))
        for index, example in enumerate(examples)
        for key in (("photo", example.photo.digest), ("group", example.group or ""))
        if key != ("group", "")
    ]
    if not links:
        return np.zeros(0, np.int64)
    graph = coo_array((np.ones(len(links)), np.transpose(links)), (len(examples),) * 2)
    return csgraph.connected_components(graph, directed=False)[1].astype(np.int64)


def make_split(examples: Sequence[Example], seed: int) -> list[Example]:
    """Hold out about TEST_SHARE of each class, in whole groups, and never all of a class."""
    groups = independent_groups(examples).tolist()
    members: dict[int, Counter[int]] = defaultdict(Counter)
    for group, example in zip(groups, examples, strict=True):
        members[group][example.label] += 1
    totals = Counter(example.label for example in examples)
    held: Counter[int] = Counter()
    chosen: set[int] = set()

    def hold_out(group: int) -> None:
        if all(held[label] + count < totals[label] for label, count in members[group].items()):
            held.update(members[group])
            chosen.add(group)

    order = np.random.default_rng(seed).permutation(len(members)).tolist()
    for group in order:
        # Negative where taking the group lowers the squared distance from the classes' quotas.
        change = sum(
            count * (2 * (held[label] - TEST_SHARE * totals[label]) + count)
            for label, count in members[group].items()
        )
        if change < 0:
            hold_out(group)
    for group in sorted(order, key=lambda group: members[group].total()):
        if any(held[label] == 0 for label in members[group]):
            hold_out(group)
    return [
        dataclasses.replace(example, split="test" if group in chosen else "train")
        for group, example in zip(groups, examples, strict=True)
    ]
