"""The backbone that the settings name."""

from pathlib import Path

from prcnn_jax.core.config import Config
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.progress import Progress
from prcnn_jax.nets.alexnet.init import narrow_weights
from prcnn_jax.nets.alexnet.module import CONVOLUTIONS, Form, Weights, pool5_side
from prcnn_jax.nets.alexnet.weights import read_alexnet
from prcnn_jax.nets.download import RemoteFile, fetch
from prcnn_jax.nets.network import Network
from prcnn_jax.nets.vit.weights import load_vit

IMAGENET_ALEXNET = RemoteFile(
    "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
    244_408_911,
    "7be5be791159472b1fbf3c69796f7cb30dca7ad8466c2df70058c37116cdee02",
)


def load_backbone(config: Config, progress: Progress) -> Network:
    """The network before any fine-tuning, with no layer above `config.features.layer`."""
    if config.features.layer == "tokens":
        return load_vit(config.backbone, config.weights)
    needs_fc6 = config.features.layer == "fc6"
    form, weights = load_alexnet_weights(config, ("fc6",) if needs_fc6 else (), progress)
    if needs_fc6 and "fc6.kernel" not in weights:
        raise InputError(
            f"{config.weights} has no fc6 for crops of {config.features.crop_size} px, which "
            "features.layer=fc6 needs. Use --set features.layer=pool5, or a file that has it."
        )
    return Network.restore({"family": "alexnet", "form": form}, weights)


def load_alexnet_weights(
    config: Config, wanted: tuple[str, ...], progress: Progress
) -> tuple[Form, Weights]:
    """The convolutions, and those of the `wanted` fc layers that exist and fit the crops."""
    form: Form
    if config.weights is not None:
        form, weights = read_alexnet(Path(config.weights).expanduser(), wanted)
    elif config.backbone == "alexnet-narrow":
        form, weights = "torchvision", narrow_weights(config.features.crop_size, config.seed)
    elif config.backbone == "alexnet":
        form, weights = read_alexnet(fetch(IMAGENET_ALEXNET, progress), wanted)
    else:
        raise InputError(
            "CaffeNet's weights do not download themselves. Get caffenet-12.onnx from the "
            "ONNX model zoo (github.com/onnx/models), and pass it with --weights FILE."
        )
    fits = len(weights.get("fc6.kernel", ())) == pool5_size(form, weights, config)
    kept = (*CONVOLUTIONS, *wanted) if fits else CONVOLUTIONS
    return form, {name: array for name, array in weights.items() if name.split(".")[0] in kept}


def pool5_size(form: Form, weights: Weights, config: Config) -> int:
    return pool5_side(form, config.features.crop_size) ** 2 * len(weights["conv5.bias"])
