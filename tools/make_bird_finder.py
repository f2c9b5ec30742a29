"""Make the part finder that `--parts-from birds` uses, from any CUB folder."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from prcnn_jax.cli import options as o
from prcnn_jax.cli.running import script
from prcnn_jax.cli.studying import study_of
from prcnn_jax.model.packing import pack_finder
from prcnn_jax.pipeline.stored import SHIPPED_FOLDER
from prcnn_jax.storage.bundle import Bundle
from prcnn_jax.storage.model_folder import save_folder

# It will meet birds of shapes that it was not shown, so its views depart far from the photos.
SETTINGS = ["learned.augmentation=1", "learned.views=4200", "learned.steps=8000"]


def main(
    data: o.Cub = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where the finder goes.")] = SHIPPED_FOLDER,
    run: Annotated[Path, Option(metavar="DIR", help="For the cache.")] = Path("runs/bird-finder"),
    settings: o.Settings = None,
    weights: o.Weights = None,
    platform: o.Platform = None,
) -> None:
    """Train the proposal head and the prior on the training split, and store them alone."""
    config = o.configure("fast", [*SETTINGS, *(settings or [])], weights)
    with study_of(data, run, [config], platform, None) as (study, dataset):
        facts, arrays = pack_finder(study.finder(dataset, config))
    halved = {k: v.astype(np.float16) if k.startswith("scorer/") else v for k, v in arrays.items()}
    trained_on = {"photos": len(dataset.split("train")), "classes": dataset.classes}
    save_folder(out, Bundle(facts | {"trained_on": trained_on}, halved))
    print(f"{out}: {sum(path.stat().st_size for path in out.iterdir()):,} bytes")


if __name__ == "__main__":
    script(main)
