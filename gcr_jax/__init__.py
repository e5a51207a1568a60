"""Graph consistency regularisation (GCR): graphs, loss, activation capture and backbones.

The graph and loss functions are pure, work under `jit` and `vmap`, and accumulate in float32. On a
mesh under `jit`, call them as on one device. Under `pmap` or `shard_map`, pass `axis_name`. A wrong
shape or option raises a `ValueError` that names the argument.
"""

from gcr_jax._internal.fused_attention import allow_fusion
from gcr_jax.backbones import create_model, list_models
from gcr_jax.capture.taps import list_taps, with_taps
from gcr_jax.global_batch import global_batch
from gcr_jax.graphs import confident_labels, feature_graph, prediction_graph
from gcr_jax.loss import GCRLoss, alignment_loss, gcr_loss
from gcr_jax.placement import place_taps
from gcr_jax.weighting import layer_weights

__version__ = "0.2.0"  # of all three packages; the build reads it here

__all__ = [
    "GCRLoss",
    "alignment_loss",
    "allow_fusion",
    "confident_labels",
    "create_model",
    "feature_graph",
    "gcr_loss",
    "global_batch",
    "layer_weights",
    "list_models",
    "list_taps",
    "place_taps",
    "prediction_graph",
    "with_taps",
]
