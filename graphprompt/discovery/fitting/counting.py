"""The number of classes: as given, as remembered, and as the user's merges change it."""

import collections
import dataclasses
import numbers
from typing import Literal, Self

import numpy as np

from graphprompt.data.labels import Labels
from graphprompt.discovery.fitting.clustering import encode
from graphprompt.discovery.project.class_names import JUNK
from graphprompt.discovery.project.record import Record
from graphprompt.discovery.project.state import NONE, State
from graphprompt.runtime.errors import UserError

Classes = int | Literal["auto"] | None


@dataclasses.dataclass(frozen=True)
class ClassCount:
    """How many classes to make.

    Attributes:
        asked: The value of --classes, or None to estimate the count.
        is_remembered: Whether `asked` comes from an earlier run. If it does not fit the labels, it
            is then adjusted instead of refused.
        is_repeated: Whether the last run had the same value. It is then not refused if edits have
            left too few unlabelled images to fill it.
        merges: A pair of ids for each class that the user has since merged into another: one of its
            images, and the other class. The count is one lower while that image is in that class.
    """

    asked: int | None = None
    is_remembered: bool = False
    is_repeated: bool = False
    merges: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, classes: Classes | Self, record: Record) -> Self:
        """Combines this run's `classes` argument with what the last run recorded."""
        if isinstance(classes, cls):
            return classes
        earlier, merges = record.classes, record.merges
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

    def after_edits(self, state: State, images: np.ndarray, names: np.ndarray) -> Self:
        """Returns the count with the user's new merges added, and undone merges removed.

        `names` has the current class of each of the `images`. A class of the last result counts as
        merged if the user's edits have put most of its images into another class.
        """
        if not (self.asked and self.is_repeated):
            return self
        labels, own_names = state.marks().labels, state.names
        is_merged, is_corrected = state.classes["is_merged"], state.corrected()
        moved: dict[int, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        witnesses = {}
        before = state.images["clustered"][images].tolist()
        for image, old, name in zip(images.tolist(), before, names, strict=True):
            if old != NONE:
                moved[old][name] += 1
                if is_corrected[image] or is_merged[old]:
                    witnesses[old, labels[image]] = image
        fates = {old: counts.most_common(1)[0][0] for old, counts in moved.items()}
        stayed = {old for old, new in fates.items() if own_names[old] == new and not is_merged[old]}
        taken = {fates[old] for old in stayed}
        merges = [(x, entry) for x, entry in self.merges if labels[x] == own_names[entry]]
        for old, new in fates.items():
            is_merge = old not in stayed and new in taken and JUNK not in (own_names[old], new)
            if is_merge and (old, new) in witnesses:
                merges.append((witnesses[old, new], state.entry(new)))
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
        return f"{how}, less {len(self.merges)} that you merged" if self.merges else how
