"""Training the proposal head on the stored feature maps of augmented views."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Float16

from prcnn_jax.core import boxes as geometry
from prcnn_jax.core.batches import prefetch
from prcnn_jax.core.progress import Progress
from prcnn_jax.core.settings.learned import LearnedSettings
from prcnn_jax.proposals.learned import Cells, ProposalHead, cell_centres, vote_on_edges

DILATIONS = (1, 2, 4)
_PEAK_WIDTH = 0.15
"""The deviation of the scores' target about a box's centre, as a share of the box's side."""
_BOX_WEIGHT = 4.0
_VOTE_WEIGHT = 4.0
_STATISTICS_VIEWS = 64


def train_head(
    maps: Float16[np.ndarray, "views rows columns c"],
    targets: Float[np.ndarray, "views animals slots 4"],
    grid: tuple[float, float],
    settings: LearnedSettings,
    seed: int,
    progress: Progress,
) -> tuple[ProposalHead, dict[str, np.ndarray]]:
    """The trained head, and each step's "loss". `maps` is read a batch at a time."""
    rng = np.random.default_rng(seed)
    # Rows for animals that no view has would only slow each step.
    animals = 1 + np.flatnonzero(targets.any(axis=(0, 2, 3))).max(initial=0)
    targets = targets[:, :animals].astype(np.float32)
    head = ProposalHead.untrained(
        *_channel_statistics(maps), targets.shape[2], settings.width, DILATIONS, rng
    )
    state = jax.jit(_optimiser(settings).init)(head.params)

    def dispatch(batch: tuple[np.ndarray, ...]) -> Array:
        nonlocal head, state
        head, state, loss = _step(head, state, *batch, grid=grid, settings=settings)
        return loss

    losses = []
    with progress.stage("Proposal head", settings.steps, "steps") as meter:
        started = map(dispatch, meter.waiting_on(_batches(maps, targets, settings, rng)))
        for loss in prefetch(jax.device_get, started, depth=1, threads=1):
            losses.append(loss)
            meter.advance()
    return jax.device_get(head), {"loss": np.array(losses)}


@functools.partial(jax.jit, static_argnames=("grid", "settings"))
def _step(
    head: ProposalHead,
    state: optax.OptState,
    maps: Float16[Array, "b rows columns c"],
    targets: Float[Array, "b animals slots 4"],
    dropout: Float[Array, "b 1 1 c"],
    grid: tuple[float, float],
    settings: LearnedSettings,
) -> tuple[ProposalHead, optax.OptState, Array]:
    centres = cell_centres(maps.shape[1], maps.shape[2], grid)
    view_loss = functools.partial(_view_loss, centres=centres, stride=grid[1])

    def mean_loss(params: Any) -> Array:
        cells = replace(head, params=params)(maps, grid, dropout)
        return jax.vmap(view_loss)(cells, targets).mean()

    loss, gradients = jax.value_and_grad(mean_loss)(head.params)
    with jax.default_matmul_precision("highest"):
        updates, state = _optimiser(settings).update(gradients, state, head.params)
    return replace(head, params=optax.apply_updates(head.params, updates)), state, loss


def _channel_statistics(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    chosen = np.linspace(0, len(maps) - 1, min(len(maps), _STATISTICS_VIEWS)).astype(int)
    sample = maps[chosen].reshape(-1, maps.shape[-1]).astype(np.float64)
    deviation = sample.std(axis=0)
    # The floor keeps a channel that hardly ever fires from swamping the rest when it does.
    return sample.mean(axis=0), np.maximum(deviation, max(deviation.mean() / 2, 1e-6))


def _optimiser(settings: LearnedSettings) -> optax.GradientTransformation:
    rate = optax.warmup_cosine_decay_schedule(
        0, settings.learning_rate, settings.steps // 20, settings.steps
    )
    # Muon orthogonalises each kernel's update, and needs fewer steps here than Adam.
    muon = optax.contrib.muon(
        rate, ns_steps=4, beta=0.9, weight_decay=settings.weight_decay, consistent_rms=0.2
    )
    return optax.chain(optax.clip_by_global_norm(1.0), muon)


def _batches(
    maps: np.ndarray, targets: np.ndarray, settings: LearnedSettings, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Shuffled maps, their targets, and a dropout of channels for each."""
    needed, size = settings.steps * settings.batch_size, settings.batch_size
    order = np.concatenate([rng.permutation(len(maps)) for _ in range(-(-needed // len(maps)))])
    for views in order[:needed].reshape(-1, size):
        kept = rng.random((size, 1, 1, maps.shape[-1])) >= settings.dropout
        yield maps[views], targets[views], (kept / (1 - settings.dropout)).astype(np.float32)


def _view_loss(
    cells: Cells, animals: Float[Array, "animals slots 4"], centres: np.ndarray, stride: float
) -> Array:
    prominence = geometry.area(animals[:, 0]) + 1e-6
    loss = functools.partial(_slot_loss, prominence=prominence, centres=centres, stride=stride)
    return jax.vmap(loss, in_axes=(0, 1))(cells, animals).mean()


def _slot_loss(
    cells: Cells,
    truths: Float[Array, "animals 4"],
    prominence: Float[Array, "animals"],
    centres: Float[np.ndarray, "cells 2"],
    stride: float,
) -> Array:
    """The loss of one slot in one view. Every animal that shows the part is an example."""
    shown = geometry.present(truths)
    sides = geometry.sides(truths)[:, None]
    offsets = centres - geometry.centres(truths)[:, None]

    def bell(deviation: Array, power: int) -> Float[Array, "animals cells"]:
        return jax.nn.softmax(-((offsets / deviation) ** power).sum(axis=-1) / 2)

    peak = bell(_PEAK_WIDTH * sides + stride / 4, power=2)
    extent = bell(sides / 2 + stride / 2, power=8)

    # The peaks' heights, not their sums, go by prominence: a larger animal has a wider peak.
    wanted = ((shown * prominence / peak.max(axis=1))[:, None] * peak).sum(axis=0)
    wanted /= jnp.maximum(wanted.sum(), 1e-12)
    score_loss = jax.nn.softplus(jax.nn.logsumexp(cells.logits)) - (wanted * cells.logits).sum()

    error = _box_error(cells.boxes, truths[:, None], stride)
    own_loss = ((peak + extent) / 2 * error).sum(axis=1)
    voted = vote_on_edges(cells.boxes[peak.argmax(axis=1)], cells.boxes, cells.trust)
    box_loss = _BOX_WEIGHT * own_loss + _VOTE_WEIGHT * _box_error(voted, truths, stride)
    return score_loss + (shown * box_loss).sum() / jnp.maximum(shown.sum(), 1)


def _box_error(found: Float[Array, "... 4"], truth: Float[Array, "... 4"], stride: float) -> Array:
    """Like 1 - IoU for a near miss, but a box that overlaps nothing still has a gradient."""
    scale = jnp.tile(geometry.sides(truth), 2) + stride / 4
    return jnp.log1p((jnp.abs(found - truth) / scale).sum(axis=-1))
