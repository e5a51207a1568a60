"""What the user can say about how labels are to be read."""

import dataclasses
import functools
import json
import re
import shlex
from typing import Any

from graphprompt.data.labels.names import clean_label

FILE_OPTIONS = ("path_column", "label_column", "path_prefix", "where")


@dataclasses.dataclass(frozen=True)
class LabelOptions:
    """How to read labels. None leaves the choice to the reader.

    Attributes:
        path_column: the name, or the number from 1, of the column that names the images.
        label_column: the same for the column of labels.
        label_level: which folder below the images' own is the class, counted from 1.
        no_label: cells and folder names that mean unlabelled, in any case.
        keep_label: those that are classes as written. `*` keeps lists and spellings apart.
        path_prefix: the folders that the file's paths lack, or have in front of the images' names.
        where: conditions such as `status=done,checked`, which a row must meet to give a label.
        in_config: whether messages name config keys instead of flags.
    """

    path_column: str | None = None
    label_column: str | None = None
    label_level: int | None = None
    no_label: tuple[str, ...] = ()
    keep_label: tuple[str, ...] = ()
    path_prefix: str | None = None
    where: tuple[str, ...] = ()
    in_config: bool = False

    def typed(self, option: str, *values: object) -> str:
        """Spells an option as the user would type it."""
        texts = [str(value) for value in values]
        if not self.in_config:
            return " ".join(f"--{option.replace('_', '-')} {shlex.quote(text)}" for text in texts)
        is_plain = len(texts) == 1 and re.fullmatch(r"(?!(?i:null)$)[\w/][\w/.-]*", texts[0])
        listed = texts if isinstance(getattr(self, option, None), tuple) else texts[0]
        value = texts[0] if is_plain else json.dumps(listed, ensure_ascii=False)
        return f"data.{option}={shlex.quote(value)}"

    def remembered(self) -> dict[str, Any]:
        """Returns the options that are set, as JSON can hold them."""
        options = dataclasses.asdict(self)
        return {name: value for name, value in options.items() if value and name != "in_config"}

    def label(self, text: str | None) -> str | None:
        """Returns a cell or folder name without stray spaces, unless it is one of `no_label`."""
        label = clean_label(text or "")
        return None if label and label.casefold() in self._no_label else label

    def keeps(self, name: str) -> bool:
        return name in map(clean_label, self.keep_label)

    @functools.cached_property
    def _no_label(self) -> set[str | None]:
        return {clean_label(value.casefold()) for value in self.no_label}
