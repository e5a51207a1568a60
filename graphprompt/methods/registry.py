"""Finds a method by name, and reads configs with that method's schema.

A built-in method is a folder here. Its `config.py` has a `Schema` with one section of the folder's
name, and imports no JAX. Its `method.py` has the `Method`.
"""

import importlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import field_validator

from graphprompt.config.loading import parse_values, read_values, validate
from graphprompt.runtime.errors import UserError, unknown
from graphprompt.runtime.imports import import_named

if TYPE_CHECKING:
    from graphprompt.methods.protocol import Method
    from graphprompt.training.run_folder import RunFolder

BUILT_IN = {
    "gcr": "GCR",
    "promptcal": "PromptCAL",
    "mae": "MAE",
    "simgcd": "SimGCD",
    "selex": "SelEx",
}
_DEFAULT = "gcr"
_SCHEMAS = [importlib.import_module(f"{__package__}.{name}.config").Schema for name in BUILT_IN]

# The users' own methods that this process has been asked to import.
_imported: dict[str, type["Method"]] = {}


class Config(*reversed(_SCHEMAS)):  # type: ignore[misc]
    """Every config key. Subclass it to give your own method a section."""

    method: str = _DEFAULT

    @field_validator("method")
    @classmethod
    def _names_a_method(cls, name: str) -> str:
        if name not in BUILT_IN and ":" not in name:
            raise unknown("method", name, BUILT_IN)
        return name


def method_class(name: str) -> type["Method"]:
    """Imports a built-in method, or a user's own, named as `package.module:name`."""
    from graphprompt.methods.protocol import Method

    if name in BUILT_IN:
        return getattr(importlib.import_module(f"{__package__}.{name}.method"), BUILT_IN[name])
    if ":" not in name:
        raise unknown("method", name, BUILT_IN)
    if name not in _imported:
        found = import_named(name, "method")
        if not (isinstance(found, type) and issubclass(found, Method)):
            raise UserError(f"method={name} must name a subclass of graphprompt.Method.")
        if missing := ", ".join(sorted(found.__abstractmethods__)):
            raise UserError(f"method={name} is incomplete. Define its {missing}.")
        _imported[name] = found
    return _imported[name]


def is_idle(method: str, key: str) -> bool:
    """Whether this method ignores the key."""
    section = key.partition(".")[0]
    is_anothers = section in BUILT_IN and section != method
    return is_anothers or key.startswith(method_class(method).ignored)


def load_config(source: str | Path | None = None, overrides: Iterable[str] = ()) -> Config:
    """Reads a preset or YAML file, applies `key=value` overrides, and validates the result.

    A `method` of the form `package.module:name` is imported.
    """
    return config_of(read_values(source, overrides))


def config_of(values: Mapping[str, Any]) -> Config:
    """Validates dotted keys by the schema of the method that they name."""
    name = str(values.get("method", _DEFAULT))
    return validate(values, Config if name in BUILT_IN else method_class(name).schema)


def parse_config(text: str | bytes, origin: str, overrides: Iterable[str] = ()) -> Config:
    """Reads a config that a run or an export stored. It imports no method that nobody asked for."""
    values = parse_values(text, origin, overrides)
    if ":" in (name := str(values.get("method"))) and name not in _imported:
        raise UserError(
            f"{origin} names the method {name}, and opening it would run that module's code. If "
            f"you trust it, add --method {name}, or for `train` and `sweep`, method={name}."
        )
    return config_of(values)


def stored_config(run: "RunFolder", overrides: Iterable[str] = ()) -> Config:
    """The config that a run was trained with."""
    file = run.config_file()
    return parse_config(file.read_bytes(), str(file), overrides)
