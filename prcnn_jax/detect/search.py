"""The geometric search: the root and parts with the best product of scores and prior."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.hardware import for_platform
from prcnn_jax.detect.priors import MixturePrior
from prcnn_jax.detect.search_inputs import Inputs, checked, problems
from prcnn_jax.detect.search_pairs import (
    Found,
    Problem,
    all_pair_totals,
    complete,
    or_none,
    part_scores,
)
from prcnn_jax.detect.search_tiles import Budget, root_totals
from prcnn_jax.ops.gaussians import log_density_bound

__all__ = ["Found", "search", "search_all_triples"]

MAX_TRIPLES = 200**3
_TRIAL_ROOTS = 4
_ROUNDING = 1e-4
_TILES_A_STEP, _PRUNED_TILES_A_STEP = 2048, 512
_FEW_WINDOWS = 1000
_WINDOWS_AT_ONCE = 1 << 19


def search(
    boxes: Any,
    log_scores: Any,
    prior: MixturePrior | None = None,
    alpha: Any = 0.1,
    epsilon: Any = 10.0,
    valid: Any = None,
    prune: bool = True,
    absent: Any = None,
) -> Found:
    """For each image, the root r and parts p_i that maximise, exactly,

        log d_0(r) + sum over i of (log d_i(p_i) + alpha log delta_i(p_i, r)),

    where no part sticks out of the root by more than `epsilon`. Ties go to the lowest index.
    With no solution the indices are -1 and the score is -inf.

    Args:
        boxes: [B, N, 4] windows as (x0, y0, x1, y1).
        log_scores: [B, 1 + P, N], the root's first; -inf bars a window from a slot.
        prior: delta, shared or one for each image; None leaves the box constraint alone.
        alpha: the prior's weight, zero or more.
        epsilon: in the units of `boxes`; inf lifts the constraint.
        valid: [B, N], False for padding.
        prune: on a CPU, skip windows that score too low to win. The answer is the same.
        absent: [B, P] log scores of each part being absent, which then has index -1.
    """
    inputs = checked(boxes, log_scores, prior, alpha, epsilon, valid, absent)
    return _search(inputs, bool(prune), for_platform(cpu=True, accelerator=False))


def search_all_triples(
    boxes: Any,
    log_scores: Any,
    prior: MixturePrior | None = None,
    alpha: Any = 0.1,
    epsilon: Any = 10.0,
    valid: Any = None,
    absent: Any = None,
) -> Found:
    """The definition of `search`: score every root x head x body, or the like for other parts."""
    inputs = checked(boxes, log_scores, prior, alpha, epsilon, valid, absent)
    _, slots, windows = inputs.log_scores.shape
    if windows**slots > MAX_TRIPLES:
        raise InputError(
            f"{windows} windows in {slots} slots are more combinations than 200 windows in 3. "
            "Use search, which gives the same answer."
        )
    return _search_all_triples(inputs)


@functools.partial(jax.jit, static_argnames=("prune", "on_cpu"))
def _search(inputs: Inputs, prune: bool, on_cpu: bool) -> Found:
    def totals(problem: Problem) -> jax.Array:
        if not len(problem.absent):
            return problem.scores[0]
        if not on_cpu:
            return all_pair_totals(problem)
        if prune:
            return root_totals(problem, _pruning_budget(problem), _PRUNED_TILES_A_STEP)
        # Longer steps share work among cores better, but a small search would not fill one.
        tiles = _TILES_A_STEP * (2 if windows > _FEW_WINDOWS else 1)
        return root_totals(problem, _full_budget(problem), tiles)

    batch = problems(inputs)
    images, _, windows = batch.scores.shape
    together = 1 if on_cpu else min(images, _WINDOWS_AT_ONCE // windows)
    return jax.lax.map(
        lambda problem: complete(problem, totals(problem).argmax()),
        batch,
        batch_size=together if together > 1 else None,
    )


def _full_budget(problem: Problem) -> Budget:
    """Every pair of candidates is worth a visit."""
    candidate = problem.scores > -jnp.inf
    return Budget(
        spare=jnp.where(candidate[0], 0.0, -jnp.inf),
        cost=jnp.where(candidate[1:].any(axis=0), 0.0, jnp.inf),
    )


def _pruning_budget(problem: Problem) -> Budget:
    """Only pairs that could be in a solution as good as that of a few likely roots.

    Each slot has a ceiling that no window passes. In a solution at least that good, the
    windows' shortfalls from their ceilings add up to no more than its own.
    """
    roots, parts = problem.scores[0], problem.scores[1:]
    _, likely = jax.lax.top_k(roots, min(_TRIAL_ROOTS, len(roots)))
    reached = jax.vmap(lambda root: complete(problem, root).score)(likely).max()
    if problem.prior is not None:
        parts += problem.alpha * log_density_bound(problem.prior)[:, None]
    ceilings = jnp.maximum(parts.max(axis=1), problem.absent)
    rounding = _ROUNDING * (1 + jnp.abs(ceilings).sum() + jnp.abs(reached))
    spare = jnp.minimum(roots + ceilings.sum() - reached + rounding, jnp.finfo(roots.dtype).max)
    return Budget(
        spare=jnp.where(spare > -jnp.inf, spare, -jnp.inf),
        cost=jnp.where(parts > -jnp.inf, ceilings[:, None] - parts, jnp.inf).min(axis=0),
    )


@jax.jit
def _search_all_triples(inputs: Inputs) -> Found:
    def solve(problem: Problem) -> Found:
        slots, windows = problem.scores.shape

        def score(root: jax.Array, *parts: jax.Array) -> jax.Array:
            # Index `windows`, one past the last, is the part's absence.
            options = jnp.column_stack([part_scores(problem, root), problem.absent])
            return problem.scores[0, root] + sum(options[i, p] for i, p in enumerate(parts))

        every = score
        for slot in reversed(range(slots)):
            every = jax.vmap(every, tuple(0 if i == slot else None for i in range(slots)))
        table = every(jnp.arange(windows), *[jnp.arange(windows + 1)] * (slots - 1))
        index = jnp.stack(jnp.unravel_index(table.argmax(), table.shape))
        return or_none(jnp.where(index == windows, -1, index), table.max())

    return jax.lax.map(solve, problems(inputs))
