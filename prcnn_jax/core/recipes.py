"""A recipe is a set of changes to the paper's settings."""

from typing import Any

_FAST = {
    "backbone": "dinov2-small",
    "proposals.method": "learned",
    "features.pooling": "shared",
    "search.prior": "mg",
    "finetune.steps": 0,
    "classifier.method": "lda",
    "classifier.crops": "square",
    "classifier.views": 2,
}

RECIPES: dict[str, dict[str, Any]] = {
    "paper": {},
    "fast": _FAST,
    "accurate": _FAST
    | {"backbone": "dinov2-base", "proposals.backbone": "dinov2-small", "features.crop_size": 252},
}
