"""Charts. Each is one small figure, so that a page can lay them out at any width."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from jaxtyping import Float
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, Rectangle

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.files import atomic
from prcnn_jax.report import style
from prcnn_jax.report.wording import printable

Values = Sequence[Any] | np.ndarray
Mixture = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Weights, means and covariances over a part's (cx, cy, w, h) relative to the root."""

_MARKERS = "osD^vP*X"
_DASHES = ("-", "--", "-.", ":")
_MOST_MARKED_POINTS = 16
_MOST_DOTS = 400
# Inside the axes, a legend's markers would pass for data.
_LEGEND_BELOW = {
    "loc": "upper center",
    "bbox_to_anchor": (0.5, -0.16),
    "ncols": 2,
    "frameon": False,
}
_SETTINGS = {
    "text.parse_math": False,
    "font.size": 10,
    "text.color": style.INK,
    "axes.edgecolor": style.GREY,
    "axes.labelcolor": style.GREY,
    "axes.titlelocation": "left",
    "axes.titlesize": 12,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": style.GREY,
    "ytick.color": style.GREY,
    "grid.color": style.FAINT,
    "legend.edgecolor": style.FAINT,
    "legend.fontsize": 9,
    "savefig.dpi": 150,
    # Text stays text, which a browser draws in any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "prcnn",
}


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    y_label: str
    series: Mapping[str, tuple[Values, Values]]
    """Name to x and y. A series of one point is a marker; a lone one needs no name."""
    log_x: bool = False


def line_chart(path: Path, panels: Sequence[Panel]) -> None:
    """Panels side by side, as PNG or SVG by the suffix of `path`."""
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("png", "svg"):
        raise InputError(f"{path}: a chart is written as .png or .svg. End the name in one.")
    text = "".join(f"{p.title}{p.x_label}{p.y_label}{''.join(p.series)}" for p in panels)
    with _styled(text), atomic(path) as temporary:
        figure = Figure((5 * len(panels), 4.6), layout="constrained")
        for index, panel in enumerate(panels):
            _draw_panel(figure.add_subplot(1, len(panels), index + 1), panel, _LEGEND_BELOW)
        figure.savefig(temporary, format=kind, metadata={"Date": None})


def panel_svg(panel: Panel) -> bytes:
    with _styled():
        axes = _small_axes()
        _draw_panel(axes, panel, {})
        return _svg(axes)


def calibration_svg(bins: Sequence[dict[str, Any]]) -> bytes:
    """How often answers were right against the probability that they gave."""
    stated, value, low, high = (
        100 * np.array([group[key] for group in bins])
        for key in ("probability", "value", "low", "high")
    )
    with _styled():
        axes = _small_axes()
        axes.axline((0, 0), slope=1, color=style.GREY, linestyle="--", linewidth=1)
        axes.vlines(stated, low, high, color=style.SKY)
        axes.plot(stated, value, "o", color=style.BLUE, markersize=5)
        axes.set(xlim=(-2, 102), ylim=(-2, 102), title="Stated against actual")
        axes.set(xlabel="Probability given (%)", ylabel="Answers that were right (%)")
        axes.grid()
        return _svg(axes)


def prior_svg(title: str, geometry: Float[np.ndarray, "n 4"], mixture: Mixture | None) -> bytes:
    """A part's training centres in the root's square, under a mixture or else the box rule."""
    with _styled():
        axes = Figure((2.8, 3.0)).add_axes((0.02, 0.02, 0.96, 0.88), aspect="equal")
        axes.set(xlim=(-0.15, 1.15), ylim=(1.15, -0.15))
        axes.set_title(printable(title), loc="center")
        axes.set_axis_off()
        axes.add_patch(Rectangle((0, 0), 1, 1, fill=False, edgecolor=style.INK, zorder=3))
        if mixture is not None:
            _draw_mixture(axes, *mixture)
        elif len(geometry):
            size = np.minimum(np.median(geometry[:, 2:], axis=0), 1)
            allowed = Rectangle(tuple(size / 2), *(1 - size), edgecolor=style.VERMILION, zorder=4)
            allowed.set_facecolor((style.ORANGE, 0.25))
            axes.add_patch(allowed)
        dots = geometry[:: len(geometry) // _MOST_DOTS + 1]
        axes.plot(dots[:, 0], dots[:, 1], "o", color=style.BLUE, alpha=0.5, ms=2.5, mew=0)
        return _svg(axes)


def _draw_mixture(axes: Axes, weights: Values, means: Values, covariances: Values) -> None:
    for weight, mean, covariance in zip(weights, means, covariances, strict=True):
        if weight > 0:
            variances, directions = np.linalg.eigh(covariance[:2, :2])
            width, height = 4 * np.sqrt(variances.clip(0))
            angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
            fill = (style.ORANGE, 0.08 + 0.22 * float(weight / max(weights)))
            spread = Ellipse(mean[:2], width, height, angle=angle, fc=fill, ec=style.VERMILION)
            axes.add_patch(spread).set_zorder(4)
            axes.plot(*mean[:2], "+", color=style.INK, zorder=5)


def _draw_panel(axes: Axes, panel: Panel, legend: Mapping[str, Any]) -> None:
    lines = []
    for index, (xs, ys) in enumerate(panel.series.values()):
        lines += axes.plot(
            xs,
            np.array(ys, float),
            color=style.ON_PAPER[index % len(style.ON_PAPER)],
            linestyle=_DASHES[index % len(_DASHES)] if len(xs) > 1 else "",
            marker=_MARKERS[index % len(_MARKERS)] if len(xs) <= _MOST_MARKED_POINTS else "",
            markersize=4 if len(xs) > 1 else 8,
        )
    axes.set(title=printable(panel.title), xlabel=panel.x_label, ylabel=panel.y_label)
    if panel.log_x:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        steps = (1,) if high > 300 * low else (1, 2, 5)
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=steps))
        # The default labels are formulas, which are switched off.
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.grid()
    if any(panel.series):
        # Names are set afterwards, since a legend drops those that begin with an underscore.
        labels = axes.legend(lines, ["-"] * len(lines), **legend).get_texts()
        for label, name in zip(labels, panel.series, strict=True):
            label.set_text(printable(name))


def _small_axes() -> Axes:
    return Figure((4.0, 3.1)).add_axes((0.16, 0.16, 0.81, 0.74))


def _svg(axes: Axes) -> bytes:
    figure, buffer = axes.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


@contextmanager
def _styled(text: str = "") -> Iterator[None]:
    """This project's look, whatever the user's matplotlibrc, with a font for `text` behind."""
    families = ["sans-serif"]
    if not text.isascii():
        font_manager.fontManager.addfont(file := style.font_file(text))
        families.append(font_manager.get_font(file).family_name)
    settings = _SETTINGS | {"font.family": families}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield
