"""Clustering a written discovery again, without its images or its model."""

import os
from typing import Any

import numpy as np

from graphprompt import data
from graphprompt.data.images import FileImages
from graphprompt.data.labels import ImageIndex, LabelOptions, Labels
from graphprompt.discovery.candidates import Candidate
from graphprompt.discovery.counting import ClassCount, Classes
from graphprompt.discovery.grouping import Grouping
from graphprompt.discovery.inputs import Inputs
from graphprompt.discovery.labels import CurrentLabels
from graphprompt.discovery.output import OutputFolder
from graphprompt.discovery.result import Discovery
from graphprompt.discovery.settings import regrouping_config
from graphprompt.discovery.stored import read_embeddings, read_result
from graphprompt.runtime.errors import UserError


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
        last, record = read_result(folder), folder.record()
        inputs = _inputs(last, record, _uncorrected_labels(last, folder))
        config, labels = regrouping_config(record["config"]), CurrentLabels(folder, inputs)
        stored = Candidate(record["kept"], last.embeddings, last.paths, [], record=record)
        if record.get("is_guided"):
            stored = stored._replace(guide=read_embeddings(folder.guide, last.embeddings.shape))
        count = ClassCount.of(classes, record if classes is None else {})
        grouping = Grouping(folder, config, inputs, labels, count, True, report)
        return grouping.cluster_and_write(stored)


def _inputs(last: Discovery, record: dict[str, Any], labels: Labels) -> Inputs:
    """Rebuilds what the last `discover` was given from its record."""
    root, paths = last.root, last.paths
    files = FileImages(root, paths) if root else None
    return Inputs(
        index=ImageIndex(paths, root.name if root else ""),
        root=root,
        examples=data.Examples(files, np.full(len(paths), -1), paths) if files else None,
        points=None,
        skipped=[],
        source=record["source"],
        labels=labels,
        origin=record.get("label_origin", "the last result"),
        is_default=False,
        options=LabelOptions(**record.get("label_options", {})),
        file=None,
        entries={},
        understood=record.get("label_reading", {}),
    )


def _uncorrected_labels(last: Discovery, folder: OutputFolder) -> Labels:
    """Returns the labels that `discover` was given. Without the cache, all that were confirmed."""
    if stored := folder.read_json(folder.last_labels):
        return [stored["uncorrected"].get(path) for path in last.paths]
    return [label if given else None for label, given in zip(last.labels, last.given, strict=True)]
