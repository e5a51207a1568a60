"""Checkpoints: the whole state as NumPy arrays in Orbax, so that any topology can restore it."""

import contextlib
import dataclasses
import warnings
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import traverse_util

from graphprompt.runtime.errors import TrainingError, UserError, check_format
from graphprompt.training.run_folder import FORMAT_VERSION, RunFolder
from graphprompt.training.task import DataSummary, Figures, Tree

_KEPT = 2  # the older one stands in if the newer is damaged
# TensorStore's statuses.
_PASSING = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "PERMISSION_DENIED", "UNAUTHENTICATED")


@dataclasses.dataclass
class Progress:
    """Where a run stands. The step, counted over all stages, is also its place in the data.

    `window` holds each scalar's sum and count since the last logged row. `evaluations` holds each
    stage's "last" and "selected" evaluation.
    """

    step: int = 0
    stage: str = ""
    window: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    epoch_loss_sum: float = 0.0
    final_loss: float | None = None
    baseline: Figures | None = None
    evaluations: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)


class Checkpoint(NamedTuple):
    """`selected` holds, for each evaluated stage, its best weights and what was fitted to them."""

    progress: Progress
    state: Tree
    selected: dict[str, Tree]

    def weights(self, stage: str | None = None) -> Tree:
        """A stage's selected weights: by default the latest, or the state's if there are none."""
        stage = stage or next(reversed(self.progress.evaluations), "")
        chosen = self.selected.get(stage, self.state)
        kept: Tree = {key: chosen[key] for key in ("params", "buffers", "fitted") if key in chosen}
        return {"frozen": self.state.get("frozen", {}), **kept}


def stored_summary(run: RunFolder) -> DataSummary:
    return DataSummary.from_dict(run.manifest()["data"])


def load_checkpoint(run: RunFolder) -> Checkpoint:
    """The newest checkpoint that is whole. Writes nothing."""
    run.manifest()
    if not run.has_checkpoint():
        raise UserError(f"{run} has no checkpoint yet. Run its `graphprompt train` command again.")
    steps = [int(step.name) for step in run.checkpoints.iterdir() if step.name.isdigit()]
    for step in sorted(steps, reverse=True):
        try:
            return _read(run, step)
        except UserError:
            raise
        except Exception as error:  # damage surfaces as whichever error its layer raises
            cause = str(error).partition("\n")[0][:200]
            if _is_passing(error):  # falling back would go on to delete a good checkpoint
                raise TrainingError(
                    f"Could not read the checkpoint {step} in {run} ({cause}). "
                    "Check access, memory and the connection, and try again."
                ) from error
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
        for entry in run.checkpoints.iterdir():
            unfinished = ".orbax-checkpoint-tmp" in entry.name
            if unfinished or (entry.name.isdigit() and int(entry.name) > (resumed_step or 0)):
                entry.rmtree()  # Orbax would skip a step that exists, however damaged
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
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            cause = str(error).partition(" [")[0]
            raise TrainingError(
                f"Could not save a checkpoint in {self._run.checkpoints}: {cause}. Earlier ones "
                "are whole. If the disk is full, free some space; the same command then resumes."
            ) from error


def _is_passing(error: BaseException | None) -> bool:
    """Whether a read failed for a reason other than what is stored."""
    if error is None:
        return False
    kinds = (PermissionError, MemoryError, ConnectionError, TimeoutError)
    return (
        isinstance(error, kinds) or str(error).startswith(_PASSING) or _is_passing(error.__cause__)
    )


def _this_host_alone() -> ocp.options.MultiprocessingOptions:
    """Every host has the whole state, so none needs to wait for another."""
    if jax.process_count() == 1:
        return ocp.options.MultiprocessingOptions()
    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(host, {host}, f"host_{host}")


def _read(run: RunFolder, step: int) -> Checkpoint:
    folder, alone = run.checkpoints / str(step), _this_host_alone()
    record = ocp.JsonCheckpointHandler(multiprocessing_options=alone).restore(folder / "record")
    check_format(record["format_version"], FORMAT_VERSION, f"The checkpoint {folder}")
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
