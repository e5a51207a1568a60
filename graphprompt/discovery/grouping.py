"""Clustering embeddings under the current labels, as often as one call of `discover` needs to."""

import dataclasses
import warnings

import numpy as np

from graphprompt.data.labels import Labels
from graphprompt.discovery import clustering, held_out
from graphprompt.discovery.anchoring import anchors
from graphprompt.discovery.candidates import Candidate, Comparison, compare
from graphprompt.discovery.counting import ClassCount, Classes
from graphprompt.discovery.inputs import Inputs
from graphprompt.discovery.labels import understood
from graphprompt.discovery.naming import JUNK, History, is_novel
from graphprompt.discovery.project.sheets import Sheets
from graphprompt.discovery.project.state import State
from graphprompt.discovery.project.store import Store
from graphprompt.discovery.result import Discovery
from graphprompt.discovery.training import Training
from graphprompt.discovery.writing import Outcome, write_report, write_result
from graphprompt.methods import Config
from graphprompt.runtime.devices import say
from graphprompt.runtime.errors import UserError

_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True)
class Grouping:
    """What stays the same from one clustering to the next.

    Attributes:
        images: the id of each image of `inputs`.
        classes: the argument of `discover`, or a count that overrules what the folder remembers.
        is_kept: whether the folder is the user's, so that results are worth writing.
        report: whether to write the report with them.
    """

    store: Store
    sheets: Sheets
    images: np.ndarray
    config: Config
    inputs: Inputs
    classes: Classes | ClassCount
    is_kept: bool
    report: bool = True

    def labels(self, candidate: Candidate) -> Labels:
        return self.store.state.marks(self._images_of(candidate)).labels

    def cluster_and_write(
        self, first: Candidate, trained: tuple[Candidate, Training] | None = None
    ) -> Discovery:
        """Clusters the better candidate and writes the result.

        It starts over if a sheet was edited meanwhile, or a new cluster's name was taken. The
        page's edits wait for the next time, or a busy user would never get a result.
        """
        self._follow_sheets()
        while True:
            outcome = self.cluster(first, trained)
            if (outcome.wanted or len(outcome.found.class_names)) > 1:
                _check_differences(first)
            with self.store.locked() as state:
                taken = {*state.names} - {*outcome.used.names}
                if self._follow_sheets() or taken & {*outcome.found.class_names}:
                    continue
                for heading, fact in reversed(outcome.facts.items()):
                    say(f"{heading.lower()}: {fact}")
                if self.is_kept:
                    write_result(self.store, self.sheets, outcome, self.inputs, self.config)
            break
        if (filled := len(outcome.found.class_names)) < (outcome.wanted or 0):
            warnings.warn(
                f"The clusters have collapsed: the embeddings fill only {filled} of the "
                f"{outcome.wanted} classes, as too few of them differ. Ask for fewer classes, or "
                "add data.fit=pad if the images differ only away from their centres.",
                stacklevel=3,
            )
        if self.is_kept and self.report:
            write_report(self.store.folder, outcome, self.inputs)
        return outcome.found

    def cluster(
        self, first: Candidate, trained: tuple[Candidate, Training] | None = None
    ) -> Outcome:
        """Clusters `first`, or the trained candidate if that does better on held-out labels."""
        state, folder, images = self.store.state, self.store.folder, self._images_of(first)
        marks, record = state.marks(images), folder.record()
        labels = marks.labels
        if {*labels} == {JUNK}:
            raise UserError("Every image is marked as junk. Withdraw some of those labels.")
        count = ClassCount.of(self.classes, record).after_edits(state, images, marks.names)
        count.check(labels)
        best, accuracies, verdict, placed = Comparison(first, {}, None)
        calibration = held_out.Calibration()
        if trained:
            best, accuracies, verdict, placed = compare(
                first, *trained, labels, count.value(labels), self.config, folder
            )
        elif first.record and (accuracies := first.record["held_out_accuracy"]):
            # Training has seen the other labels, so only its own comparison can judge the result.
            verdict = first.record.get("facts", {}).get("Held-out labels")
            calibration = held_out.Calibration(*first.record.get("calibration", ()))
        suggestions = np.where(marks.confirmed, np.array(None), marks.names).tolist()
        held = anchors(state, images, best.points)
        history = History(suggestions, state.facts.last_novel_number, held)
        clusters, count = self._cluster_with_merges(best, state, images, count, history)
        classes, given = len(clusters.model.names), np.array([name is not None for name in labels])
        if not accuracies:
            placed = held_out.hold_out(best.embeddings, labels, classes, self.config, folder)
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
        novel = sum(map(is_novel, clusters.model.names))
        known = classes - novel
        facts = {
            "Classes": f"{known} known and {novel} novel ({count.describe(clusters.count_range)})",
            "Kept": best.describe(self.config),
            **({"Held-out labels": verdict} if verdict else {}),
        }
        return Outcome(
            found,
            clusters,
            best,
            state,
            images,
            np.array([name is not None for name in held]),
            count.value(labels),
            count.to_record() | {"calibration": calibration},
            understood(state, images, self.inputs),
            facts,
        )

    def _cluster_with_merges(
        self,
        model: Candidate,
        state: State,
        images: np.ndarray,
        count: ClassCount,
        history: History,
    ) -> tuple[clustering.Clusters, ClassCount]:
        """A few labels can take the rest of their novel cluster with them: a merge, too."""
        marks = state.marks(images)
        labels = marks.labels

        def cluster(count: ClassCount) -> clustering.Clusters:
            wanted, cache = count.value(labels), self.store.folder
            return clustering.cluster(model.embeddings, labels, wanted, self.config, history, cache)

        clusters = cluster(count)
        dissolved = {*filter(is_novel, {*history.suggestions})} - {*clusters.model.names}
        follows = [name in dissolved for name in history.suggestions]
        names = np.where(follows, np.array(clusters.labels, object), marks.names)
        merged = count.after_edits(state, images, names)
        if merged.value(labels) == count.value(labels):
            return clusters, count
        return cluster(merged), merged

    def _follow_sheets(self) -> bool:
        if text := self.sheets.follow():
            say(text)
        return bool(text)

    def _images_of(self, candidate: Candidate) -> np.ndarray:
        """The ids of its images, which lack those that turned out to be damaged."""
        ids = dict(zip(self.inputs.index.names, self.images.tolist(), strict=True))
        return np.array([ids[path] for path in candidate.paths])


def _check_differences(candidate: Candidate) -> None:
    """Refuses embeddings that are all the same, since any split of them would be arbitrary."""
    points = candidate.points
    if np.ptp(points, axis=0).max() > _ROUNDING * np.abs(points[0]).max():
        return
    if candidate.kept == "embeddings":
        raise UserError(f"All {len(points):,} embeddings are the same. Check how they were made.")
    raise UserError(
        f"All {len(points):,} images look the same to the model. Check that they are not blank or "
        "copies; if they differ only away from their centres, add data.fit=pad."
    )
