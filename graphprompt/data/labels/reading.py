"""The labels of a folder's images, as `train`, `evaluate` and `discover` all read them."""

import collections
import warnings
from pathlib import Path

from graphprompt.data.labels.classes import settle_classes
from graphprompt.data.labels.folders import folder_layout
from graphprompt.data.labels.matching import LabelFile, read_label_file
from graphprompt.data.labels.names import Labels, warn_about
from graphprompt.data.labels.options import FILE_OPTIONS, LabelOptions
from graphprompt.data.labels.paths import ImageIndex
from graphprompt.data.locations import is_litter
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import printable

_LABEL_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet")
_LARGEST, _TRIED = 5, 9


def check_options(options: LabelOptions, has_file: bool, has_folders: bool) -> None:
    """Refuses an option that the source of the labels would ignore."""
    labels = options.typed("labels", "FILE")
    for name in FILE_OPTIONS:
        if getattr(options, name) and not has_file:
            option = options.typed(name, "VALUE")
            raise UserError(f"{option} is about a label file. Add {labels}.")
    if (options.label_level or 1) > 1 and not has_folders:
        option = options.typed("label_level", options.label_level)
        raise UserError(f"{option} reads labels from sub-folders. Leave out it or {labels}.")


def read_folders(root: Path, images: ImageIndex, options: LabelOptions) -> LabelFile:
    """Reads the labels from the sub-folders of `root`. Stops if a label file there disagrees."""
    written = folder_layout(images.names, options).labels
    labels, facts = settle_classes(written, f"the sub-folders of {printable(str(root))}", options)
    if (options.label_level or 1) > 1 and not any(written):
        level = options.typed("label_level", options.label_level)
        raise UserError(f"No image lies in a class folder at {level}. Try a lower level.")
    nearby = root.glob("*") if any(labels) else (*root.glob("*"), *root.glob("*/*"))
    files = sorted(
        x for x in nearby if x.suffix.lower() in _LABEL_SUFFIXES and not is_litter(x.name)
    )
    flags = {x: options.typed("labels", printable(str(x))) for x in files if not _is_result(x)}
    for file, flag in [] if options.label_level else [*flags.items()][:_TRIED]:
        if _contradicts(file, root, images, labels):
            other = f"{options.typed('label_level', 1)} for the folders'"
            if not any(labels) and not options.in_config:
                other = "--labels none to go without"
            raise UserError(
                f"{file} gives the images other labels than their folders do. Add {flag} for "
                f"the file's, or {other}."
            )
    if not any(labels):
        warn_about("No sub-folder gives labels. If a file here does, add it", [*flags.values()])
    return LabelFile(labels, {}, facts)


def _is_result(file: Path) -> bool:
    return file.with_name("discovery.json").exists()


def _contradicts(file: Path, root: Path, images: ImageIndex, labels: Labels) -> bool:
    """Whether a file is a label file that groups the images differently from `labels`."""
    with warnings.catch_warnings(action="ignore"):
        try:
            others = read_label_file(file, images, LabelOptions(), root).labels
        except UserError:
            return False
    pairs = {pair for pair in zip(labels, others, strict=True) if pair[1]}
    return not len(pairs) == len({a for a, _ in pairs if a}) == len({b for _, b in pairs})


def describe_labels(labels: Labels, origin: str, file_facts: dict[str, str]) -> dict[str, str]:
    """Summarises the labels for the user, as a line of text for each heading."""
    sizes = collections.Counter(label for label in labels if label)
    if not sizes:
        return {"Labels": "none", **file_facts}
    classes = "1 class" if len(sizes) == 1 else f"{len(sizes):,} classes"
    return {
        "Labels": f"{sizes.total():,} in {classes}, from {printable(origin)}",
        **file_facts,
        "Largest classes": ", ".join(f"{name} ({n:,})" for name, n in sizes.most_common(_LARGEST)),
    }
