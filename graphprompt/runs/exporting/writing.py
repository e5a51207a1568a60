"""Writes the export of a run or a discovery."""

import json
import os
import warnings
from collections.abc import Callable

import jax
import orbax.checkpoint as ocp
import safetensors.numpy
from etils import epath

from graphprompt.config import with_values
from graphprompt.methods.base.protocol import embeds
from graphprompt.runs.exporting import folder
from graphprompt.runs.exporting.program import flat_weights, trace_embedding, trace_program
from graphprompt.runs.exporting.sharing import embeddings_notice, shareable_config
from graphprompt.runs.prediction import Predictor
from graphprompt.runtime.devices import say
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.files import as_path, write_whole
from graphprompt.runtime.versions import versions
from graphprompt.training.run_folder import RunFolder


def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    load: Callable[[str | os.PathLike[str]], Predictor] = Predictor.from_run,
) -> None:
    """Exports the model that `load` finds in `run`. `out` must be new, empty or an export."""
    folder.check_replaceable(target := as_path(out))
    predictor, results = _portable(load(run)), RunFolder(run).results()
    warn_if_unfinished(run)

    files = {
        folder.CONFIG: shareable_config(predictor.config, predictor.summary.encoder).encode(),
        folder.PROGRAM: bytes(trace_program(predictor).serialize()),
        folder.SAFETENSORS: safetensors.numpy.save(flat_weights(predictor)),
    }
    if predictor.method.labeller.tells_novelty(predictor.variables):
        files[folder.NOVELTY] = bytes(trace_program(predictor, with_novelty=True).serialize())
    if embeds(predictor.method):
        files[folder.EMBEDDING] = bytes(trace_embedding(predictor).serialize())
    summary = predictor.summary.to_dict()
    manifest = {
        "format": folder.FORMAT,
        "format_version": folder.FORMAT_VERSION,
        "method": predictor.config.method,
        "class_names": predictor.class_names,
        "num_known": summary["num_known"],
        "unlabelled_known": summary["unlabelled_known"],
        "preprocessing": summary["preprocessing"],
        "vit": summary["vit"],
        "fingerprint": summary["fingerprint"],
        "checkpoint": results and results["checkpoint"],
        "jax_version": jax.__version__,
        "versions": versions(),
        "sha256": {name: folder.checksum(content) for name, content in files.items()},
    }
    files[folder.MANIFEST] = (json.dumps(manifest, indent=2) + "\n").encode()
    with folder.staged(target) as staging:
        try:
            _save_orbax(staging / folder.ORBAX, predictor)
            for name, content in files.items():
                write_whole(staging / name, content)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            cause = str(error).partition(" [")[0]
            raise UserError(
                f"Could not write the export in {target}: {cause}. An earlier one is unchanged. "
                "Free some space, or choose another --out."
            ) from error
    if notice := embeddings_notice(predictor):
        say(notice)


def warn_if_unfinished(run: str | os.PathLike[str]) -> None:
    if RunFolder(run).exists() and RunFolder(run).results() is None:
        warnings.warn(f"{run} has not finished. Exporting its checkpoint so far.", stacklevel=3)


def _portable(predictor: Predictor) -> Predictor:
    """Turns the precision `auto` into float32, since one program serves all platforms."""
    config = predictor.config
    if config.train.precision != "auto":
        return predictor
    config = with_values(config, "train", precision="float32")
    return Predictor(config, predictor.summary, predictor.variables)


def _save_orbax(path: epath.Path, predictor: Predictor) -> None:
    with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as checkpointer:
        checkpointer.save(path, predictor.variables)
    marker = path / "commit_success.txt"
    if marker.exists():  # Orbax checks only that it exists, and its text holds a local path
        marker.write_text("Checkpoint commit was successful\n")
