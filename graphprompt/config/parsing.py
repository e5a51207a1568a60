"""From YAML text to nested values, within limits that keep time and memory small."""

import collections
import re
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import yaml

from graphprompt.runtime.errors import UserError

MOST_BYTES = 1 << 20
MOST_LEVELS = 20
MOST_VALUES = 50_000

_PASTED = {
    "\t": "It holds a tab. Indent with spaces.",
    "\xa0": "It holds a no-break space, as text from a web page may. Type a plain one.",
    "```": "It holds Markdown's ``` lines. Delete them.",
}


class _PastALimit(Exception):
    """The YAML exceeds a limit. The message continues a sentence whose subject is the file."""


class _Extent(NamedTuple):
    """How much YAML there is, with every alias written out."""

    values: int = 0
    characters: int = 0
    levels: int = 0


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to convert, as YAML misreads `1e-4`, `010` and `no`.

    It measures the document while reading, so it stops at the first value that exceeds a limit.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self._values = self._characters = self._level = self._deepest = 0
        self._anchored: dict[str, _Extent] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            node, name = super().compose_node(parent, index), str(event.anchor)
            if name not in self._anchored:
                raise _PastALimit(f"uses *{name} inside &{name} itself, in line {line}. Remove it")
            self._count(self._anchored[name], line)
            return node

        before = _Extent(self._values, self._characters, self._deepest)
        self._deepest = 0
        self._count(_Extent(1, len(getattr(event, "value", "")), 1), line)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        if event.anchor:
            added = self._values - before.values, self._characters - before.characters
            self._anchored[event.anchor] = _Extent(*added, self._deepest - self._level)
        self._deepest = max(self._deepest, before.levels)
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        for key, count in collections.Counter(key.value for key, _ in node.value).items():
            if count > 1:
                raise yaml.YAMLError(f"the key {key!r} appears twice")
        return mapping

    def _count(self, more: _Extent, line: int) -> None:
        self._values += more.values
        self._characters += more.characters
        self._deepest = max(self._deepest, self._level + more.levels)
        if self._deepest > MOST_LEVELS:
            raise _PastALimit(
                f"is nested more than {MOST_LEVELS} levels deep, in line {line}. Check its "
                "brackets and its indentation"
            )
        if self._values > MOST_VALUES or self._characters > MOST_BYTES:
            size = f"{MOST_VALUES:,} values" if self._values > MOST_VALUES else "1 MB"
            raise _PastALimit(
                f"holds more than {size} by line {line}, counting each *alias as all that it "
                "stands for. Shorten it"
            )


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:null", re.compile(r"^(?:null|Null|NULL|)$"), ["n", "N", ""]
)


def parse(text: str | bytes, origin: str) -> Any:
    """Nested lists and mappings, whose scalars are text or None."""
    try:
        return yaml.load(text, _Loader)
    except _PastALimit as problem:
        raise UserError(f"{origin} {problem}.") from None
    except yaml.reader.ReaderError as error:
        raise UserError(f"{origin} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    # PyYAML raises Python's own errors for a value that does not fit its tag, such as `!!int x`.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        raw = text.encode(errors="replace") if isinstance(text, str) else text
        hints = [hint for mark, hint in _PASTED.items() if mark.encode() in raw]
        raise UserError("\n".join([f"{origin} is not valid YAML: {error}", *hints])) from None


def parse_mapping(text: str | bytes, origin: str) -> dict[str, Any]:
    """As `parse`, for text that must hold `key: value` lines."""
    tree = parse(text, origin)
    if not isinstance(tree, dict):
        problem = "is empty" if tree is None else "is not a config"
        raise UserError(f"{origin} {problem}. It must hold `key: value` lines.")
    return tree


def read_mapping(file: Path) -> dict[str, Any]:
    """As `parse_mapping`, for a file."""
    if file.stat().st_size > MOST_BYTES:
        raise UserError(f"{file} is larger than 1 MB, so it is not a config.")
    return parse_mapping(file.read_bytes(), str(file))
