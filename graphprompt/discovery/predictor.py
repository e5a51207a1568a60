"""The model and the clusters of a discovery, ready to label new images."""

import os

import numpy as np

from graphprompt.config import parse_config
from graphprompt.data import Preprocessing
from graphprompt.discovery.embedding import Backbone
from graphprompt.discovery.output import OutputFolder
from graphprompt.errors import UserError
from graphprompt.prediction import Predictor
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
    elif run.results() and run.manifest()["data"]["fingerprint"] == record["fingerprint"]:
        backbone = Backbone.trained(run)
    else:
        raise UserError(f"The trained model of {folder} is no longer in {run}. {again}")
    variables = backbone.variables | {"centers": np.array(record["centers"], np.float32)}
    predictor = Predictor(backbone.config, backbone.summary, variables)
    predictor.class_names = tuple(record["class_names"])
    return predictor
