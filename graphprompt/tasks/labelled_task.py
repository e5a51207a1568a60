"""The data side that GCR and MAE share: one stage on a training set with labels."""

import hashlib
from collections.abc import Generator, Mapping

import numpy as np

from graphprompt import data
from graphprompt.config import Config
from graphprompt.runtime.devices import host_shard, warn_of_skipped
from graphprompt.runtime.errors import UserError
from graphprompt.training.task import Batch, DataSummary, Figures, Stage, Task, Tree


class LabelledTask(Task):
    only_stage: Stage

    def __init__(self, config: Config) -> None:
        self.config, self.epochs = config, {config.method: config.train.epochs}
        dataset = data.load_dataset(config.data)
        warn_of_skipped(dataset.skipped)
        fraction = config.split.labelled_fraction if config.method == "gcr" else None
        is_mixed = config.method == "gcr" and config.gcr.unlabelled != "drop"
        keep_unlabelled = is_mixed or config.method == "mae"
        self.split = data.classification_split(dataset, config.data, fraction, keep_unlabelled)
        preprocessing, self.augment = data.pipeline(dataset, config.data, pretrained=False)
        labels, batch_size = self.split.train.labels, config.train.batch_size
        if is_mixed and np.all(labels >= 0):
            raise UserError(
                f"gcr.unlabelled={config.gcr.unlabelled}, but every training image has a label. "
                "Add unlabelled images, or hide labels with split.labelled_fraction=0.1."
            )
        if is_mixed:
            self.sampler = data.half_labelled_sampler(labels, batch_size, config.seed)
        elif config.data.sampler == "class_balanced":
            per_class = config.data.samples_per_class
            self.sampler = data.class_balanced_sampler(labels, batch_size, config.seed, per_class)
        else:
            self.sampler = data.shuffle_sampler(labels, batch_size, config.seed)

        digest = hashlib.sha256(np.asarray(labels, "<i4").tobytes())
        for name in self.split.train.names:
            digest.update(name.encode(errors="backslashreplace") + b"\0")
        names = tuple(dataset.class_names)
        fingerprint = digest.hexdigest()[:16]
        self.summary = DataSummary(names, len(names), len(labels), preprocessing, fingerprint)

    def stage(self, name: str, selected: Mapping[str, Tree]) -> Stage:
        return self.only_stage

    def batches(self, start: int, stop: int) -> Generator[Batch]:
        yield from data.train_batches(
            self.split.train,
            self.sampler,
            self.augment,
            seed=self.config.seed,
            start=start,
            stop=stop,
            shard=host_shard(),
            threads=self.config.data.threads,
        )

    def describe(self) -> Figures:
        return {"split": f"{self.split.test_name}, {len(self.split.test):,} images"}
