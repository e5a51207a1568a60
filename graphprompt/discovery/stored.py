"""The last result in a discovery's folder, read without clustering, images or weights."""

from pathlib import Path

import numpy as np

from graphprompt.discovery.output import array_digest
from graphprompt.discovery.predictor import load_clusters
from graphprompt.discovery.project.contents import find_root
from graphprompt.discovery.project.store import Store
from graphprompt.discovery.result import Discovery
from graphprompt.runtime.errors import UserError

_AGAIN = "Run its `graphprompt discover` command again."


def read_result(store: Store) -> Discovery:
    """Reads the result without the later edits of its images."""
    folder, state = store.folder, store.state
    record, images = folder.record(), state.present()
    fields = state.images[images]
    model = load_clusters(folder, record)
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
        record["kept"],
        record["held_out_accuracy"],
        [],
        find_root(state, folder),
        model,
    )


def read_embeddings(file: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Reads them whole: were they mapped, Windows would keep `discover` from replacing the file."""
    try:
        embeddings = np.load(file)
    except (OSError, ValueError, EOFError):
        raise UserError(f"{file} is missing or damaged. {_AGAIN}") from None
    if embeddings.shape != shape:
        raise UserError(f"{file} is from another result. {_AGAIN}")
    return embeddings
