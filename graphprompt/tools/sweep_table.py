"""A sweep's tables of means over seeds, and of gains over a baseline."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

from graphprompt.methods import Config, method_class
from graphprompt.runs.tasks import offered_metrics
from graphprompt.runtime.devices import is_primary
from graphprompt.runtime.errors import UserError, unknown
from graphprompt.runtime.files import as_path, write_whole
from graphprompt.runtime.tables import csv_bytes, markdown
from graphprompt.tools.cells import Cell, Estimate, Finished
from graphprompt.training.results import PERCENTAGES

GAIN_LEGEND = "mean over pairs of runs with the same seed ± half of its 95% interval"

_Setting = tuple[str, ...]


def choose_columns(config: Config, asked: Sequence[str]) -> dict[str, str]:
    """Maps each column's dotted key in results.json to its heading. Values are shown × 100."""
    offered, headings = _offered_columns(config), {}
    for key in asked or method_class(config.method).figures:
        if key not in offered:
            raise unknown(f"metric of {config.method}", key, offered)
        *evaluation, name = key.split(".")
        heading = PERCENTAGES.get(name, f"{name.replace('_', ' ')} × 100")
        headings[key] = " ".join([*evaluation, heading])
    return headings


def check_columns(config: Config, columns: Iterable[str]) -> None:
    """Refuses a column that the run would leave empty."""
    for column in columns:
        if need := _offered_columns(config).get(column, f"another method than {config.method}"):
            raise UserError(f"The metric {column} needs {need}. Set that, or leave the metric out.")


def _offered_columns(config: Config) -> dict[str, str | None]:
    """The method's metrics, for the selected checkpoint and, under "last.", for the last one."""
    own = offered_metrics(config)
    return own | {f"last.{key}": need for key, need in own.items() if "." not in key}


def write_tables(
    axes: Mapping[str, list[str]],
    cells: Sequence[Cell],
    metrics: Mapping[str, str],
    baseline: Mapping[str, str],
    out: str,
) -> str:
    """Writes table.csv, with a row for each setting, and table.md, whose text it returns.

    A setting's gain is over the setting that has the values in `baseline` and is otherwise the
    same.
    """
    finished = Finished(cells)
    seeds = len(cells) // len(finished.results)
    headings = list(metrics.values())

    def means(setting: _Setting) -> list[Estimate]:
        return [finished.mean(setting, metric) for metric in metrics]

    def gains(setting: _Setting) -> list[Estimate]:
        other = tuple(baseline.get(key, own) for key, own in zip(axes, setting, strict=True))
        return [finished.gain(setting, other, metric) for metric in metrics if baseline]

    def entry(estimate: Estimate, sign: str = "") -> str:
        is_partial = 0 < estimate.seeds < seeds
        return estimate.text(sign) + (f" ({estimate.seeds} of {seeds} runs)" if is_partial else "")

    table = _grid(axes, headings, lambda setting: [entry(x) for x in means(setting)])
    table += f"\n{' / '.join(headings)}: mean ± sample deviation over {seeds} seed(s).\n"
    table += finished.sources()
    if baseline:
        table += "\n" + _grid(
            axes, headings, lambda setting: [entry(x, "+") for x in gains(setting)]
        )
        named = " ".join(f"{key}={value}" for key, value in baseline.items())
        table += f"\nGain over {named}: {GAIN_LEGEND}.\n"

    header = [*axes, "runs", *(f"{f}_{m}" for f in metrics for m in ("mean", "deviation"))]
    header += [f"{f}_{m}" for f in metrics for m in ("gain", "gain_interval") if baseline]
    lines = [
        [*setting, len(runs), *(x for e in means(setting) + gains(setting) for x in e[:2])]
        for setting, runs in finished.results.items()
    ]
    write_files(out, table, header, lines)
    return table


def write_files(out: str, text: str, header: Sequence[str], lines: Iterable[Sequence]) -> None:
    """Writes table.md and table.csv, on one host."""
    if is_primary():
        write_whole(as_path(out) / "table.csv", csv_bytes(header, lines))
        write_whole(as_path(out) / "table.md", text)


def _grid(
    axes: Mapping[str, list[str]], headings: Sequence[str], entries: Callable[[_Setting], list[str]]
) -> str:
    """A Markdown table. Its columns are the metrics, or with several keys the first's values."""
    keys = list(axes)
    if len(keys) < 2:
        rows = itertools.product(*axes.values())
        return markdown([*keys, *headings], [[*row, *entries(row)] for row in rows])
    rows = itertools.product(*(axes[key] for key in keys[1:]))
    body = [[*row, *(" / ".join(entries((x, *row))) for x in axes[keys[0]])] for row in rows]
    return markdown([*keys[1:], *(f"{keys[0]}={x}" for x in axes[keys[0]])], body)
