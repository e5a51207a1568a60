"""run/plan.json: the images, labels and settings that a training started with."""

import json
from collections.abc import Sequence
from typing import Self

import numpy as np
import pydantic

from graphprompt import data
from graphprompt.data.labels import Labels
from graphprompt.discovery.features.image_set import ImageSet
from graphprompt.discovery.features.training_config import fitted_overrides, stored_recipe
from graphprompt.discovery.fitting.clustering import encode
from graphprompt.discovery.project.contents import match
from graphprompt.discovery.project.folder import digest
from graphprompt.discovery.project.state import NONE
from graphprompt.discovery.settings import discovery_config
from graphprompt.methods import Config
from graphprompt.runtime.errors import UserError
from graphprompt.training.task import DataSummary


class TrainingPlan(pydantic.BaseModel):
    """Fixes the training data, so that a run can resume after the user has edited labels.

    Attributes:
        fitted: The config overrides that were chosen for this model and this much data.
        classes: The names of the known classes.
        images: The names of the training images.
        labels: Each training image's index into `classes`, or -1. Held-out labels are included.
        contents: The digest of each training image.
        held: The name and digest of each image whose label is hidden from training.
        model: The frozen model's fingerprint and revision. The first release did not record them.
    """

    fitted: list[str]
    classes: list[str]
    images: list[str]
    labels: list[int]
    contents: list[int]
    held: list[tuple[str, int]]
    model: tuple[str, str | None] | None = None

    @pydantic.model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not len(self.images) == len(self.labels) == len(self.contents):
            raise ValueError("images, labels and contents differ in length")
        return self

    @classmethod
    def make(
        cls,
        images: ImageSet,
        labels: Labels,
        classes: int,
        frozen: DataSummary,
        overrides: Sequence[str],
    ) -> Self:
        """Chooses the held-out labels, the training images and the settings."""
        recipe = stored_recipe(overrides, frozen)
        # Sorting makes training independent of the order in which the files were listed.
        order = sorted(range(len(labels)), key=lambda row: images.examples.names[row].split("/"))
        images, (known, ids) = images.take(np.array(order)), encode([labels[row] for row in order])
        config = discovery_config(overrides, recipe)
        held, names, files = choose_held_out(ids, config), images.examples.names, images.files()
        rows = _subset(np.where(held, -1, ids), config)
        return cls(
            fitted=[*recipe, *fitted_overrides(config, len(rows), classes)],
            classes=known,
            images=[names[row] for row in rows],
            labels=ids[rows].tolist(),
            contents=images.contents[rows].tolist(),
            held=[files[row] for row in np.flatnonzero(held)],
            model=(frozen.fingerprint, frozen.revision),
        )

    def rows_in(self, images: ImageSet) -> np.ndarray:
        """Returns the row of each training image in `images`, even if its file has moved."""
        planned = list(zip(self.images, self.contents, strict=True))
        planned_as = match(planned, images.files())
        rows = np.full(len(planned), NONE)
        rows[planned_as[planned_as != NONE]] = np.flatnonzero(planned_as != NONE)
        if gone := [self.images[place] for place in np.flatnonzero(rows == NONE)]:
            raise UserError(
                f"Training cannot resume, as {len(gone):,} of its images have gone or changed, "
                f"such as {gone[0]}. Put them back, or add --retrain to train anew."
            )
        return rows

    def split(self, examples: data.Examples) -> data.DiscoverySplit:
        """Returns the training split, in which the held-out images are unlabelled."""
        held, known = {name for name, _ in self.held}, self.classes
        truth = np.array(self.labels, np.int32)
        visible, count = np.where([name in held for name in self.images], -1, truth), len(known)
        fingerprint = digest(json.dumps([self.images, visible.tolist()]).encode())
        description = (
            f"own images: {count} known classes, {np.sum(visible >= 0):,} labelled "
            f"images, scored on {np.sum(truth != visible):,} held-out labels"
        )
        train = examples.with_labels(visible)
        return data.DiscoverySplit(train, truth, None, None, count, known, fingerprint, description)


def choose_held_out(ids: np.ndarray, config: Config) -> np.ndarray:
    """Returns a mask of the labels to hide: `data.validation_fraction` of each class's."""
    return data.labelled_share(ids, config.data.validation_fraction, config.seed)


def _subset(visible: np.ndarray, config: Config) -> np.ndarray:
    """Samples at most `data.limit` rows. Labels are scarce, so they get first claim on half."""
    limit = config.data.limit or len(visible)
    rows = np.random.default_rng(config.seed).permutation(len(visible))
    preferred = (visible[rows] >= 0) & (np.cumsum(visible[rows] >= 0) <= limit // 2)
    return np.sort(rows[np.argsort(~preferred, kind="stable")[:limit]])
