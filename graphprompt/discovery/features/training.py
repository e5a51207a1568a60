"""Trains PromptCAL on the user's images, with some labels held out to evaluate it."""

import shutil
from collections.abc import Sequence

import jax
import numpy as np

from graphprompt import data
from graphprompt.config import changed_keys
from graphprompt.data.labels import Labels
from graphprompt.discovery.features.extractor import Extractor
from graphprompt.discovery.features.host_jobs import TrainingJob
from graphprompt.discovery.features.image_set import ImageSet
from graphprompt.discovery.features.judging import MIN_HELD_OUT, has_ample_labels
from graphprompt.discovery.features.training_plan import TrainingPlan, choose_held_out
from graphprompt.discovery.fitting.clustering import encode
from graphprompt.discovery.project.contents import match
from graphprompt.discovery.project.folder import OutputFolder
from graphprompt.discovery.project.state import NONE
from graphprompt.discovery.settings import discovery_config
from graphprompt.methods import Config, stored_config
from graphprompt.methods.base.pretrained import pretrained_pipeline
from graphprompt.methods.promptcal.method import PromptCAL
from graphprompt.methods.promptcal.task import PromptCALTask
from graphprompt.runs.training import train_task
from graphprompt.runtime.devices import check_batch_size, is_primary, say
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.leading import Job, shared
from graphprompt.training.checkpoints import stored_summary
from graphprompt.training.run_folder import DISCOVERY_PLAN, RunFolder

_MIN_IMAGES = 16
# Training costs in forward passes per image. Both stages run two views forward and backward, and
# stage 2 also runs them through the teacher.
_STAGE_COSTS = {"stage1": 5.0, "stage2": 7.0}
_LAST_BLOCK_COST = 0.2  # relative to other blocks, since only its class token is needed
_COMPILE_SECONDS = 60


