"""A backbone with its parameters: what the rest of the package knows of a network."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float

from prcnn_jax.core.errors import InputError
from prcnn_jax.nets.alexnet.module import AlexNet
from prcnn_jax.nets.vit.layers import pack_stack
from prcnn_jax.nets.vit.module import ViT

type Backbone = AlexNet | ViT

_FAMILIES: dict[str, type[Backbone]] = {"alexnet": AlexNet, "dinov2": ViT}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Pixels are RGB from 0 to 255, and features are float32."""

    module: Backbone = field(metadata={"static": True})
    params: dict[str, Any]

    @classmethod
    def restore(cls, architecture: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        """The inverse of `export`."""
        fields = dict(architecture)
        if (family := fields.pop("family")) not in _FAMILIES:
            raise InputError(f"A {family} network is unknown to this release. Upgrade prcnn_jax.")
        module = _FAMILIES[family].for_weights(arrays, **fields)
        return cls(module, unflatten_dict(dict(arrays), sep="."))

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The architecture as JSON, and the parameters under names such as "conv1.kernel"."""
        return self.module.architecture(), jax.device_get(flatten_dict(self.params, sep="."))

    @cached_property
    def digest(self) -> str:
        """A SHA-256 of the content, whatever kind of file it came from."""
        architecture, arrays = self.export()
        digest = hashlib.sha256(repr(sorted(architecture.items())).encode())
        for name in sorted(arrays):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(arrays[name]).data)
        return digest.hexdigest()

    def with_dtype(self, dtype: Any) -> Self:
        """A copy for inference whose products take `dtype`, with its kernels already rounded."""

        def cast(path: Any, array: np.ndarray) -> np.ndarray:
            return pack_stack(np.asarray(array, dtype)) if path[-1].key == "kernel" else array

        module = self.module.clone(dtype=jnp.dtype(dtype))
        return type(self)(module, jax.tree.map_with_path(cast, self.params))

    def without_fc6(self) -> Self:
        """A copy that describes crops by pool5, if this is an AlexNet."""
        return type(self)(self.module.without_fc6(), self.params)

    def embed(self, crops: Float[Array, "b s s 3"]) -> Float[Array, "b d"]:
        """The top layer for whole crops: fc6, pool5 or the class token."""
        return self._apply("__call__", crops)

    def feature_map(self, pixels: Float[Array, "b h w 3"]) -> Float[Array, "b rows columns c"]:
        """The last spatial layer, for input of any size: conv5, or the patch tokens."""
        return self._apply("feature_map", pixels)

    def from_pooled(self, pooled: Float[Array, "n s s c"]) -> Float[Array, "n d"]:
        """The top layer for cells that were sampled from a feature map."""
        return self._apply("from_pooled", pooled)

    def _apply(self, method: str, inputs: Array) -> Any:
        return self.module.apply({"params": self.params}, inputs, method=method)
