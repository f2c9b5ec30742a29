"""Grouping keypoints into parts, and the box that a part's points give."""

import json
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from prcnn_jax.core.errors import InputError, suggest
from prcnn_jax.core.phrases import listed
from prcnn_jax.core.records import OBJECT, Box
from prcnn_jax.data.reading import Reading, letters, read_text, tidy, words

Point = tuple[float, float]
Grouping = dict[str, list[str]]

PADDING, MIN_POINTS = 0.08, 2
CUB_PADDING, CUB_MIN_POINTS = 0.0, 3
CUB_GROUPING: Grouping = {
    "head": ["beak", "crown", "forehead", "left eye", "nape", "right eye", "throat"],
    "body": [
        *("back", "belly", "breast", "left leg", "left wing", "right leg", "right wing"),
        *("tail", "throat"),
    ],
}

_HEAD = (
    "head face eye ear nose nostril snout muzzle mouth lip jaw chin cheek beak bill crown "
    "forehead nape throat eyebrow earbase"
)
_BODY = (
    "body torso trunk neck shoulder elbow withers back spine chest breast belly abdomen thorax "
    "hip pelvis rump wing fin dorsal tail tailbase"
)
_EXTREMITY = "paw hoof foot feet toe ankle knee wrist hand leg thigh"


@dataclass(frozen=True)
class PartOptions:
    """What the user asked for. None leaves the choice to the keypoints' names."""

    file: Path | None = None
    padding: float | None = None
    min_points: int | None = None


@dataclass(frozen=True)
class PartRule:
    grouping: Grouping
    min_points: int

    def for_points(
        self, names: Sequence[str]
    ) -> Callable[[Sequence[Point | None]], list[Box | None]]:
        """A function from points in the order of `names` (None if hidden) to the parts' boxes."""
        keys = [letters(name) for name in names]
        members = [
            [index for index, key in enumerate(keys) if key in wanted]
            for wanted in ({letters(name) for name in part} for part in self.grouping.values())
        ]

        def extent(points: list[Point | None]) -> Box | None:
            visible = [point for point in points if point]
            if not visible or len(visible) < min(self.min_points, len(points)):
                return None
            xs, ys = zip(*visible, strict=True)
            return (min(xs), min(ys), max(xs) + 1, max(ys) + 1)

        return lambda points: [extent([points[index] for index in part]) for part in members]


def choose_rule(names: Sequence[str], options: PartOptions, reading: Reading) -> PartRule:
    """The rule for a data set with these keypoints. CUB's own keypoints get the paper's."""
    is_cub = set(map(letters, names)) == {
        letters(n) for part in CUB_GROUPING.values() for n in part
    }
    padding, min_points = (CUB_PADDING, CUB_MIN_POINTS) if is_cub else (PADDING, MIN_POINTS)
    if options.file:
        grouping = _read_grouping(options.file, names, reading)
    elif is_cub:
        grouping = CUB_GROUPING
    else:
        grouping = propose_grouping(names)
        if names:
            reading.notes.append(_proposal_note(grouping, names))
    reading.parts = tuple(grouping)
    reading.part_padding = padding if options.padding is None else options.padding
    return PartRule(grouping, options.min_points or min_points)


def propose_grouping(names: Sequence[str]) -> Grouping:
    """A head and a trunk. Lower limbs and the tail's tip swing too far to frame either."""
    grouping: Grouping = {"head": [], "body": []}
    for name in dict.fromkeys(names):
        said = {form for word in words(name) for form in (word, word.removesuffix("s"))}
        said |= {word.removeprefix(side) for word in said for side in ("left", "right")}
        if said & set(_EXTREMITY.split()) or ("tail" in said and said & {"tip", "end", "mid"}):
            continue
        if said & set(_HEAD.split()):
            grouping["head"].append(name)
        elif said & set(_BODY.split()):
            grouping["body"].append(name)
    return {part: members for part, members in grouping.items() if members}


def _proposal_note(grouping: Grouping, names: Sequence[str]) -> str:
    if not grouping:
        return (
            f"No parts could be told from the keypoints' names ({listed(list(names), 30)}). "
            f'Group them in a file for --parts, with lines such as: head = ["{names[0]}"]'
        )
    lines = [f"{part} = {json.dumps(ns, ensure_ascii=False)}" for part, ns in grouping.items()]
    lead = "Parts proposed from the keypoints' names. To change them, edit these in a --parts file:"
    return "\n".join([lead, *lines])


def _read_grouping(path: Path, names: Sequence[str], reading: Reading) -> Grouping:
    example = 'Write a line for each part, such as: head = ["nose", "left_eye"]'
    try:
        table = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not TOML ({error}). {example}") from None
    if [letters(name) for name in table] == ["parts"] and isinstance(
        next(iter(table.values())), dict
    ):
        (table,) = table.values()
    if not table:
        raise InputError(f"{path}: names no parts. {example}")
    if not names:
        raise InputError(f"{path}: {reading.source} has no keypoints to group. Leave --parts out.")
    known = set(map(letters, names))
    grouping: Grouping = {}
    for stated, members in table.items():
        part, where = tidy(stated).lower(), f"{path}, {stated}"
        members = [members] if isinstance(members, str) else members
        if not isinstance(members, list) or not members:
            reading.problem("parts", where, f"not a list of keypoints. {example}")
        elif part in ("", OBJECT, *grouping):
            reading.problem("parts", where, "that name is taken. Give the part another.")
        else:
            grouping[part] = [str(name) for name in members]
            for name in grouping[part]:
                if letters(name) not in known:
                    hint = suggest(name, dict.fromkeys(names))
                    reading.problem("parts", where, f'no keypoint is named "{name}". {hint}')
    return grouping
