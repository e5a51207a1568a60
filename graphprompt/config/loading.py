"""From a preset or YAML file, and overrides, to a validated config."""

import contextlib
import json
import re
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import pydantic
import yaml

from graphprompt.config.keys import flatten, marks
from graphprompt.config.schema import BaseConfig
from graphprompt.runtime.errors import UserError, unknown

Schema = TypeVar("Schema", bound=BaseConfig)

_MAX_BYTES = 1 << 20
_OPTIONS = "model.options"
_PASTED = {
    "\t": "It holds a tab. Indent with spaces.",
    "\xa0": "It holds a no-break space, as text from a web page may. Type a plain one.",
    "```": "It holds Markdown's ``` lines. Delete them.",
}
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the presets inside the package; a checkout keeps them beside it.
PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "configs"


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to type: YAML misreads `1e-4`, `010` and `no`."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"the key {repeated[0]!r} appears twice")
        return super().construct_mapping(node, deep)


_TextLoader.add_implicit_resolver(
    "tag:yaml.org,2002:null", re.compile(r"^(?:null|Null|NULL|)$"), ["n", "N", ""]
)


def list_presets() -> list[str]:
    """The presets' names, such as `gcr/cifar100`."""
    return sorted(f"{file.parent.name}/{file.stem}" for file in PRESETS.glob("*/*.yaml"))


def read_values(source: str | Path | None, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """The dotted keys of a preset or YAML file and of its bases, after `key=value` overrides."""
    return _override(_read(str(source), Path.cwd(), ()) if source else {}, overrides)


def parse_values(text: str | bytes, origin: str, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """As `read_values`, for the text of a config that has no `base`."""
    return _override(_merge({}, flatten(_parse_mapping(text, origin))), overrides)


def _override(values: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise UserError(f"Expected key=value, such as train.epochs=5, but got {override!r}.")
        # Only lists and mappings need YAML, which would cut a path at its " #" or ": ".
        is_yaml = text.strip() in ("null", "") or text.lstrip().startswith(("[", "{"))
        values = _merge(values, flatten({key.strip(): _parse(text, key) if is_yaml else text}))
    return values


def with_values(config: Schema, section: str, **values: Any) -> Schema:
    """A copy with other values in one section. They are not validated."""
    return config.model_copy(update={section: getattr(config, section).model_copy(update=values)})


def dump_config(config: BaseConfig) -> str:
    """YAML that `load_config` reads back as the same config."""
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def read_mapping(file: Path) -> dict[str, Any]:
    """A YAML file's nested mapping, with its scalars as text."""
    if file.stat().st_size > _MAX_BYTES:
        raise UserError(f"{file} is larger than 1 MB, so it is not a config.")
    return _parse_mapping(file.read_bytes(), str(file))


def _read(source: str, folder: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    file = _locate(source, folder)
    if file in children:
        raise UserError(f"{file} is its own base. Remove one of the `base` lines.")
    tree = read_mapping(file)
    base = tree.pop("base", None)
    inherited = _read(str(base), file.parent, (*children, file)) if base else {}
    return _merge(inherited, flatten(tree))


def _locate(source: str, folder: Path) -> Path:
    file = folder / Path(source).expanduser()
    if file.is_file():
        return file.resolve()
    preset = source.removesuffix(".yaml")
    if preset in list_presets():
        return PRESETS / f"{preset}.yaml"
    nearby = [str(Path(source).with_name(other.name)) for other in file.parent.glob("*.y*ml")]
    raise unknown("preset or config file", source, [*list_presets(), *nearby])


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.reader.ReaderError as error:
        raise UserError(f"{origin} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except yaml.YAMLError as error:
        raw = text.encode(errors="replace") if isinstance(text, str) else text
        hints = [hint for mark, hint in _PASTED.items() if mark.encode() in raw]
        raise UserError("\n".join([f"{origin} is not valid YAML: {error}", *hints])) from None


def _parse_mapping(text: str | bytes, origin: str) -> dict[str, Any]:
    tree = _parse(text, origin)
    if not isinstance(tree, dict):
        problem = "is empty" if tree is None else "is not a config"
        raise UserError(f"{origin} {problem}. It must hold `key: value` lines.")
    return tree


def _merge(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Lays `new` over `old`. A null model option is removed."""
    merged = dict(old)
    for key, value in new.items():
        if value is None and key.startswith(_OPTIONS):
            merged = {k: v for k, v in merged.items() if not f"{k}.".startswith(f"{key}.")}
        else:
            merged[key] = value
    return merged


def _typed(value: Any) -> Any:
    """Reads a model option's text as a number or a truth value, since options have no schema."""
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return json.loads(value.lower() if value in ("True", "False") else value)
    return value


def validate(values: Mapping[str, Any], schema: type[Schema]) -> Schema:
    """Types and checks dotted keys. A null section keeps the values that it has."""
    keys = {key: own for key, own in marks(schema).items() if key != _OPTIONS}
    tree: dict[str, Any] = {}
    for key, value in values.items():
        if value is None and key in schema.model_fields and key not in keys:
            continue
        if key.startswith(f"{_OPTIONS}."):
            value = _typed(value)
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
            message = f"{key}{': ' * bool(key)}{problem['msg'].removeprefix('Value error, ')}."
        problems.setdefault(key, message)
    return "\n".join(problems.values())
