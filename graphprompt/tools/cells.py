"""Checks and trains the runs of a sweep or a table, and computes statistics over their seeds."""

import itertools
import math
import statistics
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import scipy.stats

from graphprompt.config import Role, flatten, keys_with
from graphprompt.methods import Config, method_class
from graphprompt.runs.training import train
from graphprompt.runtime.devices import check_batch_size, say
from graphprompt.runtime.errors import Diverged, TrainingError, UserError
from graphprompt.training.metrics import read_metrics
from graphprompt.training.results import SOURCES
from graphprompt.training.run_folder import RunFolder

MOST_RUNS = 5000


class Cell(NamedTuple):
    """One run of a sweep or a table. Cells with the same `setting` differ only in their seed."""

    setting: tuple[str, ...]
    config: Config
    run: RunFolder

    def starts_from(self, other: "Cell") -> bool:
        values = flatten(self.config.model_dump())
        return str(other.run) in (values[key] for key in keys_with(self.config, Role.EARLIER_RUN))


class Estimate(NamedTuple):
    """A mean over seeds and its spread. The mean is None without values, the spread below two."""

    mean: float | None
    spread: float | None
    seeds: int

    def text(self, sign: str = "") -> str:
        """Formats as `mean ± spread`. With `sign="+"`, a positive mean gets a plus sign."""
        if self.mean is None:
            return "–"
        return f"{self.mean:{sign}.2f}" + ("" if self.spread is None else f" ± {self.spread:.2f}")


def combinations(*choices: Collection[str]) -> Iterator[tuple[str, ...]]:
    """The Cartesian product of the choices. Each element is a run, so too many are refused."""
    if math.prod(map(len, choices)) > MOST_RUNS:
        counts = " × ".join(f"{len(own):,}" for own in choices if len(own) > 1)
        raise UserError(
            f"That is {counts} runs, and one command takes at most {MOST_RUNS:,}. Divide it."
        )
    return itertools.product(*choices)


def check_trainable(config: Config) -> None:
    """Refuses a config that these devices or its method cannot train."""
    check_batch_size(config.train.batch_size, jax.device_count())
    method_class(config.method).task.check(config)


def with_earlier_runs(cells: Sequence[Cell], settings: Container[tuple[str, ...]]) -> list[Cell]:
    """The cells of these settings, and the earlier cells whose weights they start from."""
    chosen: list[Cell] = []
    for cell in reversed(cells):
        same_row = (later for later in chosen if later.setting[0] == cell.setting[0])
        if cell.setting in settings or any(later.starts_from(cell) for later in same_row):
            chosen.append(cell)
    return chosen[::-1]


def train_cells(cells: Sequence[Cell], tabulate: Callable[[], str]) -> str:
    """Trains the unfinished cells, calls `tabulate` after each, and returns the last table.

    The runs go seed by seed, so that an interrupted table still has pairs of runs to compare. A run
    that diverges is reported after the others have finished.
    """
    failures = []
    for number, cell in enumerate(sorted(cells, key=lambda cell: cell.config.seed), 1):
        say(f"run {number} of {len(cells)}: {cell.run}")
        if any(cell.starts_from(other) and not other.run.results() for other in cells):
            say("skipped, since the run that it starts from has not finished")
            continue
        try:
            train(cell.config, cell.run.path)
        except Diverged as error:
            failures.append(f"{cell.run}: {error}")
        table = tabulate()
        jax.clear_caches()  # or every run's programs would stay in memory
    if failures:
        say(table)
        raise TrainingError("\n".join([f"{len(failures)} of {len(cells)} runs failed.", *failures]))
    return table


class Finished:
    """The results of those cells that have finished, by setting and seed."""

    def __init__(self, cells: Iterable[Cell]) -> None:
        self.results: dict[tuple[str, ...], dict[int, dict]] = {}
        self._runs: list[Cell] = []
        for cell in cells:
            by_seed = self.results.setdefault(cell.setting, {})
            if results := cell.run.results():
                by_seed[cell.config.seed] = flatten(results)
                self._runs.append(cell)

    def mean(self, setting: tuple[str, ...], metric: str) -> Estimate:
        """A metric's mean in percent, with its sample standard deviation over the seeds."""
        return _estimate(list(self._percentages(setting, metric).values()), 1)

    def best_epoch(self, setting: tuple[str, ...], metric: str) -> Estimate:
        """Like `mean`, but for each run's best evaluation, and so selected with test labels."""
        curves = (read_metrics(cell.run) for cell in self._runs if cell.setting == setting)
        values = ([row[metric] for row in rows if row.get(metric) is not None] for rows in curves)
        return _estimate([100 * max(own) for own in values if own], 1)

    def gain(self, setting: tuple[str, ...], baseline: tuple[str, ...], metric: str) -> Estimate:
        """The mean gain over the baseline, paired by seed, with half of its 95% t interval."""
        own, other = (self._percentages(x, metric) for x in (setting, baseline))
        gains = [own[seed] - other[seed] for seed in own if seed in other and setting != baseline]
        count = max(len(gains), 2)
        return _estimate(gains, float(scipy.stats.t.ppf(0.975, count - 1)) / math.sqrt(count))

    def sources(self) -> str:
        """Lines that say on which images, and how, the metrics were measured."""
        runs = [run for by_seed in self.results.values() for run in by_seed.values()]
        stated = {
            fact: sorted({run[fact].partition(" (")[0] for run in runs if fact in run})
            for fact in SOURCES
        }
        if count := sum("unreadable" in run or "unreadable_in_training" in run for run in runs):
            stated["unreadable_images"] = [f"left out of {count} run(s); see their results.json"]
        return "".join(
            f"{fact.replace('_', ' ').capitalize()}: {'; '.join(values)}.\n"
            for fact, values in stated.items()
            if values
        )

    def _percentages(self, setting: tuple[str, ...], metric: str) -> Mapping[int, float]:
        runs = self.results[setting].items()
        return {seed: 100 * run[metric] for seed, run in runs if run.get(metric) is not None}


def _estimate(values: Sequence[float], deviations: float) -> Estimate:
    return Estimate(
        round(statistics.mean(values), 2) if values else None,
        round(deviations * statistics.stdev(values), 2) if len(values) > 1 else None,
        len(values),
    )
