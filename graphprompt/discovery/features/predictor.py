"""The model and the clusters of a discovery, ready to label new images."""

import contextlib
import dataclasses
import os
from typing import Any

import jax
import numpy as np

from graphprompt.config import with_values
from graphprompt.data import Preprocessing
from graphprompt.data.files import walk
from graphprompt.data.images import FileImages, UnreadableImage, has_new_pixels, is_deep_image
from graphprompt.discovery.features.earlier_encoders import as_in_version_0_1
from graphprompt.discovery.features.extractor import Extractor, fingerprint
from graphprompt.discovery.fitting.cluster_model import ClusterModel
from graphprompt.discovery.project.folder import OutputFolder, digest
from graphprompt.discovery.project.record import Record
from graphprompt.methods import Config, parse_config
from graphprompt.methods.promptcal.method import PromptCAL
from graphprompt.runs.prediction import Predictor
from graphprompt.runtime.errors import UserError
from graphprompt.training.run_folder import RunFolder
from graphprompt.training.task import DataSummary, Tree

_AGAIN = "Run its `graphprompt discover` command again."
_CHANGED = "The files of {} have changed since the clusters were made"
_PROBED_IMAGES = 8
_SAME_COSINE = 0.999  # below 1, to allow for another device's rounding


@dataclasses.dataclass(frozen=True, eq=False)
class ImageModel:
    """The encoder that made a result, in a form that can be pickled and needs no output folder.

    Attributes:
        variables: A trained encoder's weights. None for a frozen one, which loads them on demand.
    """

    config: Config
    summary: DataSummary
    variables: Tree | None = None

    def predictor(self, model: ClusterModel) -> Predictor:
        """Returns a predictor that embeds images and assigns them to the clusters of `model`."""
        origin = self.config, self.summary.preprocessing, self.summary.revision
        variables = self.variables or Extractor.frozen(*origin).variables
        summary = dataclasses.replace(
            self.summary, class_names=model.names, num_known=len(model.names), unlabelled_known=()
        )
        config = with_values(self.config, "promptcal", clusterer=model.kind)
        return Predictor(config, summary, {**variables, **model.fitted})


def load_predictor(path: str | os.PathLike[str]) -> Predictor:
    """Opens the last result's encoder and clusters. The discovery's own images are not needed."""
    folder = OutputFolder(path)
    record = folder.record()
    model = load_clusters(folder, record)
    return load_image_model(folder, record, model).predictor(model)


def load_clusters(folder: OutputFolder, record: Record) -> ClusterModel:
    """Reads the fitted clusters of the result that `record` describes."""
    if not record.kept:
        raise UserError(f"{folder} holds no result of `discover` yet. {_AGAIN}")
    names = record.class_names
    if record.centers:  # as the first release wrote them
        centers = np.array(record.centers, np.float32)
        return ClusterModel("kmeans", {"centers": centers}, names, centers.shape[1])
    if fitted_digest(fitted := folder.read_cache(folder.clusters)) != record.clusters:
        raise UserError(f"{folder.clusters} is missing, damaged or from another result. {_AGAIN}")
    kind = parse_config(record.config, str(folder)).promptcal.clusterer
    # Version 0.1 recorded no width, and had only these two clusterers.
    width = record.width or fitted["origin" if kind == "graph" else "centers"].shape[-1]
    return ClusterModel(kind, fitted, names, width)


def fitted_digest(fitted: Any) -> str:
    return digest(b"".join(fitted[name].tobytes() for name in sorted(fitted)))


def load_image_model(folder: OutputFolder, record: Record, model: ClusterModel) -> ImageModel:
    """Finds the encoder of the result that `record` describes."""
    if record.kept == "embeddings":
        raise UserError(
            f"{folder} was made from ready-made embeddings, so it has no model for images. "
            "Run `graphprompt discover` on a folder of images."
        )
    if record.kept == "frozen":
        config = parse_config(record.config, str(folder))
        assert record.preprocessing
        preprocessing = Preprocessing.from_dict(record.preprocessing)
        extractor = Extractor.frozen(config, preprocessing, record.revision)
        encoder = record.encoder or as_in_version_0_1(extractor.method.encoder).record()
        found = ImageModel(
            extractor.config, dataclasses.replace(extractor.summary, encoder=encoder)
        )
        has_width = extractor.method.encoder.width == model.width
        if not (has_width and _is_same(found, extractor, folder, record)):
            raise UserError(f"{_CHANGED.format(config.model.name)}. {_AGAIN}")
        return found
    run = RunFolder(folder.run)
    if not run.results() or run.manifest()["data"]["fingerprint"] != record.fingerprint:
        raise UserError(f"The trained model of {folder} is no longer in {run}. {_AGAIN}")
    extractor = Extractor.trained(run)
    return ImageModel(extractor.config, extractor.summary, extractor.variables)


def _is_same(found: ImageModel, extractor: Extractor, folder: OutputFolder, record: Record) -> bool:
    """Whether a frozen encoder has the weights that made the clusters.

    The first release identified weights only by their files' sizes and modification times, and
    copying changes the times. If they differ, the encoder must reproduce one of the stored
    embeddings from the original images.
    """
    config, summary = found.config, found.summary
    if record.revision:
        return record.revision == summary.revision
    if record.fingerprint in (summary.fingerprint, fingerprint(config, summary.preprocessing)):
        return True
    root, pixels = record.source, []
    for name in walk(root, []):
        if has_new_pixels(path := os.path.join(root, name)) or is_deep_image(path):
            continue  # the first release decoded this file differently
        with contextlib.suppress(UnreadableImage):
            image = FileImages(root, [name]).load(0, summary.preprocessing.decoded_side)
            pixels.append(summary.preprocessing(image))
        if len(pixels) == _PROBED_IMAGES:
            break
    if not (pixels and folder.embeddings.exists()):
        raise UserError(
            f"{_CHANGED.format(config.model.name)}, or were copied. It takes the images in {root} "
            f"and {folder.embeddings} to tell which. Put them back, or run `graphprompt discover` "
            "again."
        )
    points = jax.jit(PromptCAL(config, summary).embed)(extractor.variables, np.stack(pixels))
    return bool((np.load(folder.embeddings) @ np.asarray(points).T > _SAME_COSINE).any())
