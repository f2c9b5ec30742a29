"""Every kernel lowers for accelerators, by the path that it takes there."""

import functools
import re

import jax
import pytest

from prcnn_jax.core.hardware import forms_of
from prcnn_jax.detect.priors import MixturePrior, NeighbourIndex, neighbour_prior
from prcnn_jax.detect.search import search
from prcnn_jax.ops.gaussians import fit_mixture
from prcnn_jax.ops.pool import pool
from prcnn_jax.ops.svm import LinearSVM, decision
from prcnn_jax.ops.svm_dual import solve_dual
from prcnn_jax.ops.svm_primal import solve_primal
from prcnn_jax.ops.warp import warp


def array(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype)


def rounded_products(program):
    """The products that an accelerator is free to work out in TF32 or bfloat16."""
    products = re.findall(r"= stablehlo\.(?:dot_general|convolution).*", program)
    return [product for product in products if product.count("HIGHEST") < 2]


WARP = array(512, 512, 3, dtype="uint8"), array(4), array(64, 4)
PRIOR = MixturePrior(array(2, 4), array(2, 4, 4), array(2, 4, 4, 4))
SEARCH = array(100, 2000, 4), array(100, 3, 2000), PRIOR
ROWS = array(5000, 4096, dtype="float16")
INDEX = NeighbourIndex(ROWS, array(5000, 2, 4), array(5000, 2, dtype=bool))
KERNELS = {
    "warp": (lambda *x: warp(*x, 227, (1.0, 2.0, 3.0)), WARP),
    "antialiased warp": (lambda *x: warp(*x, 227, (1.0, 2.0, 3.0), True), WARP),
    "pool": (
        lambda maps, boxes: pool(maps, (1.0, 2.0), (8.0, 16.0), boxes, 6, 227),
        ([array(30, 30, 256), array(62, 62, 256)], array(2560, 4)),
    ),
    "decision": (decision, (LinearSVM(array(4096, 3), array(3), array(3, dtype=bool)), ROWS)),
    "primal SVM": (solve_primal, (ROWS, array(5000, 3))),
    "dual SVM": (solve_dual, (ROWS, array(5000, 200))),
    "EM": (
        lambda rows, mask: fit_mixture(rows, mask, 4, 1e-4, jax.random.key(0)),
        (array(600, 4), array(600, dtype=bool)),
    ),
    "neighbours": (functools.partial(neighbour_prior, neighbours=20), (INDEX, array(4096))),
    "search": (functools.partial(search, prune=False), SEARCH),
    "pruned search": (search, SEARCH),
}


@pytest.mark.parametrize("name", KERNELS)
def test_lowers_for_cuda_and_tpu_in_full_float32(name):
    function, arguments = KERNELS[name]
    with forms_of("tpu"):
        exported = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(*arguments)
    assert "lapack" not in exported.mlir_module()
    assert "callback" not in exported.mlir_module()
    assert not rounded_products(exported.mlir_module())
