"""What every scorer does, and what it may ask of the training set."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from prcnn_jax.core.config import Config
from prcnn_jax.core.progress import Progress
from prcnn_jax.core.records import Dataset
from prcnn_jax.model.types import Candidates, Canvas
from prcnn_jax.nets.network import Network
from prcnn_jax.storage.bundle import Bundle
from prcnn_jax.storage.cache import Cache, Columns

type Step = Callable[[Any, Any], Columns]
"""A pure function of a tuple of trained pieces and a batch, which runs on the devices."""
type Memoize = Callable[[Callable[..., np.ndarray]], Callable[..., np.ndarray]]


class TrainingData(Protocol):
    """The training examples. Each has its photo, or the region round it in a large photo."""

    network: Network
    """The backbone that the settings name for the finder."""
    parts: tuple[str, ...]
    boxes: Float[np.ndarray, "examples animals slots 4"]
    """The true boxes of each example, and then of the other animals in its photo."""
    progress: Progress

    def pixels(self, example: int) -> UInt8[np.ndarray, "height width 3"]:
        """At `working_size`."""

    def over_photos(self, name: str, step: Step, scorer: "Scorer") -> Iterator[Columns]:
        """`step((scorer,), (canvases, boxes))` for each batch of examples."""

    def over_views(
        self, name: str, step: Step, load: Callable[[int], Any], count: int
    ) -> Iterator[Columns]:
        """`step((network,), loaded)` for each batch of `count` things that `load` makes."""

    def cached(self, name: str, settings: Any, compute: Callable[[Cache], Bundle]) -> Bundle:
        """Computed once for these examples, this network and `settings`, with a scratch cache."""


class Fit(NamedTuple):
    scorer: "Scorer"
    parts: tuple[str, ...]
    boxes: Float[np.ndarray, "examples slots 4"]
    """What the geometric prior and the classifier learn from."""
    curves: dict[str, Columns]
    """Training curves, by name."""


class Scorer(Protocol):
    """A frozen dataclass that is a pytree. The methods with a body are defaults to inherit.

    A model stores its fields: networks, arrays, numbers, text, and tuples and dicts of those.
    """

    kind: ClassVar[str]
    """Its name in stored models."""
    finds_boxes: ClassVar[bool] = True

    @staticmethod
    def suits(dataset: Dataset, config: Config) -> bool: ...

    @classmethod
    def fit(cls, data: TrainingData, config: Config) -> Fit: ...

    @property
    def cost(self) -> float:
        """The device memory that a photo takes, in crops. At 0 it is given no pixels."""

    def propose(self, pixels: np.ndarray, memoize: Memoize) -> Float[np.ndarray, "n 4"] | None:
        """Work on the host, whose result is `Canvas.proposals`. `memoize` keeps slow results."""
        return None

    def score(self, canvas: Canvas) -> Candidates:
        """Of one photo, under `for_each_photo`; likewise the next two."""

    def describe(self, canvas: Canvas, root: Float[Array, "4"]) -> Float[Array, " d"]:
        """The features of an object's box by which the `np` prior finds similar photos."""
        return jnp.zeros(0)

    def refine(self, candidates: Candidates, chosen: Int[Array, " slots"]) -> Array:
        """The boxes [slots, 4] to report for the candidates that the search chose."""
