"""The embeddings that a discovery can cluster: ready-made, frozen or trained."""

from typing import NamedTuple

import numpy as np

from graphprompt.data.labels import Labels, warn_about
from graphprompt.discovery.features.extractor import Extractor
from graphprompt.discovery.features.image_set import ImageSet
from graphprompt.discovery.features.judging import MIN_HELD_OUT, judge
from graphprompt.discovery.features.predictor import ImageModel
from graphprompt.discovery.features.training import Training
from graphprompt.discovery.fitting import clustering
from graphprompt.discovery.fitting.clustering import ClusterInput, HeldOutResult
from graphprompt.discovery.inputs import Inputs
from graphprompt.discovery.project.class_names import JUNK
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.discovery.project.record import Kept, ModelRecord, Record
from graphprompt.methods import Config
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.signals import stopping_on_sigterm
from graphprompt.runtime.tables import printable


class Candidate(NamedTuple):
    """The embeddings of the readable images from one source.

    Attributes:
        images, extractor: The image files and the model that embedded them, if this run did so.
        record: The stored result's record, if the embeddings were read back from that result.
        guide: The frozen model's embeddings, if they are to find the classes.
    """

    kept: Kept
    points: np.ndarray
    paths: list[str]
    skipped: list[tuple[str, str]]
    images: ImageSet | None = None
    extractor: Extractor | None = None
    record: Record | None = None
    guide: np.ndarray | None = None

    @property
    def embeddings(self) -> ClusterInput:
        return ClusterInput(self.points, self.guide)

    def describe(self, config: Config) -> str:
        if self.kept == "embeddings":
            return "the ready-made embeddings"
        preprocessing = self.model_record().preprocessing
        assert preprocessing
        side = preprocessing["image_size"]
        within = "" if self.guide is None else ", within the frozen model's classes"
        return f"the {self.kept} model ({config.model.name} at {side} px){within}"

    def model_record(self) -> ModelRecord:
        """Returns the part of discovery.json that identifies the model."""
        if not self.extractor:
            return self.record or ModelRecord()
        summary = self.extractor.summary
        return ModelRecord(
            preprocessing=summary.preprocessing.to_dict(),
            fingerprint=summary.fingerprint,
            revision=summary.revision,
            encoder=summary.encoder,
        )

    def image_model(self) -> ImageModel | None:
        if not self.extractor:
            return None
        variables = self.extractor.variables if self.kept == "trained" else None
        return ImageModel(self.extractor.config, self.extractor.summary, variables)


class Comparison(NamedTuple):
    """The outcome of comparing the frozen and the trained candidate on held-out labels.

    Attributes:
        accuracies: Each candidate's accuracy, by its `kept`.
        verdict: The accuracies and the reason for the choice, in words.
        placed: How the best candidate classified the held-out images.
    """

    best: Candidate
    accuracies: dict[str, float]
    verdict: str | None
    placed: HeldOutResult | None = None


def ready_made(inputs: Inputs) -> Candidate:
    assert inputs.points is not None
    return Candidate("embeddings", inputs.points, list(inputs.index.names), [])


def embed_frozen(
    images: ImageSet, inputs: Inputs, config: Config, folder: OutputFolder, is_kept: bool
) -> Candidate:
    """Embeds with the pretrained model, and leaves out images that turn out to be damaged."""
    root, paths = images.root, list(inputs.index.names)
    frozen = Extractor.for_images(config, images)
    with stopping_on_sigterm():
        points, failures = frozen.embed(images, folder, folder.cache)
    skipped = [*inputs.skipped, *((paths[row], why) for row, why in failures.items())]
    skipped = sorted((printable(path), printable(why)) for path, why in skipped)
    listed = f", and listed in {folder.skipped}" if is_kept else ""
    warn_about(f"Unreadable files are skipped{listed}", [": ".join(pair) for pair in skipped])
    if failures:
        if not len(rows := np.setdiff1d(range(len(points)), list(failures))):
            raise UserError(f"Found no readable image in {root}. Check the files named above.")
        images, points, paths = images.take(rows), points[rows], [paths[row] for row in rows]
    return Candidate("frozen", points, paths, skipped, images, frozen)


def embed_trained(frozen: Candidate, training: Training, folder: OutputFolder) -> Candidate:
    """Embeds the same images with the trained model."""
    assert frozen.images
    trained = Extractor.trained(training.run)
    with stopping_on_sigterm():
        points, failures = trained.embed(frozen.images, folder, folder.run)
    if failures:
        path = frozen.paths[min(failures)]
        raise UserError(f"{path} has become unreadable. Run the same command again to skip it.")
    return frozen._replace(kept="trained", points=points, extractor=trained)


def compare(
    frozen: Candidate,
    trained: Candidate,
    training: Training,
    labels: Labels,
    count: int | None,
    config: Config,
    cache: OutputFolder | None,
) -> Comparison:
    """Chooses the frozen or the trained candidate, by their accuracy on the held-out images."""
    assert frozen.images
    held_out = training.held_out(frozen.images, [n if n != JUNK else None for n in labels])
    if held_out.sum() < MIN_HELD_OUT:
        return Comparison(frozen, {}, "too few are left to judge the trained model by")
    placed: dict[str, HeldOutResult] = {
        model.kept: clustering.place_held_out(
            model.embeddings, labels, held_out, count, config, cache
        )
        for model in (frozen, trained)
    }
    scores = {name: float(each.right.mean()) for name, each in placed.items()}
    accuracies = ", ".join(f"{name} {score:.1%}" for name, score in scores.items())
    rights = placed["frozen"].right, placed["trained"].right
    keeps_trained, reason = judge(*rights, training.is_trusted())
    best = trained if keeps_trained else frozen
    return Comparison(
        best, scores, f"{accuracies} right, of {held_out.sum():,}; {reason}", placed[best.kept]
    )
