"""Cross-validation folds that are even in each class and keep each group together."""

import numpy as np
from jaxtyping import Bool, Int


def held_out_masks(
    labels: Int[np.ndarray, " n"], groups: np.ndarray, folds: int, rng: np.random.Generator
) -> list[Bool[np.ndarray, " n"]]:
    """What each fold holds out. Few groups give fewer folds, and a single group gives none."""
    _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
    if len(first) < 2:
        return []
    # Groups are dealt out like cards, class by class.
    order = np.lexsort((rng.random(len(first)), labels[first]))
    fold_of = np.argsort(order)[group_of] % folds
    return [fold_of == fold for fold in range(min(folds, len(first)))]
