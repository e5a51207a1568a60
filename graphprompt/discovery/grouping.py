"""Clustering embeddings under the current labels, as often as one call of `discover` needs to."""

import dataclasses
import warnings

import numpy as np

from graphprompt.discovery import clustering, held_out
from graphprompt.discovery.candidates import Candidate, Comparison, compare
from graphprompt.discovery.clustering import JUNK
from graphprompt.discovery.counting import ClassCount, Classes
from graphprompt.discovery.inputs import Inputs
from graphprompt.discovery.labels import CurrentLabels, Labels
from graphprompt.discovery.naming import History, is_novel
from graphprompt.discovery.output import OutputFolder
from graphprompt.discovery.result import Discovery
from graphprompt.discovery.training import Training
from graphprompt.discovery.writing import Outcome, write_report, write_result
from graphprompt.methods import Config
from graphprompt.runtime.devices import say
from graphprompt.runtime.errors import UserError


@dataclasses.dataclass(frozen=True)
class Grouping:
    """What stays the same from one clustering to the next.

    Attributes:
        classes: the argument of `discover`, or a count that overrules what the folder remembers.
        is_kept: whether `folder` is the user's, so that results are worth writing.
        report: whether to write the report with them.
    """

    folder: OutputFolder
    config: Config
    inputs: Inputs
    labels: CurrentLabels
    classes: Classes | ClassCount
    is_kept: bool
    report: bool = True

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
        if (filled := len(outcome.found.class_names)) < (outcome.wanted or 0):
            warnings.warn(
                f"The clusters have collapsed: the embeddings fill only {filled} of the "
                f"{outcome.wanted} classes. Check that the images differ, also at their centres.",
                stacklevel=3,
            )
        if self.is_kept and self.report:
            write_report(self.folder, outcome, self.inputs)
        return outcome.found

    def cluster(
        self, first: Candidate, trained: tuple[Candidate, Training] | None = None
    ) -> Outcome:
        """Clusters `first`, or the trained candidate if that does better on held-out labels."""
        labels, record = self.labels.of(first.paths), self.folder.record()
        if {*labels} == {JUNK}:
            raise UserError("Every image is marked as junk. Withdraw some of those labels.")
        suggestions = self.labels.corrections.suggestions
        count = self._less_merges(ClassCount.of(self.classes, record), suggestions)
        count.check(labels)
        best, accuracies, verdict, placed = Comparison(first, {}, None)
        calibration = held_out.Calibration()
        if trained:
            best, accuracies, verdict, placed = compare(
                first, *trained, labels, count.value(labels), self.config, self.folder
            )
        elif first.record and (accuracies := first.record["held_out_accuracy"]):
            # Training has seen the other labels, so only its own comparison can judge the result.
            verdict = first.record.get("facts", {}).get("Held-out labels")
            calibration = held_out.Calibration(*first.record.get("calibration", ()))
        history = History.of(record, suggestions, best.paths)
        clusters, count = self._cluster_with_merges(best, labels, count, history)
        classes, given = len(clusters.model.names), np.array([name is not None for name in labels])
        if not accuracies:
            placed = held_out.hold_out(best.embeddings, labels, classes, self.config, self.folder)
            verdict = held_out.describe(placed) if placed else verdict
        if placed:
            calibration = held_out.Calibration.fit(placed)
        found = Discovery(
            best.paths,
            clusters.labels,
            given,
            np.where(given, clusters.confidence, calibration.apply(clusters.confidence)),
            best.points,
            clusters.model.names,
            best.kept,
            accuracies,
            best.skipped,
            self.inputs.root,
            clusters.model,
            best.image_model(),
        )
        known = len({*labels} - {None, JUNK})
        novel = classes - known
        facts = {
            "Classes": f"{known} known and {novel} novel ({count.describe(clusters.count_range)})",
            "Kept": best.describe(self.config),
            **({"Held-out labels": verdict} if verdict else {}),
        }
        held = {path: name for path, name in zip(best.paths, clusters.anchors, strict=True) if name}
        remembered = count.to_record() | {
            "last_novel_number": history.last_number,
            "anchors": held,
            "calibration": calibration,
        }
        understood = self.labels.understood(best.paths)
        return Outcome(found, clusters, best, count.value(labels), remembered, understood, facts)

    def _cluster_with_merges(
        self, model: Candidate, labels: Labels, count: ClassCount, history: History
    ) -> tuple[clustering.Clusters, ClassCount]:
        """A few typed rows can take the rest of their novel cluster with them: a merge, too."""

        def cluster(count: ClassCount) -> clustering.Clusters:
            wanted = count.value(labels)
            return clustering.cluster(
                model.embeddings, labels, wanted, self.config, history, self.folder
            )

        clusters = cluster(count)
        dissolved = {*filter(is_novel, history.suggestions)} - {*clusters.model.names}
        followers = zip(model.paths, history.suggestions, clusters.labels, strict=True)
        moved = {path: new for path, old, new in followers if old in dissolved}
        merged = self._less_merges(count, self.labels.corrections.suggestions | moved)
        if merged.value(labels) == count.value(labels):
            return clusters, count
        return cluster(merged), merged

    def _less_merges(self, count: ClassCount, suggestions: dict[str, str]) -> ClassCount:
        """Lowers the last run's count by the classes that the user has merged since."""
        if not (count.asked and count.is_repeated):
            return count
        before = self.folder.read_json(self.folder.last_labels).get("clustered", {})
        return count.after_edits(before, self.labels.corrections.labels, suggestions)
