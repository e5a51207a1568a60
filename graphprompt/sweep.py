"""A grid of runs over config keys and seeds, and its table of means and deviations."""

import hashlib
import itertools
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax

from graphprompt.config import Config, load_config, warn_of_idle_keys
from graphprompt.devices import check_batch_size, is_primary, say
from graphprompt.errors import Diverged, TrainingError, UserError
from graphprompt.files import as_path, write_whole
from graphprompt.tables import csv_bytes, markdown
from graphprompt.tasks import check_model
from graphprompt.training.run_folder import RunFolder, names_a_run
from graphprompt.training.runs import train

# Each figure's key and heading. All are shown times 100.
_FIGURES = {
    "gcr": [("accuracy", "accuracy")],
    "promptcal": [("all", "All"), ("known", "Known"), ("new", "New")],
    "mae": [("reconstruction_loss", "reconstruction loss × 100")],
}


class Cell(NamedTuple):
    """One run. `setting` holds its values of the swept keys other than the seed."""

    setting: tuple[str, ...]
    config: Config
    run: RunFolder


def sweep(source: str, assignments: Sequence[str], out: str) -> str:
    """Trains what is unfinished in the grid, and returns the table that it keeps in `out`.

    A run that diverges is left out of the table, and reported once the others have finished.
    """
    grid = _parse_grid(assignments)
    axes = {key: values for key, values in grid.items() if len(values) > 1 and key != "seed"}
    cells = []
    for values in itertools.product(*grid.values()):
        chosen = dict(zip(grid, values, strict=True))
        config = load_config(source, [f"{key}={value}" for key, value in chosen.items()])
        # Naming every given key lets a later sweep widen any of them and keep these runs.
        named = {key: x for key, x in chosen.items() if key in axes or names_a_run(key)}
        run = RunFolder(as_path(out) / _folder_name({**named, "seed": str(config.seed)}))
        run.check_accepts(config)
        check_batch_size(config.train.batch_size, jax.device_count())
        check_model(config)
        cells.append(Cell(tuple(chosen[key] for key in axes), config, run))
    if len(methods := {cell.config.method for cell in cells}) > 1:
        raise UserError(f"One table cannot hold {' and '.join(methods)}. Sweep each on its own.")

    warn_of_idle_keys(cells[0].config, grid)

    failures = []
    for number, cell in enumerate(sorted(cells, key=lambda cell: cell.config.seed), 1):
        say(f"run {number} of {len(cells)}: {cell.run.path.name}")
        try:
            train(cell.config, cell.run.path)
        except Diverged as error:
            failures.append(f"{cell.run.path.name}: {error}")
        table = _write_tables(axes, cells, out)
        jax.clear_caches()  # or every run's programs would stay in memory
    if failures:
        say(table)
        raise TrainingError("\n".join([f"{len(failures)} of {len(cells)} runs failed.", *failures]))
    return table


def _parse_grid(assignments: Sequence[str]) -> dict[str, list[str]]:
    grid = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or key in grid:
            raise UserError(f"Give each key once, as key=a,b. This does not fit: {assignment!r}.")
        # A comma within brackets belongs to a list value.
        values = re.split(r",(?![^\[\]{}]*[\]}])", text)
        grid[key] = list(dict.fromkeys(value.strip() for value in values))
    return grid


def _folder_name(chosen: Mapping[str, str]) -> str:
    name = ",".join(f"{key}={value}" for key, value in sorted(chosen.items()))
    safe = re.sub(r"[^\w.,=+-]", "_", name, flags=re.ASCII)
    if safe == name and len(name) <= 200:
        return name
    return f"{safe[:190]}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def _write_tables(axes: Mapping[str, list[str]], cells: Sequence[Cell], out: str) -> str:
    """table.csv has a row for each setting. table.md lays the first of several keys across."""
    figures = _FIGURES[cells[0].config.method]
    finished: dict[tuple[str, ...], list[dict[str, Any]]] = {cell.setting: [] for cell in cells}
    for cell in cells:
        if results := cell.run.results():
            finished[cell.setting].append(results)
    seeds = len(cells) // len(finished)

    def moments(setting: tuple[str, ...]) -> list[tuple[float | None, float | None]]:
        columns = (
            [100 * run[key] for run in finished[setting] if run[key] is not None]
            for key, _ in figures
        )
        return [
            (
                round(statistics.mean(values), 2) if values else None,
                round(statistics.stdev(values), 2) if len(values) > 1 else None,
            )
            for values in columns
        ]

    def entries(setting: tuple[str, ...]) -> list[str]:
        count = len(finished[setting])
        note = f" ({count} of {seeds} runs)" if 0 < count < seeds else ""
        return [
            "–" if mean is None else f"{mean:.2f}{'' if sd is None else f' ± {sd:.2f}'}{note}"
            for mean, sd in moments(setting)
        ]

    keys, headings = list(axes), [heading for _, heading in figures]
    if len(keys) > 1:
        rows = itertools.product(*(axes[key] for key in keys[1:]))
        body = [[*row, *(" / ".join(entries((x, *row))) for x in axes[keys[0]])] for row in rows]
        table = markdown([*keys[1:], *(f"{keys[0]}={x}" for x in axes[keys[0]])], body)
    else:
        table = markdown([*keys, *headings], [[*row, *entries(row)] for row in finished])
    table += f"\n{' / '.join(headings)}: mean ± sample deviation over {seeds} seed(s).\n"
    for fact in ("split", "matching", "class_count", "checkpoint"):
        values = {run[fact] for runs in finished.values() for run in runs if fact in run}
        stated = sorted({value.partition(" (")[0] for value in values})
        table += f"{fact.replace('_', ' ').capitalize()}: {'; '.join(stated)}.\n" * bool(stated)

    if is_primary():
        header = [*keys, "runs", *(f"{f[0]}_{m}" for f in figures for m in ("mean", "deviation"))]
        lines = [[*s, len(runs), *itertools.chain(*moments(s))] for s, runs in finished.items()]
        write_whole(as_path(out) / "table.csv", csv_bytes(header, lines))
        write_whole(as_path(out) / "table.md", table)
    return table
