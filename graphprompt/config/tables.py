"""Table files: which runs make up a table of results, and the results that were published."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated, Self

import pydantic
from pydantic import Field, NonNegativeInt, StringConstraints, model_validator

from graphprompt.config.loading import PRESETS
from graphprompt.config.parsing import read_mapping
from graphprompt.config.schema import Section
from graphprompt.runtime.errors import UserError, unknown

# The names of rows and arms become folder names.
Name = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")]
Percentage = Annotated[Decimal, Field(ge=0, le=100)]  # keeps the digits as they were published


class Row(Section):
    """A data set or a model, on which every arm is trained.

    Attributes:
        config: A preset or a YAML file, in place of the table's.
        set: The row's `key=value` overrides.
        published: For each arm, the published values of the table's metrics, in the order of
            `figures`. The last values may be left out.
    """

    config: str | None = None
    set: tuple[str, ...] = ()
    published: dict[str, tuple[Percentage, ...]] = Field(default_factory=dict)


class Table(Section):
    """A table of results. Each arm is trained on each row, once with each seed.

    Attributes:
        source: Where the published results come from.
        notes: What a reader must know to compare our results with the published ones.
        config: The preset or YAML file for the rows that name none.
        figures: The metrics to show, as keys of results.json; by default the method's own.
        arms: Each compared setting's `key=value` overrides. A key that takes an earlier run may
            name an arm that is listed before its own.
        baseline: The arm that the others are compared with; by default the first.
        best_epoch: Whether to also show the first metric at each run's best test epoch, as some
            papers do.
    """

    title: str
    source: str | None = None
    notes: tuple[str, ...] = ()
    config: str | None = None
    seeds: tuple[NonNegativeInt, ...] = Field((0, 1, 2), min_length=1)
    figures: tuple[str, ...] = ()
    arms: dict[Name, tuple[str, ...]] = Field(min_length=1)
    baseline: str | None = None
    best_epoch: bool = False
    rows: dict[Name, Row] = Field(min_length=1)

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.baseline is not None and self.baseline not in self.arms:
            raise unknown("arm", self.baseline, self.arms)
        for name, row in self.rows.items():
            if not (row.config or self.config):
                raise ValueError(f"give a config for the row {name}, or one for the table")
            if row.published and not self.source:
                raise ValueError("published results need a source")
            for arm in row.published.keys() - self.arms.keys():
                raise unknown("arm", arm, self.arms)
        return self


def list_tables() -> list[str]:
    """The built-in tables' names, such as `gcr/cifar100`."""
    return sorted(f"{file.parts[-3]}/{file.stem}" for file in PRESETS.glob("*/tables/*.yaml"))


def load_table(source: str) -> Table:
    """Reads a built-in table or a YAML file. Each row of the result names its config."""
    file = Path(source).expanduser()
    if not file.is_file():
        if source not in list_tables():
            raise unknown("table", source, list_tables())
        file = PRESETS / f"{source.replace('/', '/tables/')}.yaml"
    try:
        table = Table.model_validate(read_mapping(file))
    except pydantic.ValidationError as error:
        problems = (
            f"{'.'.join(map(str, x['loc']))}: {x['msg'].removeprefix('Value error, ')}".lstrip(": ")
            for x in error.errors()
        )
        raise UserError("\n  ".join([f"{source} is not a valid table:", *problems])) from None

    def with_config(row: Row) -> Row:
        config = str(row.config or table.config)
        beside = file.parent / config
        return row.model_copy(update={"config": str(beside) if beside.is_file() else config})

    return table.model_copy(update={"rows": {k: with_config(x) for k, x in table.rows.items()}})
