"""Finds the known and the novel categories in a user's own images.

Start at `pipeline.discover`. It reads its `inputs`, stores the `given_labels`, embeds the images
with `features/`, and runs the `cluster_step`, which clusters with `fitting/` and saves a `result`.
`project/` is the output folder, with the store that holds every label and edit. `regrouping`
repeats only the cluster step, and `estimator` offers the clustering to scikit-learn.
"""

from graphprompt.discovery.features.predictor import load_predictor
from graphprompt.discovery.pipeline import discover
from graphprompt.discovery.project.folder import is_discovery
from graphprompt.discovery.regrouping import regroup
from graphprompt.discovery.result import Discovery

__all__ = ["Discovery", "discover", "is_discovery", "load_predictor", "regroup"]
