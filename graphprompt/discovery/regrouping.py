"""Clustering a written discovery again, without its images or its model."""

import os
from typing import Any

from graphprompt.data.labels import ImageIndex, LabelOptions, Labels
from graphprompt.discovery.candidates import Candidate
from graphprompt.discovery.counting import ClassCount, Classes
from graphprompt.discovery.grouping import Grouping
from graphprompt.discovery.inputs import Inputs, recorded_sources
from graphprompt.discovery.output import OutputFolder
from graphprompt.discovery.project.migration import open_store
from graphprompt.discovery.project.sheets import Sheets
from graphprompt.discovery.result import Discovery
from graphprompt.discovery.settings import regrouping_config
from graphprompt.discovery.stored import read_embeddings, read_result
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import printable


def regroup(
    path: str | os.PathLike[str], *, classes: Classes = None, report: bool = False
) -> Discovery:
    """Clusters a folder's stored embeddings under the current corrections, and writes the result.

    It opens no model and no label file. Only the report needs the images. `classes` is as
    in `discover`.
    """
    folder = OutputFolder(path)
    if not folder.record():
        raise UserError(f"{folder} is no output folder of `graphprompt discover`. Give one.")
    with folder.claim():
        store = open_store(folder)
        last, record, images = read_result(store), folder.record(), store.state.present()
        given = store.state.names[store.state.images["given"][images]].tolist()
        config, inputs = regrouping_config(record["config"]), _inputs(last, record, given)
        stored = Candidate(record["kept"], last.embeddings, last.paths, [], record=record)
        if record.get("is_guided"):
            stored = stored._replace(guide=read_embeddings(folder.guide, last.embeddings.shape))
        count = ClassCount.of(classes, record if classes is None else {})
        grouping = Grouping(store, Sheets(store), images, config, inputs, count, True, report)
        return grouping.cluster_and_write(stored)


def _inputs(last: Discovery, record: dict[str, Any], labels: Labels) -> Inputs:
    """Rebuilds what the last `discover` was given from its record."""
    root, paths = last.root, last.paths
    return Inputs(
        index=ImageIndex(paths, root.name if root else ""),
        root=root,
        examples=None,
        points=None,
        skipped=[],
        source=printable(str(root)) if root else record["source"],
        labels=labels,
        origin=record.get("label_origin", "the last result"),
        is_default=False,
        options=LabelOptions(**record.get("label_options", {})),
        file=None,
        sources=recorded_sources(record),
        entries={},
        understood=record.get("label_reading", {}),
    )
