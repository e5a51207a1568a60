"""The embeddings that a discovery can cluster: ready-made, frozen or trained."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graphprompt.data.labels import Labels, warn_about
from graphprompt.discovery import clustering
from graphprompt.discovery.clustering import Embeddings, Placed
from graphprompt.discovery.embedding import Backbone, Collection
from graphprompt.discovery.inputs import Inputs
from graphprompt.discovery.judging import MIN_HELD_OUT, judge
from graphprompt.discovery.naming import JUNK
from graphprompt.discovery.output import OutputFolder
from graphprompt.discovery.predictor import ImageModel
from graphprompt.discovery.result import Kept
from graphprompt.discovery.training import Training
from graphprompt.methods import Config
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.signals import stopping_on_sigterm
from graphprompt.runtime.tables import printable


class Candidate(NamedTuple):
    """Embeddings of the readable images, and the model that made them, if one did.

    Embeddings that were read from a result have that result's `record` in place of a model.
    `guide` has the frozen model's embeddings, if those are to find the classes.
    """

    kept: Kept
    points: np.ndarray
    paths: list[str]
    skipped: list[tuple[str, str]]
    images: Collection | None = None
    backbone: Backbone | None = None
    record: Mapping[str, Any] | None = None
    guide: np.ndarray | None = None

    @property
    def embeddings(self) -> Embeddings:
        return Embeddings(self.points, self.guide)

    def describe(self, config: Config) -> str:
        if self.kept == "embeddings":
            return "the ready-made embeddings"
        side = self.model_record()["preprocessing"]["image_size"]
        within = "" if self.guide is None else ", within the frozen model's classes"
        return f"the {self.kept} model ({config.model.name} at {side} px){within}"

    def model_record(self) -> dict[str, Any]:
        """Returns the keys of the record that identify the model."""
        if not self.backbone:
            keys = ("preprocessing", "fingerprint", "revision", "encoder")
            return {key: (self.record or {}).get(key) for key in keys}
        summary = self.backbone.summary
        return {
            "preprocessing": summary.preprocessing.to_dict(),
            "fingerprint": summary.fingerprint,
            "revision": summary.revision,
            "encoder": summary.encoder,
        }

    def image_model(self) -> ImageModel | None:
        if not self.backbone:
            return None
        variables = self.backbone.variables if self.kept == "trained" else None
        return ImageModel(self.backbone.config, self.backbone.summary, variables)


class Comparison(NamedTuple):
    """The better candidate, each one's held-out accuracy, that in words, and how it placed them."""

    best: Candidate
    accuracies: dict[str, float]
    verdict: str | None
    placed: Placed | None = None


def ready_made(inputs: Inputs) -> Candidate:
    assert inputs.points is not None
    return Candidate("embeddings", inputs.points, list(inputs.index.names), [])


def embed_frozen(
    images: Collection, inputs: Inputs, config: Config, folder: OutputFolder, is_kept: bool
) -> Candidate:
    """Embeds with the pretrained model, and leaves out images that turn out to be damaged."""
    root, paths = images.root, list(inputs.index.names)
    frozen = Backbone.for_images(config, images)
    with stopping_on_sigterm():
        points, failures = frozen.embed(images, folder, folder.cache)
    skipped = [*inputs.skipped, *((paths[row], why) for row, why in failures.items())]
    skipped = sorted((printable(path), printable(why)) for path, why in skipped)
    listed = f", and listed in {folder.skipped}" * is_kept
    warn_about(f"Unreadable files are skipped{listed}", [": ".join(pair) for pair in skipped])
    if failures:
        if not len(rows := np.setdiff1d(range(len(points)), list(failures))):
            raise UserError(f"Found no readable image in {root}. Check the files named above.")
        images, points, paths = images.take(rows), points[rows], [paths[row] for row in rows]
    return Candidate("frozen", points, paths, skipped, images, frozen)


def embed_trained(frozen: Candidate, training: Training, folder: OutputFolder) -> Candidate:
    """Embeds the same images with the trained model."""
    assert frozen.images
    trained = Backbone.trained(training.run)
    with stopping_on_sigterm():
        points, failures = trained.embed(frozen.images, folder, folder.run)
    if failures:
        path = frozen.paths[min(failures)]
        raise UserError(f"{path} has become unreadable. Run the same command again to skip it.")
    return frozen._replace(kept="trained", points=points, backbone=trained)


def compare(
    frozen: Candidate,
    trained: Candidate,
    training: Training,
    labels: Labels,
    count: int | None,
    config: Config,
    cache: OutputFolder | None,
) -> Comparison:
    """Picks a model, by how many held-out images each puts into their class."""
    assert frozen.images
    held_out = training.held_out(frozen.images, [n if n != JUNK else None for n in labels])
    if held_out.sum() < MIN_HELD_OUT:
        return Comparison(frozen, {}, "too few are left to judge the trained model by")
    placed: dict[str, Placed] = {
        model.kept: clustering.place_held_out(
            model.embeddings, labels, held_out, count, config, cache
        )
        for model in (frozen, trained)
    }
    scores = {name: float(each.right.mean()) for name, each in placed.items()}
    shares = ", ".join(f"{name} {score:.1%}" for name, score in scores.items())
    rights = placed["frozen"].right, placed["trained"].right
    keeps_trained, reason = judge(*rights, training.is_trusted())
    best = trained if keeps_trained else frozen
    return Comparison(
        best, scores, f"{shares} right, of {held_out.sum():,}; {reason}", placed[best.kept]
    )
