"""Tables of configs."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from graphprompt.config import BaseConfig, dump_config, flatten
from graphprompt.report.page import Figure, Section, part, table

_ALWAYS = ("method", "seed", "data.source", "model.name", "train.batch_size")

IsIdle = Callable[[str, str], bool]  # whether a method ignores a key


def run_settings(config: BaseConfig, is_idle: IsIdle) -> Section:
    """A table of the keys that matter to one run."""
    defaults = _values(type(config).model_construct(method=config.method), is_idle)
    rows = [
        (key, _text(value))
        for key, value in _values(config, is_idle).items()
        if key in _ALWAYS or value != defaults.get(key)
    ]
    body = table(rows) + part("folded", summary="config.yaml", text=dump_config(config))
    caption = "The main keys and those that differ from the defaults; unfold config.yaml for all."
    return Section("Config", [Figure("Settings", caption, body)])


def compared_settings(configs: Mapping[str, BaseConfig], is_idle: IsIdle) -> Section:
    """A table of the keys on which runs differ."""
    values = [_values(config, is_idle) for config in configs.values()]
    keys = dict.fromkeys(key for own in values for key in own)
    cells = {key: [_text(own[key]) if key in own else "–" for own in values] for key in keys}
    methods = [config.method for config in configs.values()]

    def differs(key: str) -> bool:
        used = zip(cells[key], methods, strict=True)
        return len({cell for cell, method in used if not is_idle(method, key)}) > 1

    rows = [(key, *row) for key, row in cells.items() if differs(key)]
    caption = "The keys on which the runs differ; a dash is a key that a run does not use."
    body = table(rows, ["key", *configs]) if rows else table([])
    for name, config in configs.items():
        body += part("folded", summary=f"config.yaml of {name}", text=dump_config(config))
    figure = Figure("Differences", caption if rows else "The runs' configs are the same.", body)
    return Section("Config", [figure])


def _values(config: BaseConfig, is_idle: IsIdle) -> dict[str, Any]:
    values = flatten(config.model_dump(mode="json")).items()
    return {key: value for key, value in values if not is_idle(config.method, key)}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
