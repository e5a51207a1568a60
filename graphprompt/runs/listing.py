"""Writes an evaluation image by image: the split, the predicted labels and the embeddings."""

import io
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array

from graphprompt import data
from graphprompt.data.unreadable import REMEDY
from graphprompt.methods.base.protocol import MethodTask, embeds, sharded
from graphprompt.runtime.devices import is_primary
from graphprompt.runtime.errors import TrainingError, UserError
from graphprompt.runtime.files import as_path, write_whole
from graphprompt.runtime.tables import csv_bytes
from graphprompt.training.task import Evaluation, Tree

_HEADER = ("part", "image", "class", "known", "labelled", "prediction")

Split = data.ClassificationSplit | data.DiscoverySplit


class Part(NamedTuple):
    """The training, validation or test images of a split.

    `examples.labels` has only the labels that the run saw, and `truth` has the hidden ones too.
    """

    name: str
    examples: data.Examples
    truth: np.ndarray

    def take(self, kept: np.ndarray) -> "Part":
        """The part with only the images for which `kept` is true."""
        return Part(self.name, self.examples.take(kept), self.truth[kept])


class Outputs(NamedTuple):
    """A part's readable images, with a model's labels, and its embeddings if it has any."""

    part: Part
    labels: Sequence[str]
    embeddings: np.ndarray | None


def parts_of(split: Split) -> list[Part]:
    """The split's training part, and its validation and test parts if it has them."""
    parts = [Part("train", split.train, split.truth)]
    if split.validation:
        parts.append(Part("validation", split.validation, split.validation.labels))
    return parts + ([unseen("test", split.test)] if split.test else [])


def unseen(name: str, examples: data.Examples) -> Part:
    """A part whose labels are hidden from the model and used only for scoring."""
    return Part(name, examples.with_labels(np.full(len(examples), -1)), examples.labels)


def run_outputs(
    task: MethodTask, weights: Tree, evaluation: Evaluation
) -> Callable[[Part], Outputs]:
    """Returns a function that labels and embeds a part with these weights.

    Training images keep the clusters that `evaluation` scored.
    """
    method = task.method
    variables = method.labeller.variables({**weights, "fitted": evaluation.fitted})
    names = method.labeller.names(variables)

    def both(variables: Tree, images: Array) -> tuple[Array, Array | None]:
        embeddings = method.embed(variables, images) if embeds(method) else None
        return method.probabilities(variables, images).argmax(1), embeddings

    forward = sharded(method, both)

    def outputs(part: Part) -> Outputs:
        found = task.outputs(forward, variables, part.examples)
        classes, embeddings = found.values
        if part.name == "train" and evaluation.clusters is not None:
            if not np.array_equal(found.readable, evaluation.clusters >= 0):
                raise TrainingError(
                    f"Images became readable or unreadable during the evaluation. {REMEDY}"
                )
            classes = evaluation.clusters[found.readable]
        return Outputs(part.take(found.readable), [names[index] for index in classes], embeddings)

    return outputs


class Listing:
    """The folder of `evaluate --out`, with images.csv and embeddings.npy.

    Existing files of those names are overwritten only if an earlier listing wrote them.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        folder = as_path(path)
        self._table, self._embeddings = folder / "images.csv", folder / "embeddings.npy"
        header = csv_bytes(_HEADER, [])
        is_ours = self._table.is_file() and self._table.read_bytes().startswith(header)
        for file in (self._table, self._embeddings):
            if file.exists() and not is_ours:
                raise UserError(f"{file} is not from `evaluate`. Give --out another folder.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot write to {folder}: {error}. Choose another --out.") from None

    def write(
        self,
        parts: Sequence[Part],
        outputs: Callable[[Part], Outputs],
        class_names: Sequence[str],
        num_known: int,
    ) -> None:
        """Writes a row for each readable image. All hosts must call this, and one writes."""
        found = [outputs(part) for part in parts]
        if not is_primary():
            return
        classes = [(name, _yes(index < num_known)) for index, name in enumerate(class_names)]
        classes.append(("", ""))  # for a truth of -1
        rows = (
            (part.name, image, *classes[truth], _yes(seen >= 0), label)
            for part, labels, _ in found
            for image, truth, seen, label in zip(
                part.examples.names, part.truth, part.examples.labels, labels, strict=True
            )
        )
        self._embeddings.unlink(missing_ok=True)  # never leave old embeddings beside new rows
        write_whole(self._table, csv_bytes(_HEADER, rows))
        if embeddings := [array for *_, array in found if array is not None]:
            np.save(content := io.BytesIO(), np.concatenate(embeddings, dtype=np.float32))
            write_whole(self._embeddings, content.getvalue())


def _yes(is_true: bool) -> str:
    return "yes" if is_true else "no"
