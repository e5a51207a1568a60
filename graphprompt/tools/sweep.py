"""A grid of runs over config keys and seeds."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence

from graphprompt.config import Role, flatten, keys_with, names_a_run
from graphprompt.methods import Config, is_idle, load_config, stored_config
from graphprompt.methods.idle import check_keys_are_read
from graphprompt.methods.registry import offline_preset
from graphprompt.runs.tasks import check_accepts, has_begun
from graphprompt.runtime.devices import say
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.files import as_path
from graphprompt.tools.cells import Cell, check_trainable, combinations, train_cells
from graphprompt.tools.sweep_table import check_columns, choose_columns, write_tables
from graphprompt.training.run_folder import RunFolder


def sweep(
    source: str | None,
    assignments: Sequence[str],
    out: str,
    figures: Sequence[str] = (),
    baseline: Sequence[str] = (),
) -> str:
    """Trains the unfinished runs of a grid, and returns the table, which is also saved in `out`.

    `figures` names the metrics to tabulate. `baseline` holds `key=value` for some of the swept
    keys, and adds a table of gains over those values. Without a `source`, each method starts from
    its offline preset.
    """
    grid = parse_grid(assignments)
    axes = {key: values for key, values in grid.items() if len(values) > 1 and key != "seed"}
    reference = _parse_baseline(baseline, axes)
    cells = []
    for values in combinations(*grid.values()):
        chosen = dict(zip(grid, values, strict=True))
        overrides = [f"{key}={value}" for key, value in chosen.items()]
        preset = source or offline_preset(overrides)
        config = load_config(preset, [*overrides, *_runs_of_seed(load_config(preset, overrides))])
        # Folders name every given key, so a later sweep can add values to any and reuse these runs.
        named = {key: x for key, x in chosen.items() if key in axes or names_a_run(config, key)}
        run = RunFolder(as_path(out) / _folder_name({**named, "seed": str(config.seed)}))
        check_accepts(run, config)
        check_trainable(config)
        cells.append(Cell(tuple(chosen[key] for key in axes), config, run))

    columns = choose_columns(cells[0].config, figures)
    for cell in cells:
        check_columns(cell.config, columns)
    is_resumed = any(has_begun(cell.run) for cell in cells)
    check_keys_are_read([cell.config for cell in cells], grid, is_resumed)
    for method in dict.fromkeys(cell.config.method for cell in cells):
        if idle := [key for key in grid if is_idle(method, key)]:
            say(f"method={method} ignores {', '.join(idle)}, which only the other methods read")
    return train_cells(cells, lambda: write_tables(axes, cells, columns, reference, out))


def _parse_baseline(assignments: Sequence[str], axes: Mapping[str, list[str]]) -> dict[str, str]:
    swept = [f"{key}={value}" for key, values in axes.items() for value in values]
    for assignment in assignments:
        if assignment not in swept:
            raise UserError(
                f"--baseline {assignment} is not one of several values that a key takes in this "
                f"sweep. {'Choose from ' + ', '.join(swept) if swept else 'Give a key several'}."
            )
    return {key: values[0] for key, values in parse_grid(assignments).items()}


def _runs_of_seed(config: Config) -> Iterator[str]:
    """Where a key that takes a run names a sweep, yields an override with its same-seed run."""
    values = flatten(config.model_dump())
    for key in keys_with(config, Role.EARLIER_RUN):
        if not values[key] or not ((folder := as_path(values[key])) / "table.csv").exists():
            continue
        runs = [run for run in map(RunFolder, folder.iterdir()) if run.path.is_dir()]
        runs = [run for run in runs if run.exists() and stored_config(run).seed == config.seed]
        if len(runs) != 1:
            raise UserError(
                f"{key}: the sweep {folder} has {len(runs)} runs with seed {config.seed}. "
                "Give a sweep with one run for each seed, or one of its runs."
            )
        yield f"{key}={runs[0]}"


def parse_grid(assignments: Sequence[str]) -> dict[str, list[str]]:
    """Reads `key=a,b` assignments as each key's distinct values."""
    grid = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or key in grid:
            raise UserError(f"Give each key once, as key=a,b. This does not fit: {assignment!r}.")
        grid[key] = list(dict.fromkeys(value.strip() for value in _alternatives(text)))
    return grid


def _alternatives(text: str) -> Iterator[str]:
    """Splits at commas, except for those within brackets, which belong to a list or a mapping."""
    start = depth = 0
    for place, sign in enumerate(text):
        depth = max(depth + (sign in "[{") - (sign in "]}"), 0)
        if sign == "," and not depth:
            yield text[start:place]
            start = place + 1
    yield text[start:]


def _folder_name(chosen: Mapping[str, str]) -> str:
    name = ",".join(f"{key}={value}" for key, value in sorted(chosen.items()))
    safe = re.sub(r"[^\w.,=+-]", "_", name, flags=re.ASCII)
    if safe == name and len(name) <= 200:
        return name
    return f"{safe[:190]}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"
