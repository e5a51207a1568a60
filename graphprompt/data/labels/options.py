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
    """The user's options for reading labels. An option that is None is detected from the input.

    Attributes:
        path_column: The column that names the images, by name or by number from 1.
        label_column: The column of labels, by name or by number from 1.
        label_level: Which folder below the image folder is the class, counted from 1.
        no_label: Cells and folder names that mean unlabelled, ignoring case.
        keep_label: Cells and folder names that are classes exactly as written. `*` keeps similar
            spellings apart, and accepts labels that look like lists.
        path_prefix: The folders that the file's paths lack, or have in front of the images' names.
        where: Conditions such as `status=done,checked`, which a row must meet to give a label.
        in_config: Whether messages name config keys instead of flags.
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
        """Returns a cell or folder name without stray spaces, or None if it is in `no_label`."""
        label = clean_label(text or "")
        return None if label and label.casefold() in self._no_label else label

    def keeps(self, name: str) -> bool:
        return name in map(clean_label, self.keep_label)

    @functools.cached_property
    def _no_label(self) -> set[str | None]:
        return {clean_label(value.casefold()) for value in self.no_label}
