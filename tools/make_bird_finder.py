"""Make the part finder that `--parts-from birds` uses, from any CUB folder."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from prcnn_jax.cli import options as o
from prcnn_jax.cli.entry import script
from prcnn_jax.cli.experiments import study_of
from prcnn_jax.model.serialize import pack_finder, public_settings
from prcnn_jax.nets.network import Network
from prcnn_jax.pipeline.reuse_finder import SHIPPED_FOLDER
from prcnn_jax.storage.bundle import Bundle, join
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
        finder = study.finder(dataset, config)
    needed = []

    def number(network: Network) -> int:
        """The backbone is not shipped: only which one it must be."""
        needed.append({"backbone": config.for_finder().backbone, "digest": network.digest})
        return len(needed) - 1

    facts, arrays = pack_finder(finder, number)
    halved = {k: v.astype(np.float16) if k.startswith("scorer/") else v for k, v in arrays.items()}
    pieces = join({"networks": needed}, {"finder": Bundle(facts, halved)})
    trained_on = {"photos": len(dataset.split("train")), "classes": dataset.classes}
    about = {"trained_on": trained_on, "settings": public_settings(finder.record)}
    save_folder(out, join(about, {"pieces": pieces}))
    print(f"{out}: {sum(path.stat().st_size for path in out.iterdir()):,} bytes")


if __name__ == "__main__":
    script(main)
