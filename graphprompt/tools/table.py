"""Trains the runs of a table file, and shows our results beside the published ones."""

import itertools
from collections.abc import Sequence
from decimal import Decimal

from graphprompt import data
from graphprompt.config import Role, changed_keys, keys_with
from graphprompt.config.tables import Table
from graphprompt.methods import load_config
from graphprompt.methods.idle import check_keys_are_read
from graphprompt.runs.tasks import check_accepts, has_begun
from graphprompt.runtime.errors import UserError, unknown
from graphprompt.runtime.files import as_path
from graphprompt.runtime.tables import markdown
from graphprompt.tools.cells import (
    Cell,
    Finished,
    check_trainable,
    combinations,
    train_cells,
    with_earlier_runs,
)
from graphprompt.tools.sweep import parse_grid
from graphprompt.tools.sweep_table import GAIN_LEGEND, check_columns, choose_columns, write_files
from graphprompt.training.run_folder import RunFolder


class TableRuns:
    """The runs of a table, each in `out`/ROW/ARM/seed=N. An arm is one of the compared variants.

    Args:
        table: What to train.
        overrides: The user's `key=value` settings, which may include `seed=a,b`. A value that a row
            or an arm sets takes precedence.
        out: The table's folder.
        rows: The rows to train, or empty for all. Other rows are shown if they have a finished run.
        arms: The arms to train, or empty for all. The arms that they start from are trained too.
    """

    def __init__(
        self,
        table: Table,
        overrides: Sequence[str],
        out: str,
        rows: Sequence[str] = (),
        arms: Sequence[str] = (),
    ) -> None:
        for kind, asked, offered in (("row", rows, table.rows), ("arm", arms, table.arms)):
            for name in asked:
                if name not in offered:
                    raise unknown(kind, name, offered)
        self.table, self.out, self.rows = table, out, list(rows or table.rows)
        self.baseline = table.baseline or next(iter(table.arms))
        self.overrides = [text for text in overrides if not text.startswith("seed=")]
        own_seeds = parse_grid([text for text in overrides if text.startswith("seed=")])
        self.seeds = own_seeds.get("seed", list(map(str, dict.fromkeys(table.seeds))))
        places = combinations(table.rows, table.arms, self.seeds)
        self.cells = [self._cell(*place) for place in places]
        self.chosen = with_earlier_runs(
            self.cells, set(itertools.product(self.rows, arms or table.arms))
        )
        self._check_overrides()
        self.columns = choose_columns(self.cells[0].config, table.figures)
        for cell in self.cells:
            check_columns(cell.config, choose_columns(cell.config, list(self.columns)))
            check_accepts(cell.run, cell.config)
        if any(
            len(figures) > len(self.columns)
            for row in table.rows.values()
            for figures in row.published.values()
        ):
            raise UserError(f"Publish at most one value for each of {', '.join(self.columns)}.")

    def train(self) -> str:
        """Trains what is unfinished, and returns the table, which it also keeps in the folder."""
        cells = self.chosen
        # A key may be meant for rows or arms that another command trains into the same folder.
        configs, keys = [cell.config for cell in self.cells], map(_key, self.overrides)
        check_keys_are_read(configs, keys, any(has_begun(cell.run) for cell in self.cells))
        unfinished = [cell for cell in cells if not cell.run.results()]
        for cell in unfinished:
            check_trainable(cell.config)
        # Check every row's data now, since the last row may not start for days.
        by_images = {(x.config.data.source, x.config.data.path): x for x in unfinished}
        for (source, _), cell in by_images.items():
            try:
                data.load_dataset(cell.config.data, cell.run.has_checkpoint())
            except UserError as error:
                raise UserError(
                    f"The row {cell.setting[0]} cannot read {source}. {error}\n"
                    "Rows with different data folders can be trained one by one, with --rows."
                ) from None
        return train_cells(cells, self._write)

    def text(self) -> str:
        """The table of the runs that have finished, as Markdown."""
        finished, table = Finished(self.cells), self.table
        settings, first = self._shown(finished), next(iter(self.columns))
        names, gain = " / ".join(self.columns.values()), f"gain in {self.columns[first]}"
        header = ["", "Arm", "Runs", f"Ours: {names}", f"Ours: {gain}"]
        header += ["Ours: at the best test epoch"] if table.best_epoch else []
        header += [f"Published: {names}", f"Published: {gain}"] if table.source else []
        body = []
        for setting in settings:
            means = [finished.mean(setting, metric) for metric in self.columns]
            line = [*setting, f"{len(finished.results[setting])} of {len(self.seeds)}"]
            line.append(" / ".join(mean.text() for mean in means))
            line.append(finished.gain(setting, (setting[0], self.baseline), first).text("+"))
            if table.best_epoch:
                line.append(finished.best_epoch(setting, first).text())
            *published, published_gain = self._published(*setting)
            line.append(" / ".join("–" if x is None else str(x) for x in published))
            line.append("–" if published_gain is None else f"{published_gain:+}")
            body.append(line[: len(header)])

        lines = [
            f"{table.title}\n\n{markdown(header, body)}",
            f"Ours: mean ± sample deviation over the seeds {', '.join(self.seeds)}.",
            f"Gain over {self.baseline}: {GAIN_LEGEND}.",
            *finished.sources().splitlines(),
        ]
        if changes := self._changes():
            lines.append(f"Ours differ from the table's recipe by: {' '.join(changes)}")
        if table.source:
            lines.append(f"Published, and not measured here: {table.source}.")
        return "\n".join([*lines, *table.notes, ""])

    def _write(self) -> str:
        finished, text = Finished(self.cells), self.text()
        kinds = ("mean", "deviation", "gain", "gain_interval", "published")
        header = ["row", "arm", "runs", *(f"{f}_{kind}" for f in self.columns for kind in kinds)]
        first, lines = next(iter(self.columns)), []
        header += [f"{first}_best_epoch"] if self.table.best_epoch else []
        for setting in self._shown(finished):
            line: list[object] = [*setting, len(finished.results[setting])]
            for metric, published in zip(self.columns, self._published(*setting), strict=False):
                gain = finished.gain(setting, (setting[0], self.baseline), metric)
                line += [*finished.mean(setting, metric)[:2], *gain[:2], published]
            if self.table.best_epoch:
                line.append(finished.best_epoch(setting, first).mean)
            lines.append(line)
        write_files(self.out, text, header, lines)
        return text

    def _cell(self, row: str, arm: str, seed: str) -> Cell:
        own = [*self.table.rows[row].set, *self.table.arms[arm]]
        source, overrides = self.table.rows[row].config, [*self.overrides, *own, f"seed={seed}"]
        config = load_config(source, overrides)

        def folder(name: str) -> RunFolder:
            return RunFolder(as_path(self.out) / row / name / f"seed={config.seed}")

        arms = list(self.table.arms)
        for key, _, value in (text.partition("=") for text in own):
            if value in arms and key in keys_with(config, Role.EARLIER_RUN):
                if arms.index(value) >= arms.index(arm):
                    raise UserError(f"The arm {arm} starts from {value}. List {value} above it.")
                overrides.append(f"{key}={folder(value)}")
        return Cell((row, arm), load_config(source, overrides), folder(arm))

    def _check_overrides(self) -> None:
        """Refuses a key that every run sets for itself, so that the user's value would be lost."""
        table = self.table
        runs = (table.rows[x.setting[0]].set + table.arms[x.setting[1]] for x in self.chosen)
        fixed = set.intersection(*({*map(_key, own)} for own in runs))
        if lost := fixed.intersection(map(_key, self.overrides)):
            raise UserError(
                f"The table sets {min(lost)} for each run. Choose among its rows with --rows: "
                f"{', '.join(table.rows)}. For other values, use `graphprompt sweep`."
            )

    def _shown(self, finished: Finished) -> list[tuple[str, ...]]:
        chosen = {cell.setting for cell in self.chosen}
        return [setting for setting, runs in finished.results.items() if runs or setting in chosen]

    def _published(self, row: str, arm: str) -> list[Decimal | None]:
        """Each metric's published value, followed by the first one's gain over the baseline."""
        published = self.table.rows[row].published
        own, other = published.get(arm, ()), published.get(self.baseline, ())
        gain = own[0] - other[0] if own and other and arm != self.baseline else None
        return [*own, *[None] * (len(self.columns) - len(own)), gain]

    def _changes(self) -> list[str]:
        """The user's overrides that can change a result."""
        sources = dict.fromkeys(self.table.rows[row].config for row in self.rows)
        pairs = ((load_config(x), load_config(x, self.overrides)) for x in sources)
        changed = {key for pair in pairs for key in changed_keys(*pair)}
        return [text for text in self.overrides if _key(text) in changed]


def _key(assignment: str) -> str:
    return assignment.partition("=")[0].strip()
