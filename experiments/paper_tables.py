"""The paper's tables from your own run: accuracy, PCP and proposal recall."""

from typing import Any

from common import cell, publish, study_of, table

from prcnn_jax import Dataset
from prcnn_jax.cli import options as o
from prcnn_jax.cli.entry import script

PRIORS = ("null", "box", "mg", "np")
WITH_PARTS = {"box unknown": "box_unknown", "box given": "box_given", "oracle": "oracle"}
WITHOUT_PARTS = {
    "box unknown": "object_box_unknown",
    "box given": "object_box_given",
    "whole photo": "whole_photo",
}
RERUN = "a public rerun of the authors' code"
PUBLISHED = [
    ("np", "box unknown", 73.89, "the paper"),
    ("np", "box unknown", 73.23, RERUN),
    ("mg", "box unknown", 72.95, RERUN),
    ("box", "box unknown", 72.73, RERUN),
    ("np", "box given", 76.4, "the paper's best prior, as surveys quote it"),
    ("np", "oracle", 82.02, RERUN),
]

Runs = dict[str, dict[str, dict[str, Any]]]
"""Results by network (`frozen`, `fine-tuned`), then by prior."""


def main(
    data: o.Cub = None,
    out: o.Out = o.CUB_RUN,
    recipe: o.Recipe = "paper",
    settings: o.Settings = None,
    weights: o.Weights = None,
    platform: o.Platform = None,
    devices: o.DeviceCount = None,
) -> None:
    """Every prior, with and without fine-tuning, into RUN/experiments/paper_tables.md."""
    config = o.configure(recipe, settings, weights)
    networks = {"frozen": config.set({"finetune.steps": 0})}
    if config.finetune.steps != 0:
        networks["fine-tuned"] = config
    with study_of(data, out, [config], platform, devices) as (study, dataset):
        study.require_boxes(dataset)
        runs = {
            name: {
                prior: study.run(dataset, own.set({"search.prior": prior}))[1] for prior in PRIORS
            }
            for name, own in networks.items()
        }
    publish(out / "experiments" / "paper_tables", dataset, tables(runs, dataset), runs)


def tables(runs: Runs, dataset: Dataset) -> list[str]:
    def accuracy(title: str, columns: dict[str, str]) -> str:
        rows = [
            [network, prior, *(cell(results["accuracy"].get(key)) for key in columns.values())]
            for network, by_prior in runs.items()
            for prior, results in by_prior.items()
        ]
        return table(title, ["networks", "prior", *columns], rows)

    # Fine-tuning changes only the classifier's networks, so the boxes are the same with it.
    finding = runs["frozen"]
    pcp = [
        [box, prior, *map(cell, results["pcp"][f"box_{box}"].values())]
        for box in ("unknown", "given")
        for prior, results in finding.items()
    ]
    recall = [[slot, *map(cell, at.values())] for slot, at in finding["box"]["recall"].items()]
    made = [
        accuracy("Accuracy", WITH_PARTS),
        accuracy("Accuracy without part features", WITHOUT_PARTS),
        table("PCP", ["box", "prior", *dataset.slots], pcp),
        table("Proposal recall", ["part", "IoU 0.5", "IoU 0.6", "IoU 0.7"], recall),
    ]
    if is_full_cub(dataset) and "fine-tuned" in runs:
        ours = runs["fine-tuned"]
        rows = [
            [prior, box, cell(ours[prior]["accuracy"][WITH_PARTS[box]]), f"{figure}", source]
            for prior, box, figure, source in PUBLISHED
        ]
        header = ["prior", "condition", "this run", "published", "source"]
        made.append(table("Fine-tuned, beside published figures", header, rows))
    return made


def is_full_cub(dataset: Dataset) -> bool:
    sizes = len(dataset.classes), len(dataset.split("train")), len(dataset.split("test"))
    ends = dataset.classes[0], dataset.classes[-1]
    return sizes == (200, 5994, 5794) and ends == (
        "001.Black_footed_Albatross",
        "200.Common_Yellowthroat",
    )


if __name__ == "__main__":
    script(main)
