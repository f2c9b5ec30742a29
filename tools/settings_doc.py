"""Print docs/settings.md from the settings themselves, so that the two cannot drift apart."""

import ast
import dataclasses
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

from prcnn_jax import Config
from prcnn_jax.core.recipes import RECIPES

OPENING = """# Settings

A recipe is a set of settings. Change any of them with `--set KEY=VALUE`, as often as needed, or in
Python with `Config.recipe("fast").set({"search.prior": "np"})`. `prcnn train` starts from `fast`
and `experiments/train_cub.py` from `paper`. A bad key or value is refused with what it may be.

Backbone, proposals and pooling combine freely. Some settings follow others, unless given too:

| when you set | these follow |
|---|---|
| `backbone` to the other family | `features.layer`, `features.crop_size`, `features.scales` |
| `proposals.method` | `proposals.limit` |
| `finetune.epochs` | `finetune.steps` becomes `none`, which turns fine-tuning on |

With `--parts-from`, `working_size` and the sections `proposals`, `learned`, `detectors` and
`search` are those that the finder was trained with.

Below, an empty cell is as the one to its left.
"""


def described(section: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each setting's name, and the docstring that follows its field."""
    definition: Any = ast.parse(inspect.getsource(section)).body[0]
    for field, after in itertools.pairwise(definition.body + definition.body[:1]):
        if isinstance(field, ast.AnnAssign):
            name = ast.unparse(field.target)
            if dataclasses.is_dataclass(default := getattr(section, name)):
                yield from described(type(default), f"{name}.")
            else:
                yield prefix + name, " ".join(ast.literal_eval(after.value).split())


def page() -> str:
    recipes = [Config.recipe(name).flat() for name in RECIPES]
    lines = [OPENING, f"| setting | {' | '.join(RECIPES)} | meaning |", "|---" * 5 + "|"]
    for name, meaning in described(Config):
        values = [str(recipe[name]).lower().strip("(,)").replace(" ", "") for recipe in recipes]
        cells = [new if new != old else "" for old, new in itertools.pairwise(["", *values])]
        lines.append(f"| `{name}` | {' | '.join(cells)} | {meaning} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
