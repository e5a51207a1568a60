"""The last result in a discovery's folder, read without clustering, images or weights."""

import csv
import io
from pathlib import Path

import numpy as np

from graphprompt.discovery.output import OutputFolder, digest
from graphprompt.discovery.predictor import load_clusters
from graphprompt.discovery.result import Discovery
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import unescape_cell

_AGAIN = "Run its `graphprompt discover` command again."


def read_result(folder: OutputFolder) -> Discovery:
    """Reads the result as it was written, without later edits."""
    record = folder.record()
    model = load_clusters(folder, record)
    sheets = (
        f.read_bytes() for f in (folder.written_assignments, folder.assignments) if f.exists()
    )
    if not (content := next((c for c in sheets if digest(c) == record["assignments"]), None)):
        raise UserError(f"{folder} has lost the copy of its last result. {_AGAIN}")
    _, *rows = csv.reader(io.StringIO(content.decode(), newline=""))
    return Discovery(
        [unescape_cell(row[0]) for row in rows],
        [unescape_cell(row[1]) for row in rows],
        np.array([row[2] == "yes" for row in rows]),
        np.array([row[3] for row in rows], np.float32),
        read_embeddings(folder.embeddings, (len(rows), model.width)),
        model.names,
        record["kept"],
        record["held_out_accuracy"],
        [],
        None if record["kept"] == "embeddings" else Path(record["source"]),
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
