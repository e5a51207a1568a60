"""Checkpoints: the whole state as NumPy arrays in Orbax, so that any topology can restore it.

A checkpoint's folder has these items:

- `arrays/state` has "params", "optimizer" and "step", and any "frozen" parameters and "buffers",
  such as batch statistics. A stage adds its own entries, such as PromptCAL's "teacher", "memory"
  and "memory_images", or the "reference" weights for distillation.
- `arrays/selected/STAGE` has that stage's selected "params" and "buffers", and under "fitted" the
  arrays that were fitted with them, such as cluster centres.
- `record` is JSON with the format version, the libraries' versions, a CRC-32 of the arrays and the
  `Progress`.

tests/training/stored/ holds a tiny run in every released format, which all later releases must open
and resume.
"""

import contextlib
import dataclasses
import tempfile
import warnings
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import traverse_util

from graphprompt.runtime.errors import TrainingError, UserError, check_format
from graphprompt.runtime.files import copy_files, with_retries
from graphprompt.runtime.versions import versions
from graphprompt.training.run_folder import FORMAT_VERSION, RunFolder
from graphprompt.training.task import DataSummary, Metrics, Tree

_KEPT = 2  # the older one is the fallback if the newer is damaged


@dataclasses.dataclass
class Progress:
    """How far a run has got, and what it has measured.

    Attributes:
        step: The steps taken over all stages, which also fixes the position in the data.
        window: Each scalar's sum and count since the last logged row.
        baseline: The metrics of the pretrained model before training.
        evaluations: Each stage's "last" and "selected" evaluation.
        skipped: The indices of the training images that were unreadable at some step.
    """

    step: int = 0
    stage: str = ""
    window: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    epoch_loss_sum: float = 0.0
    final_loss: float | None = None
    baseline: Metrics | None = None
    evaluations: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    skipped: list[int] = dataclasses.field(default_factory=list)


class Checkpoint(NamedTuple):
    """A run's state at one step.

    `selected` maps each evaluated stage to its selected weights, and to the arrays fitted with
    them, such as cluster centres.
    """

    progress: Progress
    state: Tree
    selected: dict[str, Tree]

    def weights(self, stage: str | None = None) -> Tree:
        """A stage's selected weights, by default those of the last evaluated stage.

        Before any evaluation, these are the current weights.
        """
        stage = stage or next(reversed(self.progress.evaluations), "")
        chosen = self.selected.get(stage, self.state)
        kept: Tree = {key: chosen[key] for key in ("params", "buffers", "fitted") if key in chosen}
        return {"frozen": self.state.get("frozen", {}), **kept}


def stored_summary(run: RunFolder) -> DataSummary:
    return DataSummary.from_dict(run.manifest()["data"])


def load_checkpoint(run: RunFolder) -> Checkpoint:
    """Reads the newest undamaged checkpoint, without writing anything.

    For a finished run, only the checkpoint of its last step is accepted.
    """
    run.manifest()
    last = (run.results() or {}).get("steps", 0)  # read first, since the run may be finishing
    if not (steps := run.checkpoint_steps()):
        raise UserError(f"{run} has no checkpoint yet. Run its `graphprompt train` command again.")
    for step in steps:
        if step < last:
            raise UserError(
                f"{run} ended at step {last}, but that checkpoint is missing or damaged, and step "
                f"{step} is another model. Restore it, or delete results.json and run its "
                "`graphprompt train` command again to repeat the steps between them."
            )
        try:
            return _read_unless_damaged(run.checkpoints / str(step))
        except _Damaged as cause:
            warnings.warn(f"Skipping the damaged checkpoint {step} ({cause}).", stacklevel=2)
    raise UserError(
        f"Every checkpoint in {run.checkpoints} is damaged. "
        "Restore one from a copy, or train again into another folder."
    )


def fit_into(template: Any, stored: Tree) -> Any:
    """Gives stored arrays the structure of `template`, whose names and shapes they must have."""
    wanted, found = _flat(template), _flat(stored)
    for path in wanted | found:
        shapes = [tree[path].shape if path in tree else "absent" for tree in (found, wanted)]
        if shapes[0] != shapes[1]:
            raise UserError(
                f"The checkpoint does not fit the model: {'/'.join(path)} is {shapes[0]} in the "
                f"checkpoint and {shapes[1]} in the model. Use the model that wrote it."
            )
    return jax.tree.unflatten(jax.tree.structure(template), [found[path] for path in wanted])


