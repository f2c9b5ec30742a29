"""Options that several commands and the experiment scripts share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from prcnn_jax.core.config import Config
from prcnn_jax.core.errors import InputError

Data = Annotated[
    Path,
    Argument(
        metavar="DATA", help="A CUB folder, a COCO .json, a .csv, or a folder of class folders."
    ),
]
Cub = Annotated[
    Path | None,
    Option(
        "--data", metavar="DIR", help="A CUB folder, or other DATA; by default CUB is downloaded."
    ),
]
CUB_RUN = Path("runs/cub")
Run = Annotated[Path, Argument(metavar="RUN", help="A finished run, or its model folder.")]
Out = Annotated[
    Path, Option(metavar="RUN", help="The run's folder. The same command resumes in it.")
]
Recipe = Annotated[str, Option(metavar="NAME", help="paper, fast or accurate.")]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="Change a setting, as in search.prior=mg. Repeatable."
    ),
]
Weights = Annotated[
    Path | None,
    Option(metavar="FILE", help="The backbone's weights: .pth, .safetensors or CaffeNet's .onnx."),
]
Parts = Annotated[
    Path | None,
    Option(metavar="FILE", help='TOML that groups keypoints into parts: head = ["nose", "eye"].'),
]
PartPadding = Annotated[
    float | None, Option(help="How much a part's box is grown beyond its keypoints.")
]
MinPoints = Annotated[int | None, Option(help="The visible keypoints that a part needs.")]
PartsFrom = Annotated[
    str | None,
    Option(metavar="RUN", help="Reuse a model's part finder, or `birds`, the one in the package."),
]
Platform = Annotated[
    str | None, Option(metavar="cpu|gpu|tpu", help="By default the best one present.")
]
DeviceCount = Annotated[
    int | None, Option("--devices", metavar="N", help="How many devices; by default all.")
]
Profile = Annotated[bool, Option("--profile", help="Write a JAX trace to RUN/profile.")]
Distributed = Annotated[
    bool, Option("--distributed", help="Join the other hosts of this Slurm job or TPU pod.")
]
Coordinator = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Join several hosts by hand: host 0's address.")
]
Processes = Annotated[int | None, Option(metavar="N", help="With --coordinator: how many hosts.")]
ProcessId = Annotated[
    int | None, Option(metavar="I", help="With --coordinator: this host's number.")
]


def require_data(data: Path | None) -> None:
    if data is not None and not data.exists():
        raise InputError(
            f"{data}: no such file or folder. Give a CUB folder, a COCO .json, a .csv, "
            "or a folder of class folders."
        )


def configure(recipe: str, settings: list[str] | None, weights: Path | None) -> Config:
    return Config.recipe(recipe).set(
        [*([f"weights={weights}"] if weights else []), *(settings or [])]
    )
