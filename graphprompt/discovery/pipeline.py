"""`discover`: cluster frozen features, train, and keep whichever does better."""

import contextlib
import dataclasses
import numbers
import os
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graphprompt import data
from graphprompt.config import Config, dump_config
from graphprompt.devices import say
from graphprompt.discovery import clustering
from graphprompt.discovery.assignments import assignments_csv
from graphprompt.discovery.corrections import Corrections
from graphprompt.discovery.embedding import Backbone, Collection
from graphprompt.discovery.inputs import Inputs, LabelSource, image_folder, read_inputs
from graphprompt.discovery.labels import Labels, warn_about_case
from graphprompt.discovery.names import printable, warn_about
from graphprompt.discovery.output import OutputFolder, digest
from graphprompt.discovery.settings import discovery_config
from graphprompt.discovery.training import MIN_HELD_OUT, Training
from graphprompt.errors import UserError
from graphprompt.tables import csv_bytes
from promptcal_jax.class_count import ClassCountCurve

Kept = Literal["frozen", "trained", "embeddings"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Discovery:
    """What `discover` found. The first five fields have one entry for each readable image.

    Attributes:
        paths: relative to the folder; row numbers for ready-made embeddings.
        labels: the user's own names, or novel_01 and so on.
        given: whether the label is the user's.
        confidence: from 0 to 1. It ranks images, and is not calibrated.
        embeddings: float32 [n, d], those that were clustered.
        class_names: the known classes, then the novel ones.
        kept: whose embeddings these are.
        held_out_accuracy: of the "frozen" and the "trained" model, if they were compared.
        skipped: (path, reason) for each file that could not be read.
    """

    paths: list[str]
    labels: list[str]
    given: np.ndarray
    confidence: np.ndarray
    embeddings: np.ndarray
    class_names: tuple[str, ...]
    kept: Kept
    held_out_accuracy: dict[str, float]
    skipped: list[tuple[str, str]]

    def __repr__(self) -> str:
        return f"Discovery({len(self.paths)} images, {len(self.class_names)} classes, {self.kept})"


def discover(
    images: str | os.PathLike[str] | ArrayLike,
    *,
    labels: LabelSource = None,
    classes: int | None = None,
    train: bool = True,
    out: str | os.PathLike[str] | None = None,
    overrides: Iterable[str] = (),
) -> Discovery:
    """Sorts images into the classes that their labels name, and into novel ones.

    Args:
        images: A folder, or ready-made [n, d] embeddings, which are clustered as they are.
        labels: A label file, or "none"; by default the sub-folders' names. For embeddings, a
            name or None for each.
        classes: Known and novel classes together; by default estimated.
        train: Whether to train PromptCAL after clustering the frozen model's features.
        out: A folder for the result, the report and the cache. Without one nothing is kept.
        overrides: Config values on top of promptcal/dinov2, such as "data.image_size=112".
    """
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    config, root = discovery_config(overrides), image_folder(images)
    if classes is None and isinstance(config.promptcal.num_classes, int):
        classes = config.promptcal.num_classes
    if classes is not None and (not isinstance(classes, numbers.Integral) or classes < 1):
        raise UserError(f"--classes must be a whole number from 1 up, not {classes!r}.")
    with contextlib.ExitStack() as stack:
        folder = OutputFolder(out or stack.enter_context(tempfile.TemporaryDirectory()))
        folder.check_accepts(root if out else None)
        training = Training(folder, root, overrides) if train and root else None
        inputs = read_inputs(root or images, labels)
        if classes and not folder.assignments.exists():  # or else edits may change the verdict
            clustering.check_count(classes, inputs.labels)
        stack.enter_context(folder.claim())
        session = _Session(folder, config, inputs, classes and int(classes), shown=bool(out))
        if labels is None and folder.record().get("label_file"):
            warnings.warn(
                f"The last result used --labels {folder.record()['label_file']}, and this one does "
                "not. Your corrections still count.",
                stacklevel=2,
            )
        if root is None:
            return session.conclude()
        session.embed(root)
        return session.with_training(training) if training else session.conclude()


class _Candidate(NamedTuple):
    kept: Kept
    points: np.ndarray
    backbone: Backbone | None


class _Session:
    """One call's images, labels and embeddings, and the results written from them."""

    def __init__(
        self, folder: OutputFolder, config: Config, inputs: Inputs, classes: int | None, shown: bool
    ) -> None:
        self.folder, self.config, self.inputs = folder, config, inputs
        self.classes, self.shown = classes, shown
        self.paths, self.stated, self.skipped = (
            list(inputs.index.names),
            inputs.labels,
            inputs.skipped,
        )
        self.images: Collection | None = None
        if inputs.points is not None:
            self.first = _Candidate("embeddings", inputs.points, None)
        self.corrections = Corrections(folder, inputs.index)
        self.corrections.revise(inputs.entries)
        self.corrections.collect()
        self.corrections.warn_about_overruled(inputs.labels)
        labels = self.labels()
        if classes:
            clustering.check_count(classes, labels)
        known = clustering.encode(labels)[0]
        warn_about_case(known)
        say(f"{len(labels):,} images; labels: {self._describe_labels(labels)}")
        if None not in labels:
            warnings.warn(
                "Every image has a label, so nothing is left to discover. If the sub-folders are "
                "not classes, add --labels none.",
                stacklevel=3,
            )

    def labels(self) -> Labels:
        corrected = self.corrections.labels
        return [corrected.get(*pair) for pair in zip(self.paths, self.stated, strict=True)]

    def embed(self, root: Path) -> None:
        """With the frozen model. Images that turn out to be damaged leave here."""
        assert self.inputs.examples is not None
        images = Collection.of(root, self.inputs.examples)
        dataset = data.Dataset("folder", (), images.examples)
        preprocessing, _ = data.pipeline(dataset, self.config.data, pretrained=True)
        frozen = Backbone.frozen(self.config, preprocessing)
        points, failures = frozen.embed(images, self.folder, self.folder.cache)
        skipped = [*self.skipped, *((self.paths[row], why) for row, why in failures.items())]
        self.skipped = sorted((printable(path), printable(why)) for path, why in skipped)
        listed = f", and listed in {self.folder.skipped}" * self.shown
        warn_about(f"Unreadable files are skipped{listed}", [": ".join(s) for s in self.skipped])
        if failures:
            if not len(rows := np.setdiff1d(range(len(points)), list(failures))):
                raise UserError(f"Found no readable image in {root}. Check the files named above.")
            images, points = images.take(rows), points[rows]
            self.paths, self.stated = [self.paths[r] for r in rows], [self.stated[r] for r in rows]
        self.images, self.first = images, _Candidate("frozen", points, frozen)

    def with_training(self, training: Training) -> Discovery:
        assert self.images
        assert self.first.backbone
        if training.is_finished():
            say(f"reusing the trained model; to train on today's labels, delete {training.run}")
        else:
            found = self.conclude()
            if obstacle := training.obstacle(self.labels()):
                say(f"not training: {obstacle}")
                return found
            training.train(self.images, self.labels(), len(found.class_names), self.first.backbone)
        trained = Backbone.trained(training.run)
        points, failures = trained.embed(self.images, self.folder, self.folder.run)
        if failures:
            path = self.paths[min(failures)]
            raise UserError(f"{path} has become unreadable. Run the same command again to skip it.")
        return self.conclude(_Candidate("trained", points, trained), training)

    def conclude(
        self, rival: _Candidate | None = None, training: Training | None = None
    ) -> Discovery:
        """Clusters and writes. The user may save edits at any time, and then it starts over."""
        self.corrections.collect()
        while True:
            labels = self.labels()
            count, curve = self._count(labels)
            scores, verdict = self._compare(rival, training, labels, count)
            best = (
                rival if rival and scores and scores["trained"] > scores["frozen"] else self.first
            )
            earlier = [self.corrections.suggestions.get(path) for path in self.paths]
            clusters = clustering.cluster(best.points, labels, count, self.config, earlier)
            if not self.corrections.collect():
                break
        found = Discovery(
            self.paths,
            [clusters.names[place] for place in clusters.assignments],
            np.array([label is not None for label in labels]),
            clusters.confidence,
            best.points,
            clusters.names,
            best.kept,
            scores,
            self.skipped,
        )
        known, how = len({*labels} - {None}), "given" if self.classes else "estimated"
        facts = {
            "Images": f"{len(labels):,}" + f" ({len(self.skipped):,} skipped)" * bool(self.skipped),
            "Labels": self._describe_labels(labels),
            "Classes": f"{known} known and {len(clusters.names) - known} novel (count {how})",
            "Kept": self._describe_model(best),
            **({"Held-out labels": verdict} if verdict else {}),
        }
        for name in ("Held-out labels", "Kept", "Classes"):
            if name in facts:
                say(f"{name.lower()}: {facts[name]}")
        if self.shown:
            self._write(found, clusters, best.backbone)
            self._report(found, clusters, facts, curve)
        return found

    def _count(self, labels: Labels) -> tuple[int, ClassCountCurve | None]:
        if self.classes:
            clustering.check_count(self.classes, labels)
            return self.classes, None
        if None not in labels:
            return len({*labels}), None
        curve = clustering.estimate_count(self.first.points, labels, self.config, self.folder)
        return curve.count, curve

    def _compare(
        self, rival: _Candidate | None, training: Training | None, labels: Labels, count: int
    ) -> tuple[dict[str, float], str | None]:
        if not (rival and training and self.images):
            return {}, None
        if (held := training.held_out(self.images, labels)).sum() < MIN_HELD_OUT:
            return {}, "too few are left to judge the trained model by"
        scores: dict[str, float] = {
            model.kept: clustering.held_out_accuracy(model.points, labels, held, count, self.config)
            for model in (self.first, rival)
        }
        shares = ", ".join(f"{name} {score:.1%}" for name, score in scores.items())
        return scores, f"{shares} right, of {held.sum():,}"

    def _describe_labels(self, labels: Labels) -> str:
        if not (known := {*labels} - {None}):
            return "none"
        corrected = sum(path in self.corrections.labels for path in self.paths)
        origins = [self.inputs.origin] * any(self.stated)
        origins += [f"your corrections ({corrected:,})"] * bool(corrected)
        given = len(labels) - labels.count(None)
        return f"{given:,} in {len(known)} classes, from {printable(' and '.join(origins))}"

    def _describe_model(self, model: _Candidate) -> str:
        if not model.backbone:
            return "the ready-made embeddings"
        side = model.backbone.summary.preprocessing.image_size
        return f"the {model.kept} model ({self.config.model.name} at {side} px)"

    def _write(
        self, found: Discovery, clusters: clustering.Clusters, model: Backbone | None
    ) -> None:
        folder = self.folder
        content = assignments_csv(found.paths, found.labels, found.given, found.confidence)
        folder.write(folder.assignments, content)
        rows = zip(found.paths, found.labels, found.given, strict=True)
        self.corrections.written(content, {path: label for path, label, given in rows if not given})
        folder.write_embeddings(found.embeddings)
        if found.skipped:
            folder.write(folder.skipped, csv_bytes(("path", "reason"), found.skipped))
        else:
            folder.skipped.unlink(missing_ok=True)
        folder.write_record(
            {
                "kept": found.kept,
                "held_out_accuracy": found.held_out_accuracy,
                "class_names": found.class_names,
                "label_file": self.inputs.origin if self.inputs.entries else None,
                "assignments": digest(content),
                "config": dump_config(self.config),
                "preprocessing": model.summary.preprocessing.to_dict() if model else None,
                "fingerprint": model.summary.fingerprint if model else None,
                "centers": clusters.centers.tolist(),
            }
        )
        say(f"wrote {folder.assignments}")

    def _report(
        self,
        found: Discovery,
        clusters: clustering.Clusters,
        facts: dict[str, str],
        curve: ClassCountCurve | None,
    ) -> None:
        from graphprompt import report  # slow to import

        subject = printable(self.images.root.name) if self.images else "embeddings"
        report.write_discovery_report(
            self.folder.report,
            title=f"Categories in {subject}",
            examples=self.images.examples if self.images else None,
            embeddings=found.embeddings,
            assignments=clusters.assignments,
            class_names=found.class_names,
            given=found.given,
            confidence=found.confidence,
            facts=facts,
            curve=curve,
            run=self.folder.run if found.held_out_accuracy else None,
        )
        say(f"wrote {self.folder.report}")
