"""Clustering, comparing and writing, as often as one call of `discover` needs to."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphprompt import data
from graphprompt.config import dump_config
from graphprompt.discovery import clustering
from graphprompt.discovery.assignments import assignments_csv
from graphprompt.discovery.corrections import Corrections
from graphprompt.discovery.embedding import Backbone, Collection
from graphprompt.discovery.inputs import Inputs
from graphprompt.discovery.labels import Labels, warn_about_case
from graphprompt.discovery.names import warn_about
from graphprompt.discovery.output import OutputFolder, digest
from graphprompt.discovery.result import Discovery, Kept
from graphprompt.discovery.training import MIN_HELD_OUT, Training
from graphprompt.methods import Config
from graphprompt.runtime.devices import say
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import csv_bytes, printable
from promptcal_jax.class_count import ClassCountCurve


class _Candidate(NamedTuple):
    kept: Kept
    points: np.ndarray
    backbone: Backbone | None


class Session:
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
        self.corrections.warn_about_source(inputs.source)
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
            say(f"reusing the trained model; to train on the current labels, delete {training.run}")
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
                "source": self.inputs.source,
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
        from graphprompt.discovery import report  # slow to import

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
