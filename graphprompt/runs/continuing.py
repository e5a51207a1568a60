"""Continuing a finished run for more epochs, with `train.continue_from`."""

from graphprompt.config import changed_keys
from graphprompt.methods import method_class, stored_config
from graphprompt.methods.base.protocol import MethodTask
from graphprompt.runs.tasks import check_same_data
from graphprompt.runtime.errors import UserError
from graphprompt.training.checkpoints import Checkpoint, CheckpointWriter, load_checkpoint
from graphprompt.training.metrics import copy_metrics
from graphprompt.training.run_folder import RunFolder

# The keys that may change, besides the numbers of epochs. None alters a checkpoint's structure.
_CHANGEABLE = (
    "train.continue_from",
    "train.eval_every",
    "optimizer.learning_rate",
    "optimizer.final_learning_rate",
    "optimizer.schedule",
    "optimizer.milestones",
    "optimizer.step_factor",
)


def checkpoint_to_continue(task: MethodTask, source: RunFolder) -> Checkpoint:
    """Loads the last checkpoint of `source`, after checking that `task` only adds epochs to it."""
    before = stored_config(source)
    source.check_standalone()
    if source.results() is None:
        raise UserError(f"train.continue_from: {source} has not finished. Resume it first.")
    for key, (old, _) in changed_keys(before, task.config).items():
        if key not in _CHANGEABLE and not key.endswith("epochs"):
            raise UserError(
                f"train.continue_from: {source} has {key}={old}. Use the same: only the epochs, "
                "the learning rate and its schedule, and train.eval_every may change."
            )
    check_same_data(source, task.summary)

    done = method_class(before.method)(before, task.summary).epochs
    *earlier, last = done
    is_longer = task.epochs.get(last, -1) >= done[last] and task.epochs != done
    if not is_longer or any(task.epochs.get(name) != done[name] for name in earlier):
        lengths = ", ".join(f"{count} of {name}" for name, count in done.items())
        raise UserError(
            f"train.continue_from: {source} ran these epochs: {lengths}. Give its last stage "
            "more, or add a later stage, and keep the others as they were."
        )
    return load_checkpoint(source)


def begin_from(source: RunFolder, checkpoint: Checkpoint, run: RunFolder) -> None:
    """Copies the metrics and the checkpoint of `source` into `run`, which resumes from them."""
    copy_metrics(source, run)
    writer = CheckpointWriter(run, None)
    writer.save(checkpoint)
    writer.close()
