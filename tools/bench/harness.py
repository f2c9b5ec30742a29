"""What a stage yields, and how it is timed."""

import functools
import statistics
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import psutil

Function = Callable[..., Any]


@dataclass(frozen=True)
class Options:
    device: Any
    """The JAX device, which is also the default one while a stage runs."""
    quick: bool = False
    """Small sizes, and no `torch.compile`."""
    brief: bool = False
    """Only the headline sizes, and no `torch.compile`."""

    @property
    def compiles_torch(self) -> bool:
        return not (self.quick or self.brief)

    @property
    def on_cpu(self) -> bool:
        return bool(self.device.platform == "cpu")

    @property
    def torch_device(self) -> str:
        return "cuda" if self.device.platform == "gpu" else "cpu"


@dataclass(frozen=True)
class Target:
    """Give one of `speedup`, `rate` and `peak_bytes`."""

    speedup: float | None = None
    over: str = ""
    """The speedup is over the fastest baseline whose name starts with this."""
    rate: float | None = None
    """Items a second."""
    peak_bytes: float | None = None


def close(tolerance: float = 1e-3) -> Callable[[Any, Any], bool]:
    """Agreement of each array to within `tolerance` of its largest value."""

    def agree(ours: Any, theirs: Any) -> bool:
        pairs = zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True)
        return all(
            a.shape == b.shape and np.abs(a - b).max() <= tolerance * np.abs(a).max()
            for a, b in ((to_numpy(a), to_numpy(b)) for a, b in pairs)
        )

    return agree


@dataclass(frozen=True)
class Case:
    """One row of the table. Functions return JAX, NumPy or PyTorch arrays, which are waited for."""

    name: str
    size: str
    ours: Function
    baselines: Mapping[str, Function]
    agree: Callable[[Any, Any], bool] | None = field(default_factory=close)
    """Given our first answer and a baseline's. None where they are meant to differ."""
    targets: Sequence[Target] = ()
    items: int = 1
    """How many photos, boxes or rows one call handles."""
    flops: float | None = None
    """Of one call, where it is mostly matrix products."""
    dtype: str = "float32"
    """Of those products."""
    inputs: Sequence[tuple] = ((),)
    """The arguments of each call, when the time is a median over several inputs."""
    never_compile: Collection[str] = ()
    """Baselines that need no warm-up, so that a slow one runs only once."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    spread: float
    """The interquartile range over the median."""
    first_seconds: float
    answers: list[Any]


def to_numpy(array: Any) -> np.ndarray:
    return np.asarray(
        array.detach().cpu().float() if hasattr(array, "detach") else array, "float32"
    )


def torch_variants(function: Function, options: Options, **settings: Any) -> dict[str, Function]:
    """A PyTorch baseline, eager and compiled with `settings`."""
    import torch

    variants = {"PyTorch eager": function}
    if options.compiles_torch:
        variants["PyTorch compiled"] = torch.compile(function, **settings)
    return variants


def measure(cases: Iterable[Case], options: Options) -> Iterator[dict[str, Any]]:
    """A row for each case. A baseline that the case before also had is not timed again."""
    budget = 0.1 if options.quick else 1.0
    known: dict[tuple[Function, str], Timing] = {}
    for case in cases:
        with _memory_growth(options.device) as growth:
            ours = _time(case.ours, case.inputs, budget)
        theirs = {
            name: known.get((function, case.size))
            or _time(function, case.inputs, budget, name not in case.never_compile)
            for name, function in case.baselines.items()
        }
        known = {(case.baselines[name], case.size): timing for name, timing in theirs.items()}
        yield _row(case, ours, theirs, max(growth), options)


def _row(
    case: Case, ours: Timing, theirs: dict[str, Timing], growth: int, options: Options
) -> dict[str, Any]:
    seconds = {name: timing.seconds for name, timing in theirs.items()}
    fastest = min(seconds, key=seconds.__getitem__, default=None)
    answer_bytes = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(ours.answers[0]))
    row = {
        "name": case.name,
        "size": case.size,
        "seconds": ours.seconds,
        "baseline": fastest,
        "baseline_seconds": seconds[fastest] if fastest else None,
        "peak_bytes": max(growth, answer_bytes),
        "device": options.device.device_kind,
        "spread": ours.spread,
        "compile_seconds": max(ours.first_seconds - ours.seconds, 0),
        "items_per_second": case.items / ours.seconds,
        "share_of_peak": case.flops
        and case.flops / ours.seconds / _peak_flops(case.dtype, options),
        "baselines": seconds,
        "disagree": [
            name
            for name, timing in theirs.items()
            if case.agree and not all(map(case.agree, ours.answers, timing.answers))
        ],
    }
    return row | {"targets": [verdict for t in case.targets if (verdict := _judge(t, row))]}


def _judge(target: Target, row: dict[str, Any]) -> dict[str, Any] | None:
    if target.peak_bytes is not None:
        goal, met = f"under {target.peak_bytes / 1e9:g} GB", row["peak_bytes"] < target.peak_bytes
        return {"goal": goal, "reached": f"{row['peak_bytes'] / 1e9:.2f} GB", "met": met}
    if target.rate is not None:
        rate = row["items_per_second"]
        return {
            "goal": f"{target.rate:,g}/s",
            "reached": f"{rate:,.0f}/s",
            "met": rate >= target.rate,
        }
    rivals = [s for name, s in row["baselines"].items() if name.startswith(target.over)]
    if not rivals:
        return None
    speedup, goal = min(rivals) / row["seconds"], f"{target.speedup:g}x {target.over}".strip()
    return {"goal": goal, "reached": f"{speedup:.2f}x", "met": speedup >= target.speedup}


def _time(function: Function, inputs: Sequence[tuple], budget: float, warm: bool = True) -> Timing:
    def timed(arguments: tuple) -> tuple[float, Any]:
        started = time.perf_counter()
        answer = jax.block_until_ready(function(*arguments))
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - started, answer

    first, answers = zip(*map(timed, inputs), strict=True)
    rounds: list[Sequence[float]] = [] if warm or sum(first) < budget else [first]
    spent = sum(map(sum, rounds))
    while (spent < budget and len(rounds) < 500) or (spent < 3 * budget and len(rounds) < 3):
        rounds.append([timed(arguments)[0] for arguments in inputs])
        spent += sum(rounds[-1])
    low, high = np.percentile(rounds, [25, 75])
    seconds = statistics.median(np.median(rounds, axis=0).tolist())
    return Timing(seconds, float(high - low) / seconds, first[0], list(answers))


@contextmanager
def _memory_growth(device: Any) -> Iterator[list[int]]:
    """Samples of how far memory has grown: the device's, or on a CPU the process's."""
    process, done, samples = psutil.Process(), threading.Event(), [0]

    def used() -> int:
        return int((device.memory_stats() or {}).get("bytes_in_use") or process.memory_info().rss)

    def watch(before: int) -> None:
        while not done.wait(0.005):
            samples.append(used() - before)

    watcher = threading.Thread(target=watch, args=(used(),))
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()


@functools.cache
def _peak_flops(dtype: str, options: Options) -> float:
    """The rate of a large square product on this device."""
    side = 2048 if options.on_cpu else 8192
    square = jax.device_put(np.random.default_rng(0).random((side, side)).astype(dtype))
    product = jax.jit(
        lambda x: jax.numpy.matmul(x, x, precision="highest", preferred_element_type="float32")
    )
    return 2 * side**3 / _time(product, [(square,)], 0.3).seconds
