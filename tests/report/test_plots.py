from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from prcnn_jax.core.errors import InputError
from prcnn_jax.report import plots


def test_names_appear_as_typed_and_log_ticks_as_numbers(tmp_path, names):
    series = {name: ([0.1, 10.0], [index, 1]) for index, name in enumerate(names)}
    panels = [
        plots.Panel("$a$", "$b$", "$c$", series, log_x=True),
        plots.Panel("one", "x", "y", {"point": ([1], [2]), "gap": ([1, 2], [None, 3])}),
    ]
    plots.line_chart(tmp_path / "chart.svg", panels)
    texts = {
        text.strip() for text in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()
    }
    assert {*names, "$a$", "$b$", "$c$", "0.1", "10", "point"} <= texts
    plots.line_chart(tmp_path / "chart.png", panels)
    assert Image.open(tmp_path / "chart.png").format == "PNG"
    with pytest.raises(InputError, match=r"\.png or \.svg"):
        plots.line_chart(tmp_path / "chart.jpg", panels)


def test_an_ellipse_lies_two_deviations_from_its_mean():
    factor = np.random.default_rng(0).normal(size=(4, 4)) / 10
    mean, covariance = np.array([0.3, 0.2, 0.1, 0.1]), factor @ factor.T
    axes = Figure().add_subplot()
    plots._draw_mixture(axes, [1.0, 0.0], [mean, mean], [covariance, covariance])
    (ellipse,) = axes.patches
    turns = np.linspace(0, 6, 9)
    rim = ellipse.get_patch_transform().transform(np.c_[np.cos(turns), np.sin(turns)]) - mean[:2]
    distances = np.einsum("ni,ij,nj->n", rim, np.linalg.inv(covariance[:2, :2]), rim)
    np.testing.assert_allclose(distances, 2**2)
