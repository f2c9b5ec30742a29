"""The records that pass between layers. Boxes are in the upright original's pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

OBJECT = "object"

Box = tuple[float, float, float, float]
"""(x0, y0, x1, y1), far edge excluded."""

Split = Literal["train", "test"]
Status = Literal["ok", "unsure", "no_animal", "error"]


@dataclass(frozen=True, slots=True)
class Photo:
    """A photo that is known to decode."""

    path: Path
    width: int
    height: int
    digest: str
    """A hash of the file's bytes: it keys caches and recognises copies."""

    @property
    def frame(self) -> Box:
        return (0.0, 0.0, float(self.width), float(self.height))


@dataclass(frozen=True, slots=True)
class Example:
    """One animal in one photo. Several examples may share a photo."""

    photo: Photo
    label: int
    boxes: tuple[Box | None, ...]
    """The object's box, then one for each of the data set's parts; None is missing."""
    split: Split
    group: str | None = None
    """A burst or a site: examples of one group are never split apart."""


def by_photo(examples: Sequence[Example]) -> dict[Photo, list[int]]:
    """The numbers of each photo's examples."""
    rows: dict[Photo, list[int]] = {}
    for row, example in enumerate(examples):
        rows.setdefault(example.photo, []).append(row)
    return rows


@dataclass(frozen=True)
class Dataset:
    examples: tuple[Example, ...]
    classes: tuple[str, ...]
    parts: tuple[str, ...]
    source: Path
    split_given: bool = True
    """False when the files named no split and one was made."""
    notes: tuple[str, ...] = ()
    """What reading did to the data, such as how many boxes were clipped."""

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of an example's boxes: the object's, then its parts'."""
        return (OBJECT, *self.parts)

    @property
    def has_boxes(self) -> bool:
        return any(example.boxes[0] is not None for example in self.examples)

    def split(self, name: Split) -> tuple[Example, ...]:
        return tuple(example for example in self.examples if example.split == name)


@dataclass(frozen=True, slots=True)
class ClassScore:
    name: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    """The answer for one photo's most prominent animal."""

    image: str
    classes: tuple[ClassScore, ...]
    """Likeliest first; empty on error."""
    boxes: dict[str, Box | None]
    status: Status
    error: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "image": self.image,
            "classes": [{"name": c.name, "probability": c.probability} for c in self.classes],
            "boxes": {name: list(box) if box else None for name, box in self.boxes.items()},
            "status": self.status,
            "error": self.error,
        }


@dataclass(frozen=True, slots=True)
class StageTime:
    name: str
    seconds: float
    count: int = 0
    unit: str = ""
    waited_seconds: float = 0.0
    """Time spent waiting for input."""
    cached: bool = False
