"""Finds a method by name, and reads configs with that method's schema.

A built-in method is a folder here. Its `method.py` has the `Method`, which `BUILT_IN` names. Its
`config.py` imports no JAX and has a `Schema`, which is a base of `Config` and adds one section
named after the folder.
"""

import importlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import PrivateAttr, ValidationInfo, field_validator

from graphprompt.config import SCRATCH, Role, flatten, keys_with, list_presets, with_values
from graphprompt.config.loading import merged, parse_values, read_layers, read_values, validate
from graphprompt.config.schema import ModelConfig, is_path_or_repository, with_absolute_paths
from graphprompt.methods.gcr import config as gcr
from graphprompt.methods.mae import config as mae
from graphprompt.methods.presets import following_the_data
from graphprompt.methods.promptcal import config as promptcal
from graphprompt.methods.selex import config as selex
from graphprompt.methods.simgcd import config as simgcd
from graphprompt.runtime.errors import UserError, unknown
from graphprompt.runtime.imports import distrust, import_named, trust

if TYPE_CHECKING:
    from graphprompt.methods.base.protocol import Method
    from graphprompt.training.run_folder import RunFolder

BUILT_IN = {
    "gcr": "GCR",
    "promptcal": "PromptCAL",
    "mae": "MAE",
    "simgcd": "SimGCD",
    "selex": "SelEx",
}
_DEFAULT = "gcr"
_WITH_BACKBONES = ("gcr", "mae")  # the methods that accept a built-in backbone as `model.name`

# Overrides with which a run only evaluates the weights that it is given.
UNTRAINED = ("train.epochs=0", "promptcal.stage1_epochs=0", "promptcal.stage2_epochs=0")


# Pydantic collects fields from the last base to the first, which gives the order of `BUILT_IN`.
class Config(selex.Schema, simgcd.Schema, mae.Schema, promptcal.Schema, gcr.Schema):
    """A validated, immutable config, with an attribute for each section: `config.train.epochs`.

    `load_config` makes one. Subclass it to add a section for your own method, and set the subclass
    as the method's `schema`.
    """

    method: Annotated[str, Role.IMPORTED] = _DEFAULT
    # The preset's original values for the keys that were adapted to a new `data.source`.
    _displaced: dict[str, Any] = PrivateAttr(default_factory=dict)

    @field_validator("method")
    @classmethod
    def _names_a_method(cls, name: str) -> str:
        if name not in BUILT_IN and ":" not in name:
            raise unknown("method", name, BUILT_IN)
        return name

    @field_validator("model")
    @classmethod
    def _locates_the_model(cls, model: ModelConfig, info: ValidationInfo) -> ModelConfig:
        """Makes a path in `model.name` absolute.

        In category discovery, a checkpoint or an export in `model.init_from` is a whole encoder, so
        it replaces `model.name`.
        """
        name, start = model.name, model.init_from
        if info.data.get("method") in _WITH_BACKBONES:
            is_path = is_path_or_repository(name)
        elif start and (os.path.isfile(start) or os.path.isfile(f"{start}/export.json")):
            start = os.path.realpath(start)
            return model.model_copy(update={"name": start, "init_from": start, "options": {}})
        else:
            is_path = name != SCRATCH
        return model.model_copy(update={"name": with_absolute_paths(name)}) if is_path else model


def method_class(name: str) -> type["Method"]:
    """Imports a built-in method, or a user's own, named as `package.module:name`."""
    from graphprompt.methods.base.protocol import Method

    if name in BUILT_IN:
        return getattr(importlib.import_module(f"{__package__}.{name}.method"), BUILT_IN[name])
    if ":" not in name:
        raise unknown("method", name, BUILT_IN)
    found = import_named(name, "method")
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise UserError(f"method={name} must name a subclass of graphprompt.Method.")
    if missing := ", ".join(found._undefined_members()):
        raise UserError(f"method={name} is incomplete. Define its {missing}.")
    return found


def is_idle(method: str, key: str) -> bool:
    """Whether this method ignores the key. A subclass of a built-in method reads its section."""
    section, own = key.partition(".")[0], method_class(method)
    is_other_methods = section in BUILT_IN and not issubclass(own, method_class(section))
    return is_other_methods or key.startswith(own.ignored)


def load_config(source: str | Path | None = None, overrides: Iterable[str] = ()) -> Config:
    """Reads a preset or a YAML file, applies overrides, and validates the result.

    A `method` of the form `package.module:name` is imported.

    Args:
        source: A preset such as "gcr/digits", the path of a YAML file, or None for the defaults.
        overrides: Strings of the form `key=value`, such as "train.epochs=5".
    """
    layers = read_layers(source, overrides)
    values = following_the_data(layers, keys_with(Config, Role.TUNED_TO_DATA))
    trust(_imported_names(values))
    config = config_of(values)
    if (plain := merged(layers)) != values:
        before, after = (flatten(x.model_dump()) for x in (config_of(plain), config))
        config._displaced = {key: x for key, x in before.items() if x != after[key]}
    return config


def with_presets_own_values(config: Config) -> Config:
    """Restores the preset's values that were adapted to a new `data.source`."""
    for key, value in config._displaced.items():
        section, name = key.split(".")
        config = with_values(config, section, **{name: value})
    return config


def offline_preset(overrides: Iterable[str]) -> str:
    """The digits preset of the method that the overrides name, or of its closest relative."""
    name = str(read_values(None, overrides).get("method", _DEFAULT))
    if name not in BUILT_IN and ":" in name:
        trust([name])
        own = method_class(name)
        relatives = [x for x in BUILT_IN if issubclass(own, method_class(x))]
        relatives += [x for x in ("simgcd",) if issubclass(own.task, method_class(x).task)]
        name = next(iter(relatives), _DEFAULT)
    return f"{name}/digits" if f"{name}/digits" in list_presets() else f"{_DEFAULT}/digits"


def config_of(values: Mapping[str, Any]) -> Config:
    """Builds a config from dotted keys, with the schema of the method that they name."""
    name = str(values.get("method", _DEFAULT))
    return validate(values, Config if name in BUILT_IN else method_class(name).schema)


def parse_config(text: str | bytes, origin: str, overrides: Iterable[str] = ()) -> Config:
    """Reads a config that a run or an export stored.

    Code that the stored config names is imported only if the user has trusted it.
    """
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    trust(_imported_names(read_values(None, overrides)))
    distrust(_imported_names(values := parse_values(text, origin, overrides)))
    return config_of(values)


def stored_config(run: "RunFolder", overrides: Iterable[str] = ()) -> Config:
    """The config that a run was trained with."""
    file = run.config_file()
    return parse_config(file.read_bytes(), str(file), overrides)


def _imported_names(values: Mapping[str, Any]) -> list[str]:
    return [str(values[key]) for key in keys_with(Config, Role.IMPORTED) if key in values]
