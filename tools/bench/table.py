"""The benchmark's rows as a Markdown table and as a plot."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

_COLUMNS = (
    "stage",
    "size",
    "median",
    "spread",
    "items/s",
    "compile",
    "memory",
    "of peak",
    "baselines",
    "against fastest",
    "targets",
)
HEADER = f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|"


def line(row: dict[str, Any]) -> str:
    baselines = [
        f"{name} {_duration(seconds)}{' (ANSWER DIFFERS)' * (name in row['disagree'])}"
        for name, seconds in sorted(row["baselines"].items(), key=lambda item: item[1])
    ]
    targets = [
        f"{t['goal']}: {'met' if t['met'] else 'MISSED'} ({t['reached']})" for t in row["targets"]
    ]
    cells = [
        row["name"],
        row["size"],
        _duration(row["seconds"]),
        f"{row['spread']:.0%}",
        f"{row['items_per_second']:,.1f}",
        f"{row['compile_seconds']:.1f} s",
        f"{row['peak_bytes'] / 1e6:,.0f} MB",
        f"{row['share_of_peak']:.0%}" if row["share_of_peak"] else "",
        "; ".join(baselines),
        f"{_speedup(row):.2f}x" if row["baseline"] else "",
        "; ".join(targets),
    ]
    return f"| {' | '.join(cells)} |"


def plot(rows: Sequence[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [row for row in reversed(rows) if row["baseline"]]
    figure = Figure(figsize=(9, 1.2 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [f"{row['name']}: {row['size']}" for row in rows],
        [_speedup(row) - 1 for row in rows],
        left=1,
        color=["#0072b2" if _speedup(row) >= 1 else "#d55e00" for row in rows],
    )
    axes.bar_label(bars, [f"{_speedup(r):.1f}x {r['baseline']}" for r in rows], padding=3, size=8)
    speedups = [1, *map(_speedup, rows)]
    axes.set(xscale="log", xlim=(min(speedups) / 5, max(speedups) * 8))
    axes.set_xlabel("speed against the fastest baseline")
    axes.set_title(", ".join({row["device"] for row in rows}))
    axes.axvline(1, color="black", linewidth=0.8)
    figure.savefig(path, dpi=130)


def _speedup(row: dict[str, Any]) -> float:
    return float(row["baseline_seconds"] / row["seconds"])


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"
