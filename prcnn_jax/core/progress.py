"""Progress bars with time left, and each stage's rate."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich import progress as bars
from rich.console import Console

from prcnn_jax.core.records import StageTime

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_LOG_LINE_SECONDS = 60


class Meter:
    """One running stage."""

    def __init__(self, bar: bars.Progress, name: str, total: int, quiet: bool) -> None:
        self._bar, self._name, self._total, self._quiet = bar, name, total, quiet
        self._task = bar.add_task(name, total=total or None)
        self.started = self._logged = time.perf_counter()
        self.count = 0
        self.waited_seconds = 0.0

    def advance(self, count: int = 1) -> None:
        self.count += count
        self._bar.advance(self._task, count)
        now = time.perf_counter()
        # A log file shows no bar, so it gets a line now and then.
        if not (self._quiet or console.is_terminal) and now - self._logged > _LOG_LINE_SECONDS:
            self._logged = now
            left = (now - self.started) * (self._total - self.count) / max(self.count, 1)
            console.print(f"{self._name}: {self.count} of {self._total}, {left:.0f} s left")

    def waiting_on[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Pass `items` through, counting the time that they take to arrive."""
        asked = time.perf_counter()
        for item in items:
            self.waited_seconds += time.perf_counter() - asked
            yield item
            asked = time.perf_counter()


@dataclass
class Progress:
    quiet: bool = False
    times: list[StageTime] = field(default_factory=list)

    def say(self, message: str) -> None:
        if not self.quiet:
            console.print(message)

    @contextmanager
    def stage(self, name: str, total: int = 0, unit: str = "") -> Iterator[Meter]:
        with bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=self.quiet or not console.is_terminal,
        ) as bar:
            meter = Meter(bar, name, total, self.quiet)
            yield meter
        seconds = time.perf_counter() - meter.started
        self.times.append(StageTime(name, seconds, meter.count, unit, meter.waited_seconds))
        rate = (
            f", {meter.count / seconds:,.1f} {unit}/s, "
            f"{meter.waited_seconds / seconds:.0%} waiting for input"
        )
        self.say(f"{name}: {seconds:.1f} s{rate if meter.count else ''}")

    def cached(self, name: str) -> None:
        if all(stage.name != name for stage in self.times):
            self.times.append(StageTime(name, 0.0, cached=True))
            self.say(f"{name}: cached")
