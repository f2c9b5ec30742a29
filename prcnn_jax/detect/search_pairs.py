"""What a window is worth as a part of a root, and the answer once the root is known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from prcnn_jax.ops.fusion import materialize
from prcnn_jax.ops.gaussians import Whitened, log_density


class Found(NamedTuple):
    index: Int[Array, "*images slots"]  # type: ignore[assignment]
    """The root's window, then each part's; -1 is none."""
    score: Float[Array, "*images"]
    """The log score of that choice; -inf when there is no solution."""


class Problem(NamedTuple):
    """One image's search. Corners come first, so that windows lie along vector lanes."""

    corners: Float[Array, "4 n"]
    scores: Float[Array, "slots n"]
    """-inf where a window is no candidate."""
    absent: Float[Array, " parts"]
    prior: Whitened | None
    alpha: Float[Array, ""]
    epsilon: Float[Array, ""]


def fits(part: Array, root: Array, epsilon: Array) -> Array:
    """Whether the part sticks out by at most `epsilon`. Corners are on the first axis."""
    near = (part[0] >= root[0] - epsilon) & (part[1] >= root[1] - epsilon)
    return near & (part[2] <= root[2] + epsilon) & (part[3] <= root[3] + epsilon)


def pair_scores(
    part: Array, score: Array, root: Array, prior: Whitened | None, alpha: Array, epsilon: Array
) -> Array:
    """log d(part) + alpha log delta(part, root), or -inf if it does not fit. All broadcast."""
    if prior is not None:
        across, down = 1 / (root[2] - root[0]), 1 / (root[3] - root[1])
        geometry = [
            ((part[0] + part[2]) / 2 - root[0]) * across,
            ((part[1] + part[3]) / 2 - root[1]) * down,
            (part[2] - part[0]) * across,
            (part[3] - part[1]) * down,
        ]
        score += alpha * log_density(prior, geometry)
    return jnp.where(fits(part, root, epsilon), score, -jnp.inf)


def part_scores(problem: Problem, root: Int[Array, ""]) -> Float[Array, "parts n"]:
    """Every window as every part of one root."""
    corners, scores, _, prior, alpha, epsilon = problem
    prior = jax.tree.map(lambda leaf: leaf[:, None], prior)
    return pair_scores(corners, scores[1:], corners[:, root], prior, alpha, epsilon)


def all_pair_totals(problem: Problem) -> Float[Array, " n"]:
    """For each window as root, its best log score, by trying every window as every part.

    An accelerator does this in one kernel, which writes no pair to memory.
    """
    corners, scores, absent, prior, alpha, epsilon = materialize(problem)

    def best(part: int) -> Array:
        own = jax.tree.map(lambda leaf: leaf[part], prior)
        pairs = pair_scores(corners, scores[1 + part], corners[..., None], own, alpha, epsilon)
        return jnp.maximum(pairs.max(axis=1), absent[part])

    totals = scores[0] + sum(map(best, range(len(absent))))
    return jnp.where(totals > -jnp.inf, totals, -jnp.inf)


def complete(problem: Problem, root: Int[Array, ""]) -> Found:
    """The best parts for one root."""
    candidates = materialize(part_scores(problem, root))
    best = candidates.max(axis=1)
    parts = jnp.where(best >= problem.absent, candidates.argmax(axis=1), -1)
    score = problem.scores[0, root] + jnp.maximum(best, problem.absent).sum()
    return or_none(jnp.append(root, parts), score)


def or_none(index: Array, score: Array) -> Found:
    solved = score > -jnp.inf
    return Found(jnp.where(solved, index, -1), jnp.where(solved, score, -jnp.inf))
