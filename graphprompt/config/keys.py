"""Dotted config keys, and the marks that a schema puts on them with `Annotated`."""

import dataclasses
import enum
import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo


class Role(enum.Enum):
    """What a config key means to the code that resumes, evaluates or loads a run."""

    FREE = "it does not affect the result, so a run may resume with another value"
    FINDS_DATA = "a run may resume with another value, if that gives the same images and labels"
    EVALUATION = "`evaluate` may change it"
    EARLIER_RUN = "it names a run folder, or a sweep folder whose run with the same seed is used"
    IMPORTED = "it may name the user's code, as `package.module:name`"
    TUNED_TO_DATA = "a published preset's value is replaced when `data.source` names other data"


@dataclasses.dataclass(frozen=True)
class Needs:
    """Marks a config key that has an effect only while `key` is set to `value`."""

    key: str
    value: str


def fields(schema: type[BaseModel], prefix: str = "") -> dict[str, FieldInfo]:
    """Every dotted key of a schema, with its field."""
    found: dict[str, FieldInfo] = {}
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            found |= fields(field.annotation, f"{prefix}{name}.")
        else:
            found[prefix + name] = field
    return found


def marks(schema: type[BaseModel]) -> dict[str, list[Any]]:
    """Every dotted key of a schema, with its marks."""
    return {key: field.metadata for key, field in fields(schema).items()}


def keys_with(config: BaseModel | type[BaseModel], role: Role) -> list[str]:
    """The keys that have this role."""
    schema = config if isinstance(config, type) else type(config)
    return [key for key, own in marks(schema).items() if role in own]


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def changed_keys(old: BaseModel, new: BaseModel) -> dict[str, tuple[str, str]]:
    """Returns the differing keys that can change a run's result, with their old and new values.

    The values are spelled as in an override. The keys that locate the data are left out, since the
    data's fingerprint shows whether the data has changed.
    """
    before, after = (flatten(config.model_dump(mode="json")) for config in (old, new))
    free = {*keys_with(new, Role.FREE), *keys_with(new, Role.FINDS_DATA)}
    return {
        key: (_as_override(before.get(key)), _as_override(after.get(key)))
        for key in before | after
        if key not in free and before.get(key) != after.get(key)
    }


def names_a_run(config: BaseModel, key: str) -> bool:
    """Whether this key can affect the result, so that each of its values needs its own folder."""
    return key not in keys_with(config, Role.FREE)


def _as_override(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
