"""The step that clusters embeddings under the store's current labels, and writes the result."""

import dataclasses
import warnings

import numpy as np

from graphprompt.data.labels import Labels
from graphprompt.discovery.features.candidates import Candidate, Comparison, compare
from graphprompt.discovery.features.training import Training
from graphprompt.discovery.fitting import clustering, held_out
from graphprompt.discovery.fitting.anchoring import anchors
from graphprompt.discovery.fitting.counting import ClassCount, Classes
from graphprompt.discovery.fitting.naming import NameHistory
from graphprompt.discovery.given_labels import understood
from graphprompt.discovery.inputs import Inputs
from graphprompt.discovery.project.class_names import JUNK, is_novel
from graphprompt.discovery.project.sheets import Sheets
from graphprompt.discovery.project.state import State
from graphprompt.discovery.project.store import Store
from graphprompt.discovery.result import Discovery
from graphprompt.discovery.result_writing import Outcome, write_report, write_result
from graphprompt.methods import Config
from graphprompt.runtime.devices import say
from graphprompt.runtime.errors import UserError

_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True)
class ClusterStep:
    """Holds what all clusterings in one call of `discover` or `regroup` have in common.

    Attributes:
        images: The store's id of each image of `inputs`.
        classes: The argument of `discover`, or a `ClassCount`, which overrides the remembered one.
        writes_result: False if the folder is temporary, because `discover` was given no `out`.
        report: Whether to write report.html with the result.
    """

    store: Store
    sheets: Sheets
    images: np.ndarray
    config: Config
    inputs: Inputs
    classes: Classes | ClassCount
    writes_result: bool
    report: bool = True

    def labels(self, candidate: Candidate) -> Labels:
        return self.store.state.marks(self._images_of(candidate)).labels

    def cluster_and_write(
        self, first: Candidate, trained: tuple[Candidate, Training] | None = None
    ) -> Discovery:
        """Clusters the better candidate and writes the result.

        It starts again if a sheet was edited during the clustering, or if the user took a new
        cluster's name. Edits in the review page do not restart it, because a user who keeps editing
        would then never get a result.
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
                if self.writes_result:
                    write_result(self.store, self.sheets, outcome, self.inputs, self.config)
            break
        if (filled := len(outcome.found.class_names)) < (outcome.wanted or 0):
            warnings.warn(
                f"The clusters have collapsed: the embeddings fill only {filled} of the "
                f"{outcome.wanted} classes, as too few of them differ. Ask for fewer classes, or "
                "add data.fit=pad if the images differ only away from their centres.",
                stacklevel=3,
            )
        if self.writes_result and self.report:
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
        elif first.record and (accuracies := first.record.held_out_accuracy):
            # Reuse the stored scores: a new hold-out would use labels that training has seen.
            verdict = first.record.facts.get("Held-out labels")
            calibration = held_out.Calibration(*first.record.calibration)
        suggestions = np.where(marks.confirmed, np.array(None), marks.names).tolist()
        held = anchors(state, images, best.points)
        history = NameHistory(suggestions, state.facts.last_novel_number, held)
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
            count,
            calibration,
            understood(state, images, self.inputs),
            facts,
        )

    def _cluster_with_merges(
        self,
        model: Candidate,
        state: State,
        images: np.ndarray,
        count: ClassCount,
        history: NameHistory,
    ) -> tuple[clustering.NamedClusters, ClassCount]:
        """Clusters, and repeats that with a lower count if the result reveals a merge.

        Labelling a few images of a novel cluster can pull the whole cluster into a known class.
        That counts as a merge by the user, so one class fewer is needed.
        """
        marks = state.marks(images)
        labels = marks.labels

        def cluster(count: ClassCount) -> clustering.NamedClusters:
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
        """Returns the store's ids of the candidate's images, which exclude unreadable files."""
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
