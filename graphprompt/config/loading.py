"""From a preset or YAML file, and overrides, to a validated config."""

import collections
import contextlib
import json
import os
import re
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pydantic
import yaml

from graphprompt.config.keys import flatten, marks
from graphprompt.config.parsing import MOST_LEVELS, parse, parse_mapping, read_mapping
from graphprompt.config.schema import BaseConfig
from graphprompt.runtime.errors import UserError, unknown

Schema = TypeVar("Schema", bound=BaseConfig)

MOST_BASES = 32

_OPTIONS = "model.options"
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the presets inside the package; a checkout keeps them beside it.
PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "configs"


class Layer(NamedTuple):
    """The dotted keys of one preset, file or override.

    `preset` is the preset's name, or None for a user's file or an override.
    """

    values: dict[str, Any]
    preset: str | None = None


def list_presets() -> list[str]:
    """The presets' names, such as `gcr/cifar100`."""
    return sorted(f"{file.parent.name}/{file.stem}" for file in PRESETS.glob("*/*.yaml"))


def read_layers(source: str | Path | None, overrides: Iterable[str] = ()) -> list[Layer]:
    """Returns the layers in the order they apply: the bases, the preset or file, the overrides."""
    overrides = [overrides] if isinstance(overrides, str) else overrides
    return [*(_read(str(source)) if source else ()), *map(_override, overrides)]


def merged(layers: Iterable[Layer]) -> dict[str, Any]:
    """Merges the layers; later ones win. Setting a model option to null removes it."""
    values: dict[str, Any] = {}
    for new, _ in layers:
        nulls = {key for key, value in new.items() if value is None and key.startswith(_OPTIONS)}
        if nulls:
            values = {key: x for key, x in values.items() if nulls.isdisjoint(_lineage(key))}
        values |= {key: value for key, value in new.items() if key not in nulls}
    return values


def read_values(source: str | Path | None, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """The dotted keys of a preset or YAML file and of its bases, after `key=value` overrides."""
    return merged(read_layers(source, overrides))


def parse_values(text: str | bytes, origin: str, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """As `read_values`, for the text of a config that has no `base`."""
    own = Layer(_dotted(parse_mapping(text, origin), origin))
    return merged([own, *read_layers(None, overrides)])


def with_values(config: Schema, section: str, **values: Any) -> Schema:
    """Returns a copy of the config with these values in one section, without validating them."""
    return config.model_copy(update={section: getattr(config, section).model_copy(update=values)})


def dump_config(config: BaseConfig) -> str:
    """YAML that `load_config` reads back as the same config."""
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def _override(override: str) -> Layer:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"Expected key=value, such as train.epochs=5, but got {override!r}.")
    # Only lists and mappings need YAML, which would cut a path at its " #" or ": ".
    is_yaml = text.strip() in ("null", "") or text.lstrip().startswith(("[", "{"))
    return Layer(_dotted({key.strip(): parse(text, key) if is_yaml else text}, "An override"))


def _read(source: str) -> list[Layer]:
    """Reads a preset or a file and its chain of bases, and returns the deepest base first."""
    layers: dict[Path, Layer] = {}
    base, folder = source, Path.cwd()
    while base:
        file = _locate(str(base), folder)
        if file in layers:
            raise UserError(f"{file} is its own base. Remove one of the `base` lines.")
        if len(layers) > MOST_BASES:
            raise UserError(f"{source} has a chain of more than {MOST_BASES} bases. Merge some.")
        tree, is_preset = read_mapping(file), file.parent.parent == PRESETS.resolve()
        base, folder = tree.pop("base", None), file.parent
        name = f"{folder.name}/{file.stem}" if is_preset else None
        layers[file] = Layer(_dotted(tree, str(file)), name)
    return list(reversed(layers.values()))


def _dotted(tree: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Flattens nested mappings, whose own keys may hold dots too."""
    values = flatten(tree)
    for key in values:
        if key.count(".") >= MOST_LEVELS:
            raise UserError(
                f"{origin} has a key of more than {MOST_LEVELS} levels: {key[:60]}... Shorten it."
            )
    spellings = collections.Counter(key for name in tree for key in flatten({name: tree[name]}))
    if repeated := [key for key, count in spellings.items() if count > 1]:
        raise UserError(f"{origin} sets {repeated[0]} twice. Remove one of them.")
    return values


def _lineage(key: str) -> list[str]:
    """For `a.b.c`, the keys `a`, `a.b` and `a.b.c`."""
    parts = key.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def _locate(source: str, folder: Path) -> Path:
    file = folder / Path(source).expanduser()
    if os.path.isfile(file):
        return file.resolve()
    preset = source.removesuffix(".yaml")
    if preset in list_presets():
        return PRESETS.resolve() / f"{preset}.yaml"
    nearby = [str(Path(source).with_name(other.name)) for other in file.parent.glob("*.y*ml")]
    raise unknown("preset or config file", source, [*list_presets(), *nearby])


def _typed(value: Any) -> Any:
    """Converts a model option's text to a number or boolean, since options have no schema."""
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if isinstance(value, str) and not value.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError):
            return json.loads(value.lower() if value in ("True", "False") else value)
    return value


def validate(values: Mapping[str, Any], schema: type[Schema]) -> Schema:
    """Builds a validated config from dotted keys. A null in place of a whole section is ignored."""
    keys = {key: own for key, own in marks(schema).items() if key != _OPTIONS}
    tree: dict[str, Any] = {}
    for key, value in values.items():
        if value is None and key in schema.model_fields and key not in keys:
            continue
        if key.startswith(f"{_OPTIONS}."):
            value = _typed(value)
            if whole := [parent for parent in _lineage(key)[2:-1] if parent in values]:
                raise UserError(f"{whole[0]} is set, so {key} cannot be. Remove one of them.")
        elif key not in keys:
            namesakes = [known for known in keys if known.endswith(f".{key.split('.')[-1]}")]
            raise unknown("config key", key, namesakes or keys)
        *parents, leaf = key.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    try:
        return schema.model_validate(tree)
    except pydantic.ValidationError as error:
        raise UserError(_explain(error, keys)) from None


def _explain(error: pydantic.ValidationError, keys: Mapping[str, Any]) -> str:
    """One line for each bad key, however many of a union's members refused its value."""
    problems: dict[str, str] = {}
    for problem in error.errors():
        key, value = ".".join(map(str, problem["loc"][:2])), problem["input"]
        if problem["type"] == "literal_error" and isinstance(value, str):
            choices = re.findall(r"'([^']+)'", typing.cast(dict, problem["ctx"])["expected"])
            message = str(unknown(key, value, choices))
        elif key in keys and value is None:
            message = f"{key} has no value. Give one, or leave the key out."
        elif key in keys:
            message = f"{key}={value}: {problem['msg']}."
        else:
            message = problem["msg"].removeprefix("Value error, ") + "."
            message = f"{key}: {message}" if key else message
        problems.setdefault(key, message)
    return "\n".join(problems.values())
