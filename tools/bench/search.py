"""The geometric search on real windows and scores: priors, sizes, batches and the worst case."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import torch

from prcnn_jax.detect.search import search, search_all_triples

from . import search_baselines as peers
from .harness import Case, Options, Target, to_numpy
from .search_sample import Scene, load_prior, load_sample, resized, worst_for_pruning

_BUCKET = 512
_compiled = functools.cache(functools.partial(torch.compile, dynamic=True))


def cases(options: Options) -> Iterator[Case]:
    sample = load_sample()
    both = functools.partial(_both, options)
    if options.quick:
        yield from both("mg, 100 windows", "mg", [[resized(sample[0], 100)]])
        return
    photos = [[scene] for scene in sample]
    typical = f"{np.median([len(scene.boxes) for scene in sample]):.0f} windows"
    over_torch = [Target(2, "PyTorch")]
    if not options.on_cpu:
        over_torch = [Target(10, "PyTorch eager"), Target(2, "PyTorch compiled")]
    headline = [Target(20, "NumPy"), *over_torch]
    yield from both(f"mg, {typical}, 20 photos", "mg", photos, headline, [Target(100, "NumPy")])
    batch = [resized(scene, 2000) for scene in sample] * (1 if options.on_cpu else 8)
    rate = [] if options.on_cpu else [Target(rate=20_000)]
    yield from both(f"mg, 2000 windows, batch of {len(batch)}", "mg", [batch], rate)
    if options.brief:
        return
    for prior in ("box", "np"):
        yield from both(f"{prior}, {typical}, 20 photos", prior, photos)
    flat = [[worst_for_pruning(scene)] for scene in sample[:5]]
    yield from both("mg, equal scores (pruning's worst case), 5 photos", "mg", flat)
    for windows in (100, 200, 500, 5000, 20_000):
        memory = [Target(peak_bytes=2e9)] if windows == 20_000 else []
        yield from both(
            f"mg, {windows} windows", "mg", [[resized(sample[0], windows)]], memory, memory
        )


def _both(
    options: Options,
    size: str,
    prior_name: str,
    batches: list[list[Scene]],
    targets: Sequence[Target] = (),
    pruned_targets: Sequence[Target] = (),
) -> Iterator[Case]:
    """The unpruned and the pruned search of each batch. Every library's input is on its device."""
    prior = load_prior(prior_name)
    terms = prior and peers.gaussian_terms(*prior)
    arrays = [[(s.boxes.T.copy(), s.log_scores.copy(), terms) for s in batch] for batch in batches]
    tensors = jax.tree.map(lambda x: torch.tensor(x, device=options.torch_device), arrays)
    padded, prior = jax.device_put(([_padded(batch) for batch in batches], prior))

    def ours(function: Callable[..., Any], **settings: Any) -> Callable[[int], Any]:
        return lambda i: function(
            *padded[i][:2], prior, peers.ALPHA, peers.EPSILON, padded[i][2], **settings
        )

    def each_image(best_parts: Callable[..., Any]) -> Callable[[int], Any]:
        one = functools.partial(peers.fitting_pairs, best_parts=best_parts)
        return lambda i: _stacked([one(*image) for image in tensors[i]])

    baselines = {
        "NumPy loop": lambda i: list(zip(*(peers.numpy_loop(*x) for x in arrays[i]), strict=True)),
        "PyTorch eager": each_image(peers.best_parts),
    }
    if options.on_cpu and options.compiles_torch:
        baselines["PyTorch compiled"] = each_image(_compiled(peers.best_parts))
    elif options.compiles_torch:
        whole = [
            [*(torch.stack([x[k] for x in batch], dim=1) for k in (0, 1)), batch[0][2]]
            for batch in tensors
        ]
        baselines["PyTorch compiled"] = lambda i: _compiled(peers.all_pairs)(*whole[i])
    if len(batches[0][0].boxes) <= 200:
        baselines["all triples in JAX"] = ours(search_all_triples)
    for name, prune, goals in (("search", False, targets), ("search_pruned", True, pruned_targets)):
        if prune and not options.on_cpu:  # An accelerator tries every pair either way.
            continue
        yield Case(
            name,
            size,
            ours(search, prune=prune),
            baselines,
            _same_choice,
            goals,
            items=len(batches[0]),
            inputs=[(i,) for i in range(len(batches))],
            never_compile=["NumPy loop", "PyTorch eager"],
        )


def _padded(batch: list[Scene]) -> tuple[np.ndarray, ...]:
    """Boxes, scores and their mask, padded to one of a few sizes, as a caller would."""
    most = max(len(scene.boxes) for scene in batch)
    extras = [most + (-most % _BUCKET if most > _BUCKET else 0) - len(s.boxes) for s in batch]
    rows = [
        (np.pad(b, ((0, n), (0, 0))), np.pad(s, ((0, 0), (0, n))), np.arange(len(b) + n) < len(b))
        for (b, s), n in zip(batch, extras, strict=True)
    ]
    return tuple(map(np.stack, zip(*rows, strict=True)))


def _stacked(answers: list[Any]) -> list[Any]:
    return [torch.stack(column) for column in zip(*answers, strict=True)]


def _same_choice(ours: Any, theirs: Any) -> bool:
    index, score = map(to_numpy, theirs)
    return np.array_equal(ours.index, index) and np.allclose(ours.score, score, atol=1e-4)
