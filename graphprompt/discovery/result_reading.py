"""Reads the last result from a discovery's folder. It needs neither images nor weights."""

from pathlib import Path

import numpy as np

from graphprompt.discovery.features.predictor import load_clusters
from graphprompt.discovery.project.contents import find_root
from graphprompt.discovery.project.folder import array_digest
from graphprompt.discovery.project.store import Store
from graphprompt.discovery.result import Discovery
from graphprompt.runtime.errors import UserError

_AGAIN = "Run its `graphprompt discover` command again."


def read_result(store: Store) -> Discovery:
    """Reads the result as it was clustered, without the user's later edits of single images."""
    folder, state = store.folder, store.state
    record, images = folder.record(), state.present()
    fields = state.images[images]
    model = load_clusters(folder, record)
    assert record.kept
    if not len(fields):
        raise UserError(f"{folder} has lost the order of its last result. {_AGAIN}")
    embeddings = read_embeddings(folder.embeddings, (len(fields), model.width))
    if array_digest(embeddings) != state.facts.embeddings:
        raise UserError(f"{folder.embeddings} is from another result. {_AGAIN}")
    return Discovery(
        state.paths[images].tolist(),
        state.names[fields["clustered"]].tolist(),
        fields["was_labelled"].copy(),
        fields["confidence"].astype(np.float32),
        embeddings,
        model.names,
        record.kept,
        record.held_out_accuracy,
        [],
        find_root(state, folder),
        model,
    )


def read_embeddings(file: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Loads the embeddings. A memory map would keep `discover` from replacing them on Windows."""
    try:
        embeddings = np.load(file)
    except (OSError, ValueError, EOFError):
        raise UserError(f"{file} is missing or damaged. {_AGAIN}") from None
    if embeddings.shape != shape:
        raise UserError(f"{file} is from another result. {_AGAIN}")
    return embeddings
