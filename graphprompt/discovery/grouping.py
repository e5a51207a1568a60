"""Clustering embeddings under the current labels, as often as one call of `discover` needs to."""

import dataclasses
import warnings

import numpy as np

from graphprompt.discovery import clustering
from graphprompt.discovery.candidates import Candidate, Comparison, compare
from graphprompt.discovery.inputs import Inputs
from graphprompt.discovery.labels import CurrentLabels, Labels
from graphprompt.discovery.output import OutputFolder
from graphprompt.discovery.result import Discovery
from graphprompt.discovery.training import Training
from graphprompt.discovery.writing import Outcome, write_report, write_result
from graphprompt.methods import Config
from graphprompt.runtime.devices import say
from promptcal_jax.class_count import ClassCountCurve


@dataclasses.dataclass(frozen=True)
class Grouping:
    """What stays the same from one clustering to the next.

    Attributes:
        classes: the number of classes, or None to estimate it.
        is_kept: whether `folder` is the user's, so that results are worth writing.
    """

    folder: OutputFolder
    config: Config
    inputs: Inputs
    labels: CurrentLabels
    classes: int | None
    is_kept: bool

    def cluster_and_write(
        self, first: Candidate, trained: tuple[Candidate, Training] | None = None
    ) -> Discovery:
        """Clusters the better candidate and writes the result. New edits make it start over."""
        corrections = self.labels.corrections
        with corrections.settled(lambda: self.cluster(first, trained)) as outcome:
            for heading, fact in reversed(outcome.facts.items()):
                say(f"{heading.lower()}: {fact}")
            if self.is_kept:
                write_result(self.folder, outcome, self.inputs, self.config, corrections)
        if self.classes and (filled := len(outcome.found.class_names)) < self.classes:
            warnings.warn(
                f"The clusters have collapsed: the embeddings fill only {filled} of the "
                f"{self.classes} classes. Check that the images differ, also at their centres.",
                stacklevel=3,
            )
        if self.is_kept:
            write_report(self.folder, outcome)
        return outcome.found

    def cluster(
        self, first: Candidate, trained: tuple[Candidate, Training] | None = None
    ) -> Outcome:
        """Clusters `first`, or the trained candidate if that does better on held-out labels."""
        labels = self.labels.of(first.paths)
        count, curve = self._count(first.points, labels)
        best, accuracies, verdict = Comparison(first, {}, None)
        if trained and first.images:
            held_out = trained[1].held_out(first.images, labels)
            best, accuracies, verdict = compare(
                first, trained[0], held_out, labels, count, self.config
            )
        earlier = [self.labels.corrections.suggestions.get(path) for path in best.paths]
        clusters = clustering.cluster(best.points, labels, count, self.config, earlier)
        found = Discovery(
            best.paths,
            [clusters.names[place] for place in clusters.assignments],
            np.array([label is not None for label in labels]),
            clusters.confidence,
            best.points,
            clusters.names,
            best.kept,
            accuracies,
            best.skipped,
        )
        known, how = len({*labels} - {None}), "given" if self.classes else "estimated"
        facts = {
            "Classes": f"{known} known and {len(clusters.names) - known} novel (count {how})",
            "Kept": best.describe(self.config),
            **({"Held-out labels": verdict} if verdict else {}),
        }
        return Outcome(found, clusters, best, curve, self.labels.understood(best.paths), facts)

    def _count(self, points: np.ndarray, labels: Labels) -> tuple[int, ClassCountCurve | None]:
        if self.classes:
            clustering.check_count(self.classes, labels)
            return self.classes, None
        if None not in labels:
            return len({*labels}), None
        curve = clustering.estimate_count(points, labels, self.config, self.folder)
        return curve.count, curve
