"""A sweep's tables of means and deviations over seeds."""

import itertools
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from graphprompt.config import flatten
from graphprompt.methods import Config, method_class
from graphprompt.runtime.devices import is_primary
from graphprompt.runtime.errors import UserError, unknown
from graphprompt.runtime.files import as_path, write_whole
from graphprompt.runtime.tables import csv_bytes, markdown
from graphprompt.training.results import PERCENTAGES, SOURCES
from graphprompt.training.run_folder import RunFolder


class Cell(NamedTuple):
    """One run. `setting` holds its values of the swept keys other than the seed."""

    setting: tuple[str, ...]
    config: Config
    run: RunFolder


def choose_columns(config: Config, asked: Sequence[str]) -> dict[str, str]:
    """Each figure's dotted key in results.json, and its heading. All are shown times 100."""
    offered, headings = _measures(config), {}
    for key in asked or method_class(config.method).figures:
        if key not in offered:
            raise unknown(f"figure of {config.method}", key, offered)
        *evaluation, name = key.split(".")
        heading = PERCENTAGES.get(name, f"{name.replace('_', ' ')} × 100")
        headings[key] = " ".join([*evaluation, heading])
    return headings


def check_measures(config: Config, columns: Iterable[str]) -> None:
    """Refuses a column that the run would leave empty."""
    for column in columns:
        if need := _measures(config)[column]:
            raise UserError(f"The figure {column} needs {need}. Set that, or leave the figure out.")


def _measures(config: Config) -> dict[str, str | None]:
    """The method's figures, of the selected checkpoint and of the last."""
    own = method_class(config.method).measures(config)
    return own | {f"last.{key}": need for key, need in own.items() if "." not in key}


def write_tables(
    axes: Mapping[str, list[str]], cells: Sequence[Cell], figures: Mapping[str, str], out: str
) -> str:
    """Writes table.csv, with a row for each setting, and table.md, which it returns.

    table.md lays the first of several keys across.
    """
    finished: dict[tuple[str, ...], list[dict[str, Any]]] = {cell.setting: [] for cell in cells}
    for cell in cells:
        if results := cell.run.results():
            finished[cell.setting].append(flatten(results))
    seeds = len(cells) // len(finished)

    def moments(setting: tuple[str, ...]) -> list[tuple[float | None, float | None]]:
        columns = (
            [100 * run[key] for run in finished[setting] if run.get(key) is not None]
            for key in figures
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

    keys, headings = list(axes), list(figures.values())
    if len(keys) > 1:
        rows = itertools.product(*(axes[key] for key in keys[1:]))
        body = [[*row, *(" / ".join(entries((x, *row))) for x in axes[keys[0]])] for row in rows]
        table = markdown([*keys[1:], *(f"{keys[0]}={x}" for x in axes[keys[0]])], body)
    else:
        table = markdown([*keys, *headings], [[*row, *entries(row)] for row in finished])
    table += f"\n{' / '.join(headings)}: mean ± sample deviation over {seeds} seed(s).\n"
    for fact in SOURCES:
        values = {run[fact] for runs in finished.values() for run in runs if fact in run}
        stated = sorted({value.partition(" (")[0] for value in values})
        table += f"{fact.replace('_', ' ').capitalize()}: {'; '.join(stated)}.\n" * bool(stated)

    if is_primary():
        header = [*keys, "runs", *(f"{f}_{m}" for f in figures for m in ("mean", "deviation"))]
        lines = [[*s, len(runs), *itertools.chain(*moments(s))] for s, runs in finished.items()]
        write_whole(as_path(out) / "table.csv", csv_bytes(header, lines))
        write_whole(as_path(out) / "table.md", table)
    return table
