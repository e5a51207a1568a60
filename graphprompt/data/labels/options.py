"""What the user can say about how labels are to be read."""

import dataclasses
import functools
from typing import Any

from graphprompt.data.labels.names import clean_label


@dataclasses.dataclass(frozen=True)
class LabelOptions:
    """How to read labels. None leaves the choice to the reader.

    Attributes:
        path_column: the name, or the number from 1, of the column that names the images.
        label_column: the same for the column of labels.
        label_level: which folder below the images' own is the class, counted from 1.
        no_label: cells and folder names that mean unlabelled, in any case.
        in_config: whether messages name config keys instead of flags.
    """

    path_column: str | None = None
    label_column: str | None = None
    label_level: int | None = None
    no_label: tuple[str, ...] = ()
    in_config: bool = False

    def typed(self, option: str, value: object) -> str:
        """Spells an option as the user would type it."""
        return (
            f"data.{option}={value}" if self.in_config else f"--{option.replace('_', '-')} {value}"
        )

    def remembered(self) -> dict[str, Any]:
        """Returns the options that are set, as JSON can hold them."""
        options = dataclasses.asdict(self)
        return {name: value for name, value in options.items() if value and name != "in_config"}

    def label(self, text: str | None) -> str | None:
        """Returns the class that a cell or folder name stands for, if any."""
        label = clean_label(text or "")
        return None if label and label.casefold() in self._no_label else label

    @functools.cached_property
    def _no_label(self) -> set[str | None]:
        return {clean_label(value.casefold()) for value in self.no_label}
