"""Training PromptCAL on the user's images, with some labels held out to judge it by."""

import json
import shutil
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from graphprompt import data
from graphprompt.config import changed_keys
from graphprompt.data.labels import Labels
from graphprompt.discovery.clustering import encode
from graphprompt.discovery.embedding import Backbone, Collection
from graphprompt.discovery.judging import MIN_HELD_OUT, has_ample_labels
from graphprompt.discovery.output import OutputFolder, digest
from graphprompt.discovery.project.contents import match
from graphprompt.discovery.project.state import NONE
from graphprompt.discovery.recipe import fitted_overrides, stored_recipe
from graphprompt.discovery.settings import discovery_config
from graphprompt.methods import Config, stored_config
from graphprompt.methods.pretrained import pretrained_pipeline
from graphprompt.methods.promptcal.method import PromptCAL
from graphprompt.methods.promptcal.task import PromptCALTask
from graphprompt.runs.training import train_task
from graphprompt.runtime.devices import check_batch_size, is_primary, say
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.leading import shared
from graphprompt.training.checkpoints import stored_summary
from graphprompt.training.run_folder import DISCOVERY_PLAN, RunFolder

_MIN_IMAGES = 16
# In forward passes an image: two views forward and back, and in stage 2 the teacher's two as well.
_STAGE_COSTS = {"stage1": 5.0, "stage2": 7.0}
_LAST_BLOCK_COST = 0.2  # of another block's, since only its class token is needed
_COMPILE_SECONDS = 60


class Training:
    """The run in an output folder.

    Its plan fixes the images and labels when it starts. So it resumes whatever has been edited
    since, and it stays known which labels the model has never seen. With `retrain`, a new plan
    replaces the run if the images, the labels or the settings have changed.
    """

    def __init__(
        self, folder: OutputFolder, root: object, overrides: Sequence[str], retrain: bool = False
    ) -> None:
        self._folder, self._overrides = folder, overrides
        self._root, self._file = root, folder.run / DISCOVERY_PLAN
        self.run = RunFolder(folder.run)
        self._plan = {} if retrain else self._stored_plan()
        if self._plan and (changed := changed_keys(stored_config(self.run), self._config())):
            used = " ".join(f"{key}={old}" for key, (old, _) in changed.items())
            raise UserError(
                f"The training in {self.run} used {used}. Repeat that to reuse "
                "it, or add --retrain to train anew."
            )

    def is_finished(self) -> bool:
        return bool(self._plan and self.run.results())

    def obstacle(self, labels: Labels) -> str | None:
        """Why training cannot be judged, and so is not worth its time."""
        if self._plan:
            return None
        config, (known, ids) = discovery_config(self._overrides), encode(labels)
        if not config.promptcal.stage1_epochs + config.promptcal.stage2_epochs:
            return "both stages have 0 epochs"
        if None not in labels:
            return "every image has a label"
        if len(labels) < (least := max(_MIN_IMAGES, jax.device_count())):
            return f"it needs {least} images"
        if len(known) < 2 or _hold_out(ids, config).sum() < MIN_HELD_OUT:
            return (
                f"judging it takes two labelled classes and {MIN_HELD_OUT} labels to hold out. "
                f"Label ten images in each of two classes in {self._folder.assignments.name}"
            )
        return None

    def train(self, images: Collection, labels: Labels, classes: int, frozen: Backbone) -> None:
        """Trains or resumes, together with any hosts that wait for work."""
        if not self._plan:
            self._plan = self._make_plan(images, labels, classes, frozen)
            if is_primary():
                self._drop_outdated_run()
        if self.is_finished():
            say("reusing the trained model, whose images, labels and settings have not changed")
            return
        job = {"out": str(self._folder), "overrides": self._overrides, "classes": classes}
        job |= {"labels": labels, "backbone": frozen.to_job()}
        with shared(lambda: job | {"images": images.to_job()}):
            self._train(images, frozen)

    def _train(self, images: Collection, frozen: Backbone) -> None:
        config, rows = self._config(), self._rows(images)
        check_batch_size(config.train.batch_size, jax.device_count())
        dataset = data.Dataset("folder", (), images.examples)
        begun = stored_summary(self.run) if self.run.has_checkpoint() else frozen.summary
        pipeline = pretrained_pipeline(dataset, config, begun.preprocessing)
        split = self._split(images.examples.take(rows))
        task = PromptCALTask(PromptCAL, config, split, *pipeline, begun)
        if is_primary() and not self.run.has_checkpoint():
            self._folder.write_json(self._file, self._plan)
        seconds = frozen.seconds_per_image(as_in_training=not task.tokens)
        seconds = seconds * _forward_passes(task, len(images.examples)) + _COMPILE_SECONDS
        say(
            f"training PromptCAL on {len(rows):,} images for "
            f"{' + '.join(str(count) for count in task.epochs.values() if count)} epochs: about "
            f"{_duration(seconds)} in all. Ctrl-C keeps the result above, and the same command "
            "resumes. Until it ends, accuracies are those of the held-out labels alone."
        )
        train_task(task, self.run)
        if task.tokens:  # which spare these images a pass through the frozen blocks
            trained = Backbone.trained(self.run)
            found = task.embeddings(trained.variables)
            contents = images.contents[rows[found.readable]]
            trained.remember(contents, found.values, self._folder, self._folder.run)

    def held_out(self, images: Collection, labels: Labels) -> np.ndarray:
        """The images whose labels training never saw, and which still have one.

        Later corrections stay out: they are the mistakes of one model, and would favour the other.
        """
        is_held = match(self._plan["held"], images.files()) != NONE
        return is_held & np.array([bool(label) for label in labels])

    def is_trusted(self) -> bool:
        """Whether this is the kind of training that has been measured to gain."""
        is_rewound = self._config().promptcal.rewind > 0
        return is_rewound and has_ample_labels(np.array(self._plan["labels"]))

    def _stored_plan(self) -> dict[str, Any]:
        return self._folder.read_json(self._file) if self.run.has_checkpoint() else {}

    def _drop_outdated_run(self) -> None:
        stored = self._stored_plan()
        is_same = stored | self._plan == stored
        if is_same and not changed_keys(stored_config(self.run), self._config()):
            return
        if self._folder.run.exists():
            # One step takes the run away, so that a kill cannot leave half of it.
            shutil.rmtree(outdated := self._folder.cache / "outdated-run", ignore_errors=True)
            shutil.rmtree(self._folder.run.rename(outdated))

    def _config(self) -> Config:
        # The run's own evaluations keep k-means, so that a change of clusterer can reuse it.
        overrides = [*self._overrides, "promptcal.clusterer=kmeans"]
        places = [f"data.path={self._root}", f"store.path={self._folder.cache / 'tokens'}"]
        return discovery_config(overrides, [*self._plan["fitted"], *places])

    def _make_plan(
        self, images: Collection, labels: Labels, classes: int, frozen: Backbone
    ) -> dict[str, Any]:
        recipe = stored_recipe(self._overrides, frozen.summary)
        # Files that are listed in another order then train alike.
        order = sorted(range(len(labels)), key=lambda row: images.examples.names[row].split("/"))
        images, (known, ids) = images.take(np.array(order)), encode([labels[row] for row in order])
        config = discovery_config(self._overrides, recipe)
        held, names, files = _hold_out(ids, config), images.examples.names, images.files()
        rows = _subset(np.where(held, -1, ids), config)
        return {
            "fitted": [*recipe, *fitted_overrides(config, len(rows), classes)],
            "classes": known,
            "images": [names[row] for row in rows],
            "labels": ids[rows].tolist(),
            "contents": images.contents[rows].tolist(),
            "held": [list(files[row]) for row in np.flatnonzero(held)],
            "model": [frozen.summary.fingerprint, frozen.summary.revision],
        }

    def _rows(self, images: Collection) -> np.ndarray:
        """Where the plan's images are now."""
        planned = list(zip(self._plan["images"], self._plan["contents"], strict=True))
        planned_as = match(planned, images.files())
        rows = np.full(len(planned), NONE)
        rows[planned_as[planned_as != NONE]] = np.flatnonzero(planned_as != NONE)
        if gone := [planned[place][0] for place in np.flatnonzero(rows == NONE)]:
            raise UserError(
                f"Training cannot resume, as {len(gone):,} of its images have gone or changed, "
                f"such as {gone[0]}. Put them back, or add --retrain to train anew."
            )
        return rows

    def _split(self, examples: data.Examples) -> data.DiscoverySplit:
        """Held-out images train as unlabelled ones, like those whose accuracy they stand for."""
        plan, held = self._plan, {name for name, _ in self._plan["held"]}
        known, truth = plan["classes"], np.array(plan["labels"], np.int32)
        visible, count = np.where([name in held for name in plan["images"]], -1, truth), len(known)
        fingerprint = digest(json.dumps([plan["images"], visible.tolist()]).encode())
        description = (
            f"own images: {count} known classes, {np.sum(visible >= 0):,} labelled "
            f"images, scored on {np.sum(truth != visible):,} held-out labels"
        )
        train = examples.with_labels(visible)
        return data.DiscoverySplit(train, truth, None, None, count, known, fingerprint, description)


