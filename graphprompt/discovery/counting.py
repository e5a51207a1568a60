"""The number of classes: as given, as remembered, and as the user's merges change it."""

import collections
import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any, Literal, Self

from graphprompt.discovery.clustering import JUNK, encode
from graphprompt.discovery.labels import Labels
from graphprompt.runtime.errors import UserError

Classes = int | Literal["auto"] | None


@dataclasses.dataclass(frozen=True)
class ClassCount:
    """How many classes to make.

    Attributes:
        asked: The value of --classes, or None to estimate the count.
        is_remembered: Whether it is from an earlier run. The labels then overrule it.
        is_repeated: Whether the last run had it too. Edits may then leave too few images for it.
        merges: For each class that the user has since merged into another, one of its
            images. The count is one lower for as long as that image has a label.
    """

    asked: int | None = None
    is_remembered: bool = False
    is_repeated: bool = False
    merges: tuple[str, ...] = ()

    @classmethod
    def of(cls, classes: Classes | Self, record: Mapping[str, Any]) -> Self:
        """Joins the argument of this run to the record of the last."""
        if isinstance(classes, cls):
            return classes
        earlier, merges = record.get("classes"), tuple(record.get("merges", ()))
        if classes is None:
            return cls(earlier, True, True, merges)
        if classes == "auto":
            return cls()
        if not isinstance(classes, numbers.Integral) or classes < 1:
            raise UserError(
                f"--classes must be a whole number from 1 up, or auto, not {classes!r}."
            )
        return cls(earlier, False, True, merges) if classes == earlier else cls(int(classes))

    def check(self, labels: Labels) -> None:
        """Refuses a count that was given in this run and does not fit the labels."""
        if not self.asked or self.is_remembered:
            return
        known, free = len(encode(labels)[0]), labels.count(None)
        if self.asked < known:
            raise UserError(
                f"--classes counts known and novel classes together, and {self.asked} is fewer "
                f"than the {known} that your labels name. Raise it, or give --classes auto."
            )
        if self.asked > known + free and not self.is_repeated:
            raise UserError(
                f"--classes {self.asked} is more than {known} known classes and {free:,} "
                f"unlabelled images can fill. Use at most {known + free}, or give fewer labels."
            )

    def after_edits(
        self,
        before: Mapping[str, str],
        labels: Mapping[str, str | None],
        suggestions: Mapping[str, str],
    ) -> Self:
        """Notes the classes of the last result, `before`, most of whose images are now in another.

        `labels` are the corrections. All three arguments go by path.
        """
        moved: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        witnesses = {}
        for path, old in before.items():
            label = labels.get(path)
            moved[old][label or suggestions.get(path, old)] += 1
            witnesses[old, label] = path
        fates = {old: names.most_common(1)[0][0] for old, names in moved.items()}
        taken = {old for old, new in fates.items() if old == new}
        merges = [path for path in self.merges if labels.get(path)]
        for old, new in fates.items():
            if old != new and JUNK not in (old, new) and new in taken and (old, new) in witnesses:
                merges.append(witnesses[old, new])
            taken.add(new)
        return dataclasses.replace(self, merges=tuple(dict.fromkeys(merges)))

    def value(self, labels: Labels) -> int | None:
        """Returns the number of clusters to make for these labels, or None to estimate it."""
        if not self.asked:
            return None
        known = len(encode(labels)[0])
        return min(max(self.asked - len(self.merges), known, 1), known + labels.count(None))

    def describe(self, likely: tuple[int, int] | None = None) -> str:
        if not self.asked and likely and likely[0] < likely[1]:
            return f"count estimated; probably {likely[0]:,} to {likely[1]:,} classes in all"
        if not self.asked:
            return "count estimated"
        how = f"--classes {self.asked} remembered" if self.is_remembered else "count given"
        return how + f", less {len(self.merges)} that you merged" * bool(self.merges)

    def to_record(self) -> dict[str, Any]:
        return {"classes": self.asked, "merges": self.merges if self.asked else ()}