class CheckpointWriter:
    """Saves in the background. Only the primary host has one."""

    def __init__(self, run: RunFolder, resumed_step: int | None) -> None:
        self._run = run
        run.checkpoints.mkdir(parents=True, exist_ok=True)
        _remove_unusable(run, resumed_step)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(_KEPT),
            create=False,
            multiprocessing_options=_this_host_alone(),
        )
        self._manager = ocp.CheckpointManager(run.checkpoints, options=options)

    def save(self, checkpoint: Checkpoint) -> None:
        flat = _flat({"state": checkpoint.state, "selected": checkpoint.selected})
        record = {
            "format_version": FORMAT_VERSION,
            "versions": versions(),
            "checksum": _checksum(flat),
            "progress": dataclasses.asdict(checkpoint.progress),
        }
        items = ocp.args.Composite(
            arrays=ocp.args.PyTreeSave(traverse_util.unflatten_dict(flat)),
            record=ocp.args.JsonSave(record),
        )
        with self._explained():
            self._manager.save(checkpoint.progress.step, args=items, force=True)

    def close(self) -> None:
        """Waits for the last save."""
        with self._explained():
            self._manager.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # TensorStore and each file system have error types of their own
            cause = str(error).partition(" [")[0]
            raise TrainingError(
                f"Could not save a checkpoint in {self._run.checkpoints}: {cause}. Earlier ones "
                "are whole. If the disk is full, free some space; the same command then resumes."
            ) from error


class _Damaged(Exception):
    """The stored checkpoint itself is unusable, so reading it again will not help."""


def _remove_unusable(run: RunFolder, resumed_step: int | None) -> None:
    """Removes unfinished and damaged saves: Orbax would skip a step whose folder exists."""
    finished = run.checkpoint_steps()
    for folder in list(run.checkpoints.iterdir()):
        step = int(folder.name) if folder.name.isdigit() else None
        if step is None and ".orbax-checkpoint-tmp" not in folder.name:
            continue
        if step in finished:
            if resumed_step is not None and step <= resumed_step:
                continue
            with contextlib.suppress(_Damaged):
                _read_unless_damaged(folder)
                raise TrainingError(
                    f"{folder} is whole, but was not found when this run began. Stop any other "
                    "run in this folder, and try again: the same command resumes from it."
                )
        folder.rmtree()


def _read_unless_damaged(folder: epath.Path) -> Checkpoint:
    """Reads a checkpoint, and tells damage apart from a failure of the storage.

    The error's type cannot tell them apart, since a failed request may even look like a missing
    file. So a checkpoint counts as damaged only if a complete local copy of it also fails to load.
    """
    with contextlib.suppress(Exception):
        return _read(folder)
    with tempfile.TemporaryDirectory() as scratch:
        copy = epath.Path(scratch) / folder.name
        with_retries(lambda: copy_files(folder, copy), f"read the checkpoint {folder}")
        try:
            return _read(copy, folder)
        except UserError:
            raise
        except Exception as error:  # damage surfaces as whichever error its layer raises
            cause = str(error).partition("\n")[0].replace(str(copy), str(folder))[:200]
            if _is_out_of_resources(error):
                raise TrainingError(
                    f"Too little memory or too few open files to read {folder} ({cause})."
                ) from error
            raise _Damaged(cause) from error


def _is_out_of_resources(error: BaseException | None) -> bool:
    if error is None:
        return False
    is_named = str(error).startswith("RESOURCE_EXHAUSTED")  # TensorStore's status
    return is_named or isinstance(error, MemoryError) or _is_out_of_resources(error.__cause__)


def _this_host_alone() -> ocp.options.MultiprocessingOptions:
    """Orbax's options for working on one host.

    Every host has the whole state, so none needs to wait for another.
    """
    if jax.process_count() == 1:
        return ocp.options.MultiprocessingOptions()
    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(host, {host}, f"host_{host}")


def _read(folder: epath.Path, origin: epath.Path | None = None) -> Checkpoint:
    alone = _this_host_alone()
    record = ocp.JsonCheckpointHandler(multiprocessing_options=alone).restore(folder / "record")
    check_format(record["format_version"], FORMAT_VERSION, f"The checkpoint {origin or folder}")
    arrays = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone).restore(folder / "arrays")
    if _checksum(_flat(arrays)) != record["checksum"]:
        raise OSError("its arrays do not match their checksum")
    return Checkpoint(Progress(**record["progress"]), arrays["state"], arrays.get("selected", {}))


def _flat(tree: Any) -> dict[tuple[str, ...], Any]:
    """Leaves by name, so that what is stored does not depend on a library's container types."""
    return {
        tuple(jax.tree_util.keystr((key,), simple=True) for key in path): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _checksum(flat: dict[tuple[str, ...], Any]) -> int:
    checksum = 0
    for path in sorted(flat):
        checksum = zlib.crc32(np.ravel(flat[path]).view(np.uint8).data, checksum)
    return checksum
