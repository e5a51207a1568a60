"""The labels that count now: those given to `discover`, with the user's corrections on top."""

import warnings
from collections.abc import Sequence

from graphprompt.data.labels import Labels, describe_labels, warn_about, warn_about_classes
from graphprompt.discovery.corrections import Corrections
from graphprompt.discovery.edits import warn_about_other_sheets
from graphprompt.discovery.inputs import Inputs
from graphprompt.discovery.output import OutputFolder

__all__ = ["CurrentLabels", "Labels"]


class CurrentLabels:
    """Joins the given labels and the corrections. Making one stores the sheet's edits."""

    def __init__(self, folder: OutputFolder, inputs: Inputs) -> None:
        self._folder, self._inputs = folder, inputs
        self._given = dict(zip(inputs.index.names, inputs.labels, strict=True))
        self.corrections = Corrections(folder, inputs.index)
        self.corrections.revise(inputs.entries)
        self.corrections.collect()

    def of(self, paths: Sequence[str]) -> Labels:
        """Returns each image's label, or None."""
        corrected, options = self.corrections.labels, self._inputs.options
        return [options.label(corrected.get(path, self._given[path])) for path in paths]

    def understood(self, paths: Sequence[str]) -> dict[str, str]:
        """Describes the labels of these images and how they were read, by heading."""
        corrected = sum(path in self.corrections.labels for path in paths)
        origins = [self._inputs.origin] * any(self._inputs.labels)
        origins += [f"your corrections ({corrected:,})"] * bool(corrected)
        return describe_labels(self.of(paths), " and ".join(origins), self._inputs.understood)

    def warn_about_surprises(self) -> None:
        """Warns about whatever the user is unlikely to have meant."""
        inputs, record = self._inputs, self._folder.record()
        labels = self.of(inputs.index.names)
        self.corrections.warn_about_source(inputs.source)
        self.corrections.warn_about_overruled(inputs.labels)
        warn_about_other_sheets(self._folder, inputs.file)
        warn_about_classes(sorted({label for label in labels if label}), inputs.options)
        if inputs.is_default and record.get("label_file"):
            warnings.warn(
                f"The last result used --labels {record['label_file']}, and this one does not. "
                "Your corrections still count.",
                stacklevel=3,
            )
        elif inputs.is_default and "class_names" in record:
            new = ({*labels} & {*inputs.labels}) - {*record["class_names"], None}
            warn_about(
                "Sub-folders have become new classes. If one is no class, add --no-label NAME",
                sorted(map(str, new)),
            )
        if None not in labels:
            remedy = (
                "If a sub-folder is no class, add --no-label NAME; if none is, --labels none."
                if inputs.is_default
                else "If a label means unlabelled, add --no-label VALUE."
            )
            warnings.warn(
                f"Every image has a label, so nothing is left to discover. {remedy}", stacklevel=3
            )
