"""Make the part finder that `--parts-from birds` uses, from any CUB folder."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

from prcnn_jax import Devices, Study, load_dataset
from prcnn_jax.cli import options as o
from prcnn_jax.cli.entry import script
from prcnn_jax.data.download import download_cub
from prcnn_jax.model.finder import Finder
from prcnn_jax.model.serialize import pack
from prcnn_jax.pipeline.reuse_finder import SHIPPED_FOLDER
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
    o.require_data(data)
    with Study.open(run, Devices.select(platform)) as study:
        study.check(config)
        dataset = load_dataset(data or download_cub(), progress=study.context.progress)
        finder = study.finder(dataset, config)
    trained_on = {"photos": len(dataset.split("train")), "classes": dataset.classes}
    save_finder(finder, out, config.for_finder().backbone, trained_on)
    print(f"{out}: {sum(path.stat().st_size for path in out.iterdir()):,} bytes")


def save_finder(finder: Finder, out: Path, backbone: str, trained_on: dict[str, Any]) -> None:
    """The backbone is not stored, only which one it must be. The head is halved in size."""
    facts, arrays = pack(
        {"finder": finder},
        finder.record,
        lambda network: Bundle({"backbone": backbone, "digest": network.digest}, {}),
    )
    halved = {k: v.astype(np.float16) if "/params/" in k else v for k, v in arrays.items()}
    save_folder(out, Bundle({"trained_on": trained_on} | facts, halved))


if __name__ == "__main__":
    script(main)
