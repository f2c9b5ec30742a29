"""The prior's weight alpha and the neighbour count K, by cross-validation on training photos."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from common import cell, publish, study_of, table, training_folds
from typer import Option

from prcnn_jax.cli import options as o
from prcnn_jax.cli.entry import script
from prcnn_jax.metrics import rate
from prcnn_jax.report.plots import Panel, line_chart

ALPHAS = (0.0, 0.03, 0.1, 0.3, 1.0)
NEIGHBOURS = (5, 10, 20, 40, 80)


def main(
    data: o.Cub = None,
    out: o.Out = o.CUB_RUN,
    recipe: o.Recipe = "paper",
    settings: o.Settings = None,
    weights: o.Weights = None,
    folds: Annotated[int, Option(min=2, help="Each fold trains the detectors once.")] = 2,
    alpha: Annotated[list[float] | None, Option(min=0, help="A value to try. Repeatable.")] = None,
    k: Annotated[list[int] | None, Option(min=1, help="A value to try. Repeatable.")] = None,
    platform: o.Platform = None,
    devices: o.DeviceCount = None,
) -> None:
    """Held-out PCP for each value, into RUN/experiments/sweep_priors.md and .png."""
    config = o.configure(recipe, settings, weights)
    sweeps: dict[str, tuple[str, str, Sequence[float]]] = {
        "alpha under mg": ("mg", "alpha", alpha or ALPHAS),
        "alpha under np": ("np", "alpha", alpha or ALPHAS),
        "K under np": ("np", "neighbours", k or NEIGHBOURS),
    }
    with study_of(data, out, [config], platform, devices) as (study, dataset):
        splits = training_folds(dataset, folds, config.seed)

        def held_out(changes: dict[str, Any]) -> dict[str, Any]:
            by_fold = [study.pcp(split, config.set(changes)) for split in splits]
            return {slot: pooled([fold[slot] for fold in by_fold]) for slot in dataset.slots}

        figures = {
            title: {v: held_out({"search.prior": prior, f"search.{name}": v}) for v in values}
            for title, (prior, name, values) in sweeps.items()
        }
    panels, tables = [], []
    for title, by_value in figures.items():
        series = {
            slot: (list(by_value), [100 * (pcp[slot]["value"] or 0) for pcp in by_value.values()])
            for slot in dataset.slots
        }
        panels.append(Panel(title, title.split()[0], "Held-out PCP (%)", series))
        rows = [[f"{value:g}", *map(cell, pcp.values())] for value, pcp in by_value.items()]
        tables.append(table(f"PCP by {title}", [title.split()[0], *dataset.slots], rows))
    line_chart(out / "experiments" / "sweep_priors.png", panels)
    publish(out / "experiments" / "sweep_priors", dataset, tables, figures)


def pooled(rates: list[dict[str, Any]]) -> dict[str, Any]:
    hits = sum(round((r["value"] or 0) * r["count"]) for r in rates)
    return rate(np.arange(sum(r["count"] for r in rates)) < hits)


if __name__ == "__main__":
    script(main)
