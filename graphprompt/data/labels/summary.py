"""Telling the user which classes their labels name, and which of those look like slips."""

import collections
import shlex
import warnings
from collections.abc import Iterable

from graphprompt.data.labels.folders import UNLABELLED
from graphprompt.data.labels.names import Labels, warn_about
from graphprompt.data.labels.options import LabelOptions
from graphprompt.runtime.tables import printable

_PLACEHOLDERS = (
    *("na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-1", "-1.0", "?", "-"),
    *UNLABELLED,
)
_LARGEST = 5


def describe_labels(labels: Labels, origin: str, file_facts: dict[str, str]) -> dict[str, str]:
    """Returns what was understood, as a sentence for each heading."""
    sizes = collections.Counter(label for label in labels if label)
    if not sizes:
        return {"Labels": "none", **file_facts}
    classes = "1 class" if len(sizes) == 1 else f"{len(sizes):,} classes"
    return {
        "Labels": f"{sizes.total():,} in {classes}, from {printable(origin)}",
        **file_facts,
        "Largest classes": ", ".join(f"{name} ({n:,})" for name, n in sizes.most_common(_LARGEST)),
    }


def warn_about_classes(class_names: Iterable[str], options: LabelOptions) -> None:
    """Warns about names that usually mean "no label", and names that differ only in case."""
    spellings = collections.defaultdict(list)
    for name in class_names:
        spellings[name.casefold()].append(name)
    for name in (spellings[key][0] for key in _PLACEHOLDERS if key in spellings):
        warnings.warn(
            f"The label {name} counts as a class. If it means unlabelled, add "
            f"{options.typed('no_label', shlex.quote(name))}.",
            stacklevel=2,
        )
    alike = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    warn_about("Labels that differ only in case stay separate classes", alike)
