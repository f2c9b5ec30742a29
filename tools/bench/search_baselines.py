"""The geometric search in NumPy and in PyTorch. Each gives (index, score)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

ALPHA, EPSILON = 0.1, 10.0
_PAIRS_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 25}


def gaussian_terms(weights: Any, means: Any, covariances: Any) -> tuple[np.ndarray, ...]:
    """(matrix, offset, peak), with log densities peak - sum of (matrix g - offset)^2 over fours."""
    inverse = np.linalg.inv(np.linalg.cholesky(2 * np.float64(covariances)))
    peak = np.log(weights) + np.linalg.slogdet(inverse)[1] - 2 * np.log(np.pi)
    terms = inverse.reshape(-1, 4), (inverse @ means[..., None]).reshape(-1, 1), peak[..., None]
    return tuple(term.astype(np.float32) for term in terms)


def numpy_loop(corners: np.ndarray, scores: np.ndarray, prior: Any) -> tuple[list[int], float]:
    """A loop over roots, in float32, that scores only the windows that fit."""
    x0, y0, x1, y1 = corners
    shapes = np.stack([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0])
    origins, sizes = np.stack([x0, y0, 0 * x0, 0 * y0]), shapes[[2, 3, 2, 3]]
    limits = corners.T + EPSILON * np.array([-1, -1, 1, 1], np.float32)
    index, best = [-1] * len(scores), -np.inf
    for root, (left, top, right, bottom) in enumerate(limits):
        (inside,) = ((x0 >= left) & (y0 >= top) & (x1 <= right) & (y1 <= bottom)).nonzero()
        values = scores[1:].take(inside, axis=1)
        if prior is not None:
            matrix, offset, peak = prior
            geometry = (shapes.take(inside, axis=1) - origins[:, root, None]) / sizes[:, root, None]
            squares = np.square(matrix @ geometry - offset).reshape(*peak.shape[:2], 4, -1)
            logs = peak - squares.sum(axis=2)
            density = logs.max(axis=1)
            if peak.shape[1] > 1:
                density += np.log(np.exp(logs - density[:, None]).sum(axis=1))
            values += ALPHA * density
        if (total := scores[0, root] + values.max(axis=1).sum()) > best:
            index, best = [root, *inside[values.argmax(axis=1)]], total
    return index, best


def fitting_pairs(corners: Any, scores: Any, prior: Any, best_parts: Callable[..., Any]) -> Any:
    """List the pairs that fit, and score only those: the best way, unless compiled for a GPU.

    `best_parts` is the function of that name, eager or compiled.
    """
    blocks = corners.split(max(1, _PAIRS_AT_ONCE[corners.device.type] // corners.shape[1]), dim=1)
    parts = torch.cat([best_parts(roots, corners, scores[1:], prior) for roots in blocks], dim=1)
    score, root = (scores[0] + parts.sum(dim=0)).max(dim=0)
    chosen = corners[:, root, None]
    values = _values(chosen, corners, scores[1:], prior)
    index = values.masked_fill(~_fits(chosen, corners), -torch.inf).argmax(dim=1)
    return torch.cat([root[None], index]), score


def best_parts(roots: Any, corners: Any, scores: Any, prior: Any) -> Any:
    """Each part's best score for each of a block of roots."""
    root, part = _fits(roots[:, :, None], corners).nonzero(as_tuple=True)
    root_corners, part_corners = roots.index_select(1, root), corners.index_select(1, part)
    values = _values(root_corners, part_corners, scores.index_select(1, part), prior)
    best = scores.new_full((len(scores), roots.shape[1]), -torch.inf)
    return best.scatter_reduce(1, root.expand_as(values), values, "amax")


def all_pairs(corners: Any, scores: Any, prior: Any) -> Any:
    """Score every pair of a whole batch, for `torch.compile` to fuse on a GPU.

    `corners` is [4, images, windows] and `scores` is [slots, images, windows].
    """
    parts = _unrolled_values(corners, corners, scores[1:], prior).amax(dim=-1)
    score, root = (scores[0] + parts.sum(dim=0)).max(dim=-1)
    chosen = corners.gather(2, root[None, :, None].expand(4, -1, 1))
    index = _unrolled_values(chosen, corners, scores[1:], prior)[:, :, 0].argmax(dim=-1)
    return torch.cat([root[None], index]).T, score


def _unrolled_values(roots: Any, corners: Any, scores: Any, prior: Any) -> Any:
    """[parts, images, roots, windows]"""
    roots, corners, values = roots[..., None], corners[:, :, None], scores[:, :, None]
    if prior is not None:
        matrix, offset, peak = prior
        parts, components = peak.shape[:2]
        matrix, offset = (x.view(parts, components, 4, -1, 1, 1, 1) for x in (matrix, offset))
        geometry, logs = _geometry(roots, corners), []
        for k in range(components):
            rows = [sum(matrix[:, k, i, j] * geometry[j] for j in range(i + 1)) for i in range(4)]
            squares = sum((row - offset[:, k, i, 0]) ** 2 for i, row in enumerate(rows))
            logs.append(peak[:, k, None, None] - squares)
        top = logs[0]
        for log in logs[1:]:
            top = torch.maximum(top, log)
        rest = torch.log(sum(torch.exp(log - top) for log in logs)) if components > 1 else 0
        values = values + ALPHA * (top + rest)
    return torch.where(_fits(roots, corners), values, -torch.inf)


def _fits(root: Any, part: Any) -> Any:
    near = (part[0] >= root[0] - EPSILON) & (part[1] >= root[1] - EPSILON)
    return near & (part[2] <= root[2] + EPSILON) & (part[3] <= root[3] + EPSILON)


def _geometry(root: Any, part: Any) -> list[Any]:
    scales = [1 / (root[2 + i] - root[i]) for i in range(2)]
    centre = [((part[i] + part[2 + i]) / 2 - root[i]) * scales[i] for i in range(2)]
    return centre + [(part[2 + i] - part[i]) * scales[i] for i in range(2)]


def _values(root: Any, part: Any, scores: Any, prior: Any) -> Any:
    if prior is None:
        return scores
    matrix, offset, peak = prior
    residuals = torch.addmm(offset, matrix, torch.stack(_geometry(root, part)), beta=-1)
    logs = peak - residuals.square().view(*peak.shape[:2], 4, -1).sum(dim=2)
    if peak.shape[1] == 1:
        return scores + ALPHA * logs[:, 0]
    # Clamping changes nothing in float32, and spares exp its slow path for denormal results.
    top = logs.amax(dim=1)
    return scores + ALPHA * (top + (logs - top[:, None]).clamp(min=-80).exp().sum(dim=1).log())
