"""What `discover` returns."""

import dataclasses
import functools
import numbers
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from graphprompt.discovery.features.predictor import ImageModel
from graphprompt.discovery.fitting.cluster_model import ClusterModel
from graphprompt.discovery.fitting.clustering import show_progress
from graphprompt.discovery.inputs import checked_embeddings
from graphprompt.discovery.project.record import Kept
from graphprompt.runs.exporting.loading import Images, as_examples
from graphprompt.runs.prediction import Predictions, Predictor
from graphprompt.runtime.errors import UserError
from promptcal_jax.clusterers.graph.survey import duplicate_rows
from promptcal_jax.clusterers.progress import watched_by
from promptcal_jax.clusterers.questions import choose_questions

if TYPE_CHECKING:
    import pandas


_SUSPECT_BELOW = 0.5


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Discovery:
    """The result of `discover`. The first five fields have one row for each readable image.

    Attributes:
        paths: Each image's path, relative to its folder or as it was listed. For ready-made
            embeddings, the row numbers as strings.
        labels: Each image's class: one of your own names, or novel_01 and so on.
        given: Whether you gave or confirmed the label. Otherwise it is the clusterer's suggestion.
        confidence: The estimated probability that the label is right. For a given label, a value
            below 0.5 suggests a mistake.
        embeddings: The float32 [n, d] embeddings that were clustered.
        class_names: The known classes, then the novel ones.
        kept: Where `embeddings` came from: the "frozen" model, the "trained" model, or "embeddings"
            if they were ready-made.
        held_out_accuracy: The accuracy of the "frozen" and the "trained" model on held-out labels.
            Empty if the two were not compared.
        skipped: (path, reason) for each file that could not be read.
        root: The folder to which `paths` are relative, or None for ready-made embeddings.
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
    root: Path | None = None
    _clusters: ClusterModel | None = None
    _encoder: ImageModel | None = None

    def questions(self, n: int, *, answered: Iterable[int] = ()) -> list[int]:
        """Returns the rows of the `n` unlabelled images most worth labelling next, the best first.

        Args:
            n: How many rows to return. There are fewer if fewer images lack a label.
            answered: Rows that you have labelled since this result was made. They count as
                labelled.
        """
        if not isinstance(n, numbers.Integral) or n < 0:
            raise UserError(f"`n` must be a whole number from 0 up, not {n!r}.")
        labelled = np.array(self.given, bool)
        labelled[list(answered)] = True
        known = {self.labels[row] for row in np.flatnonzero(self.given)}
        is_named = [label in known for label in self.labels]
        return choose_questions(self._directions, labelled, self.confidence * is_named, n).tolist()

    def suspects(self) -> list[int]:
        """Returns the rows whose given label has a confidence below 0.5, the lowest first."""
        rows = np.flatnonzero(self.given & (self.confidence < _SUSPECT_BELOW))
        return rows[np.argsort(self.confidence[rows], kind="stable")].tolist()

    def duplicates(self) -> list[list[int]]:
        """Returns the groups of rows that are copies or near-copies, the largest first."""
        with watched_by(show_progress):
            return duplicate_rows(self.embeddings)

    def neighbours(self, row: int, n: int) -> list[int]:
        """Returns the rows of the `n` images most similar to the image in `row`, nearest first."""
        closeness = self._directions @ self._directions[row]
        closeness[row] = -np.inf
        return np.argsort(-closeness, kind="stable")[:-1][:n].tolist()

    def predict(self, new: Images | ArrayLike) -> Predictions:
        """Classifies new images or embeddings, and returns `labels`, `confidence`, `unfamiliar`.

        `unfamiliar` is true for an image that is far from every class. False does not show that the
        image belongs to a class here, because many images of an unseen class lie near a seen one.

        Args:
            new: [m, d] embeddings from the same model as this result's. If the result was made from
                images, also a folder, a file, a list of files or uint8 RGB arrays.
        """
        if not _are_images(new):
            points = checked_embeddings(new, "new")
            if points.shape[1] != self._model.width:
                raise UserError(
                    f"The new embeddings have {points.shape[1]} columns, and those of this result "
                    f"{self._model.width}. Embed both with the same model."
                )
            return self._model.predict(points)
        return self._predictor.predict(as_examples(new))

    def to_dataframe(self) -> "pandas.DataFrame":
        """Returns a pandas DataFrame with the columns path, label, given and confidence."""
        import pandas  # not a dependency of this package

        columns = self.paths, self.labels, self.given, self.confidence
        names = "path", "label", "given", "confidence"
        return pandas.DataFrame(dict(zip(names, columns, strict=True)))

    def _repr_html_(self) -> str:
        from graphprompt.discovery.notebook import gallery  # it imports this module

        return gallery(self)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def _model(self) -> ClusterModel:
        if not self._clusters:
            raise UserError("This Discovery has no fitted clusters. Get one from `discover`.")
        return self._clusters

    @functools.cached_property
    def _directions(self) -> np.ndarray:
        return self._model.directions(self.embeddings)

    @functools.cached_property
    def _predictor(self) -> Predictor:
        if not self._encoder:
            raise UserError("This result has no model for images. Give `predict` embeddings.")
        return self._encoder.predictor(self._model)

    def __repr__(self) -> str:
        return f"Discovery({len(self.paths)} images, {len(self.class_names)} classes, {self.kept})"


def _are_images(new: Any) -> bool:
    """Whether `new` holds paths or pixels, and not embeddings."""
    first = new[0] if isinstance(new, list | tuple) and new else new
    axes = np.ndim(first) + (first is not new)
    is_text = getattr(getattr(first, "dtype", None), "kind", "") in ("U", "O") and axes == 1
    return isinstance(first, str | os.PathLike | Iterator) or is_text or axes > 2
