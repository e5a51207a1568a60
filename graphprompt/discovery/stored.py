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


def read_result(folder: OutputFolder) -> Discovery:
    """Reads the result as it was written, without later edits.

    The embeddings are not memory-mapped: Windows would keep `discover` from replacing their file.
    """
    record, again = folder.record(), "Run its `graphprompt discover` command again."
    model = load_clusters(folder, record)
    sheets = (
        f.read_bytes() for f in (folder.written_assignments, folder.assignments) if f.exists()
    )
    if not (content := next((c for c in sheets if digest(c) == record["assignments"]), None)):
        raise UserError(f"{folder} has lost the copy of its last result. {again}")
    _, *rows = csv.reader(io.StringIO(content.decode(), newline=""))
    try:
        embeddings = np.load(folder.embeddings)
    except (OSError, ValueError, EOFError):
        raise UserError(f"{folder.embeddings} is missing or damaged. {again}") from None
    if embeddings.shape != (len(rows), model.width):
        raise UserError(f"{folder.embeddings} is from another result. {again}")
    return Discovery(
        [unescape_cell(row[0]) for row in rows],
        [unescape_cell(row[1]) for row in rows],
        np.array([row[2] == "yes" for row in rows]),
        np.array([row[3] for row in rows], np.float32),
        embeddings,
        model.names,
        record["kept"],
        record["held_out_accuracy"],
        [],
        None if record["kept"] == "embeddings" else Path(record["source"]),
        model,
    )
