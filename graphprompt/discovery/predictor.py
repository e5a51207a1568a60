"""The model and the clusters of a discovery, ready to label new images."""

import dataclasses
import os
import warnings
from typing import Any

import numpy as np

from graphprompt.data import Preprocessing
from graphprompt.discovery.embedding import Backbone
from graphprompt.discovery.output import OutputFolder
from graphprompt.methods import parse_config
from graphprompt.runs.prediction import Predictor
from graphprompt.runtime.errors import UserError
from graphprompt.training.run_folder import RunFolder


def load_predictor(path: str | os.PathLike[str]) -> Predictor:
    """Sends images to the nearest cluster of the last result. Its own images are not needed."""
    folder = OutputFolder(path)
    record, run = folder.record(), RunFolder(folder.run)
    again = "Run its `graphprompt discover` command again."
    if "kept" not in record:
        raise UserError(f"{folder} holds no result of `discover` yet. {again}")
    if record["kept"] == "embeddings":
        raise UserError(
            f"{folder} was made from ready-made embeddings, so it has no model for images. "
            "Run `graphprompt discover` on a folder of images."
        )
    if record["kept"] == "frozen":
        config = parse_config(record["config"], str(folder))
        backbone = Backbone.frozen(config, Preprocessing.from_dict(record["preprocessing"]))
        _check_weights(backbone, record, again)
    elif run.results() and run.manifest()["data"]["fingerprint"] == record["fingerprint"]:
        backbone = Backbone.trained(run)
    else:
        raise UserError(f"The trained model of {folder} is no longer in {run}. {again}")
    variables = backbone.variables | {"centers": np.array(record["centers"], np.float32)}
    names = tuple(record["class_names"])
    summary = dataclasses.replace(
        backbone.summary, class_names=names, num_known=len(names), unlabelled_known=()
    )
    return Predictor(backbone.config, summary, variables)


def _check_weights(backbone: Backbone, record: dict[str, Any], remedy: str) -> None:
    """A copy of the same weights has other times of change, so only another width is certain."""
    problem = (
        f"The files of {backbone.config.model.name} have changed since the clusters were made."
    )
    if backbone.method.encoder.width != len(record["centers"][0]):
        raise UserError(f"{problem} {remedy}")
    if backbone.summary.fingerprint != record["fingerprint"]:
        warnings.warn(f"{problem} If the weights differ, labels are wrong. {remedy}", stacklevel=2)