def _forward_passes(task: PromptCALTask, images: int) -> float:
    """What training costs, and then embedding all `images`, in passes through the whole model."""
    size, method = task.summary.train_size, task.method
    passes = sum(_STAGE_COSTS[stage] * epochs for stage, epochs in task.epochs.items())
    passes = passes * task.steps_per_epoch * task.config.train.batch_size
    passes += (len(task.epochs) + 1) * size
    if not task.tokens:
        return passes + images
    share = (len(method.encoding.trained_blocks) - 1 + _LAST_BLOCK_COST) / len(method.encoder.taps)
    return passes * share + len(task.tokens.store.missing()) + images - size


def _hold_out(ids: np.ndarray, config: Config) -> np.ndarray:
    return data.labelled_share(ids, config.data.validation_fraction, config.seed)


def _subset(visible: np.ndarray, config: Config) -> np.ndarray:
    """Draws the images to train on.

    At most `data.limit` rows. Labelled ones are scarce, so they may fill half of it first.
    """
    limit = config.data.limit or len(visible)
    rows = np.random.default_rng(config.seed).permutation(len(visible))
    preferred = (visible[rows] >= 0) & (np.cumsum(visible[rows] >= 0) <= limit // 2)
    return np.sort(rows[np.argsort(~preferred, kind="stable")[:limit]])


def _duration(seconds: float) -> str:
    minutes = max(round(seconds / 60), 2)
    return f"{minutes} minutes" if minutes < 100 else f"{minutes / 60:.1f} hours"