class Training:
    """The training run in an output folder.

    A `TrainingPlan` fixes the images and labels when the run starts. The run can therefore resume
    after any edit, and it stays known which labels the model has never seen. With `retrain`, a new
    run replaces the old one if the images, the labels or the settings have changed.
    """

    def __init__(
        self, folder: OutputFolder, root: object, overrides: Sequence[str], retrain: bool = False
    ) -> None:
        self._folder, self._overrides = folder, overrides
        self._root, self._file = root, folder.run / DISCOVERY_PLAN
        self.run = RunFolder(folder.run)
        self._plan = None if retrain else self._stored_plan()
        if self._plan and (changed := changed_keys(stored_config(self.run), self._config())):
            used = " ".join(f"{key}={old}" for key, (old, _) in changed.items())
            raise UserError(
                f"The training in {self.run} used {used}. Repeat that to reuse "
                "it, or add --retrain to train anew."
            )

    def is_finished(self) -> bool:
        return bool(self._plan and self.run.results())

    def obstacle(self, labels: Labels) -> str | None:
        """Returns the reason to skip training, such as too few labels to judge it by, or None."""
        if self._plan:
            return None
        config, (known, ids) = discovery_config(self._overrides), encode(labels)
        if not config.promptcal.stage1_epochs + config.promptcal.stage2_epochs:
            return "both stages have 0 epochs"
        if None not in labels:
            return "every image has a label"
        if len(labels) < (least := max(_MIN_IMAGES, jax.device_count())):
            return f"it needs {least} images"
        if len(known) < 2 or choose_held_out(ids, config).sum() < MIN_HELD_OUT:
            return (
                f"evaluating it needs two labelled classes and {MIN_HELD_OUT} labels to hold out. "
                f"Label ten images in each of two classes in {self._folder.assignments.name}"
            )
        return None

    def train(self, images: ImageSet, labels: Labels, classes: int, frozen: Extractor) -> None:
        """Trains or resumes, together with any hosts that wait for work."""
        if not self._plan:
            self._plan = TrainingPlan.make(images, labels, classes, frozen.summary, self._overrides)
            if is_primary():
                self._drop_outdated_run()
        if self.is_finished():
            say("reusing the trained model, whose images, labels and settings have not changed")
            return

        def job() -> Job:
            return TrainingJob(
                images=images.to_job(),
                model=frozen.to_job(),
                out=str(self._folder),
                overrides=list(self._overrides),
                labels=list(labels),
                classes=classes,
            ).model_dump()

        with shared(job):
            self._train(self._plan, images, frozen)

    def _train(self, plan: TrainingPlan, images: ImageSet, frozen: Extractor) -> None:
        config, rows = self._config(), plan.rows_in(images)
        check_batch_size(config.train.batch_size, jax.device_count())
        dataset = data.Dataset("folder", (), images.examples)
        begun = stored_summary(self.run) if self.run.has_checkpoint() else frozen.summary
        pipeline = pretrained_pipeline(dataset, config, begun.preprocessing)
        split = plan.split(images.examples.take(rows))
        task = PromptCALTask(PromptCAL, config, split, *pipeline, begun)
        if is_primary() and not self.run.has_checkpoint():
            self._folder.write_json(self._file, plan.model_dump())
        seconds = frozen.seconds_per_image(as_in_training=not task.tokens)
        seconds = seconds * _forward_passes(task, len(images.examples)) + _COMPILE_SECONDS
        say(
            f"training PromptCAL on {len(rows):,} images for "
            f"{' + '.join(str(count) for count in task.epochs.values() if count)} epochs: about "
            f"{_duration(seconds)} in all. Ctrl-C keeps the result above, and the same command "
            "resumes. The accuracies that training prints are rough, as they come from k-means "
            "and cover only the held-out labels. The models are compared properly afterwards."
        )
        train_task(task, self.run)
        if task.tokens:  # embedding from the stored tokens saves a pass through the frozen blocks
            trained = Extractor.trained(self.run)
            found = task.embeddings(trained.variables)
            contents = images.contents[rows[found.readable]]
            trained.remember(contents, found.values, self._folder, self._folder.run)

    def held_out(self, images: ImageSet, labels: Labels) -> np.ndarray:
        """Returns a mask of the images that the plan held out and that still have a label.

        Images that the user has labelled since are not added. They tend to be one model's mistakes,
        so they would favour the other model.
        """
        assert self._plan
        is_held = match(self._plan.held, images.files()) != NONE
        return is_held & np.array([bool(label) for label in labels])

    def is_trusted(self) -> bool:
        """Whether the run rewinds its weights and has ample labels, which was measured to help."""
        assert self._plan
        is_rewound = self._config().promptcal.rewind > 0
        return is_rewound and has_ample_labels(np.array(self._plan.labels))

    def _stored_plan(self) -> TrainingPlan | None:
        if not self.run.has_checkpoint():
            return None
        return self._folder.read_model(self._file, TrainingPlan)

    def _drop_outdated_run(self) -> None:
        is_same = self._stored_plan() == self._plan
        if is_same and not changed_keys(stored_config(self.run), self._config()):
            return
        if self._folder.run.exists():
            # Renaming is atomic, so a kill cannot leave a half-deleted run in place.
            shutil.rmtree(outdated := self._folder.cache / "outdated-run", ignore_errors=True)
            shutil.rmtree(self._folder.run.rename(outdated))

    def _config(self) -> Config:
        assert self._plan
        # The run always evaluates with k-means, so that it stays valid if the clusterer changes.
        overrides = [*self._overrides, "promptcal.clusterer=kmeans"]
        places = [f"data.path={self._root}", f"store.path={self._folder.cache / 'tokens'}"]
        return discovery_config(overrides, [*self._plan.fitted, *places])


def _forward_passes(task: PromptCALTask, images: int) -> float:
    """Estimates the cost of training and then embedding all `images`, in full forward passes."""
    size, method = task.summary.train_size, task.method
    passes = sum(_STAGE_COSTS[stage] * epochs for stage, epochs in task.epochs.items())
    passes = passes * task.steps_per_epoch * task.config.train.batch_size
    passes += (len(task.epochs) + 1) * size
    if not task.tokens:
        return passes + images
    share = (len(method.encoding.trained_blocks) - 1 + _LAST_BLOCK_COST) / len(method.encoder.taps)
    return passes * share + len(task.tokens.store.missing()) + images - size


def _duration(seconds: float) -> str:
    minutes = max(round(seconds / 60), 2)
    return f"{minutes} minutes" if minutes < 100 else f"{minutes / 60:.1f} hours"
