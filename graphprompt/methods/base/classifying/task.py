"""The data and the evaluation of a method that trains on labelled images."""

import functools
import hashlib
from collections.abc import Generator, Sequence

import numpy as np

from graphprompt import data
from graphprompt.data.on_device import DeviceImages, hold_images
from graphprompt.data.splits import check_test_part
from graphprompt.methods.base.protocol import Method, MethodTask, sharded
from graphprompt.methods.registry import Config
from graphprompt.runtime.devices import Computed, warn_of_skipped
from graphprompt.training.task import (
    Batch,
    DataSummary,
    Evaluation,
    Metrics,
    Tree,
    count_unreadable,
    training_batches,
)


def fingerprint(train: data.Examples) -> str:
    """A hash of the training images' labels and names."""
    digest = hashlib.sha256(np.asarray(train.labels, "<i4").tobytes())
    for name in train.names:
        digest.update(name.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()[:16]


class ClassificationTask(MethodTask):
    """Trains on the labelled images, and measures the accuracy on the test images."""

    split: data.ClassificationSplit

    def __init__(
        self, method: type[Method], config: Config, stored: DataSummary | None = None
    ) -> None:
        dataset = data.load_dataset(config.data, has_begun=bool(stored))
        if not stored:
            check_test_part(dataset, config.data)
        warn_of_skipped(dataset.skipped)
        self.config, self.stored = config, stored
        self.split = self.divide(dataset)
        preprocessing, self.augment = self.pipeline(dataset, config, stored)
        labels = self.split.train.labels
        self.sampler = self.sample(labels)

        names, identity = tuple(dataset.class_names), fingerprint(self.split.train)
        summary = DataSummary(names, len(names), len(labels), preprocessing, identity)
        config = config if stored else self.fit_to_data(config, summary)
        super().__init__(method(config, self.with_model(summary)))
        self._classes = sharded(self.method, lambda v, x: self.method.probabilities(v, x).argmax(1))

    @classmethod
    def metrics(cls, config: Config, defaults: Sequence[str]) -> dict[str, str | None]:
        lacking = None if config.data.validation_fraction else "data.validation_fraction"
        return super().metrics(config, defaults) | {"validation_accuracy": lacking}

    def divide(self, dataset: data.Dataset) -> data.ClassificationSplit:
        """Splits the data set into its training, validation and test parts."""
        config = self.config
        return data.classification_split(dataset, config.data, config.split.labelled_fraction)

    def with_model(self, summary: DataSummary) -> DataSummary:
        """Records the pretrained encoder in the summary, if the method uses one."""
        return summary

    def sample(self, labels: np.ndarray) -> data.Sampler:
        """Chooses how batches are drawn from the training images."""
        config, batch_size = self.config, self.config.train.batch_size
        if config.data.sampler == "class_balanced":
            per_class = config.data.samples_per_class
            return data.class_balanced_sampler(labels, batch_size, config.seed, per_class)
        return data.shuffle_sampler(labels, batch_size, config.seed)

    def batches(self, start: int, stop: int, views: int = 1) -> Generator[Batch]:
        source = self.split.train, self.sampler, self.augment
        return training_batches(
            self.config, *source, range(start, stop), views, self.held, self.skipped
        )

    @functools.cached_property
    def held(self) -> DeviceImages | None:
        return hold_images(self.split.train, self.augment, self.config.data.on_device)

    def predict(self, weights: Tree, examples: data.Examples) -> Computed:
        """The most likely class of each readable example."""
        return self.outputs(self._classes, self.method.labeller.variables(weights), examples)

    def evaluate(self, stage: str, weights: Tree) -> Evaluation:
        parts = {"accuracy": self.split.test, "validation_accuracy": self.split.validation}
        metrics, readable = {}, []
        for name, examples in parts.items():
            if examples:
                found = self.predict(weights, examples)
                metrics[name] = float((found.values == examples.labels[found.readable]).mean())
                readable.append(found.readable)
        return Evaluation(metrics | count_unreadable(readable), metrics.get("validation_accuracy"))

    def describe(self) -> Metrics:
        return {"split": f"{self.split.test_name}, {len(self.split.test):,} images"}
