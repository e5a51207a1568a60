"""PromptCAL: SemiAG, contrastive losses, memory, clusterers, metrics, encoders and the ViT.

Embeddings are compared by dot product, so pass them at unit length. The losses and SemiAG are pure
functions that work under `jit` and `vmap`, and accumulate in float32. A loss with nothing to
average is 0, and no gradient flows through SemiAG.

On a mesh under `jit`, call them as on one device. Under `pmap` or `shard_map`, pass the name of the
axis that divides the batch as `axis_name`, and give every device the same memory and random key.
Every device then gets the loss of the whole batch.
"""

from gcr_jax import __version__ as __version__
from promptcal_jax.accuracy import ClusterAccuracy, cluster_accuracy
from promptcal_jax.affinity import (
    Affinity,
    diffusion_affinity,
    neighbour_affinity,
    ranking_affinity,
    semi_prior,
    semiag,
)
from promptcal_jax.class_count import ClassCountCurve, class_count_curve, estimate_num_classes
from promptcal_jax.clusterers.graph.clusterer import GraphClusterer
from promptcal_jax.clusterers.kmeans import KMeansClusterer, PlainKMeansClusterer
from promptcal_jax.clusterers.protocol import Clusterer, Clustering
from promptcal_jax.contrastive import (
    affinity_contrastive_loss,
    self_contrastive_loss,
    supervised_contrastive_loss,
)
from promptcal_jax.diffusion import affinity_threshold, consensus_graph, diffuse
from promptcal_jax.encoders import Encoder, ImageFormat, ViTEncoder, load_encoder, restore_encoder
from promptcal_jax.kmeans import KMeans, semi_supervised_kmeans
from promptcal_jax.memory import Memory, empty_memory, update_memory
from promptcal_jax.models.heads import Branch, PromptCALModel
from promptcal_jax.models.vit import Embeddings, PromptedViT, ViTShape
from promptcal_jax.negatives import ContrastSets, contrast_sets, sample_negatives
from promptcal_jax.objectives.promptcal import (
    AffinityObjective,
    affinity_objective,
    warmup_objective,
)
from promptcal_jax.objectives.selex import selex_objective
from promptcal_jax.objectives.simgcd import simgcd_objective
from promptcal_jax.objectives.terms import Objective

__all__ = [
    "Affinity",
    "AffinityObjective",
    "Branch",
    "ClassCountCurve",
    "ClusterAccuracy",
    "Clusterer",
    "Clustering",
    "ContrastSets",
    "Embeddings",
    "Encoder",
    "GraphClusterer",
    "ImageFormat",
    "KMeans",
    "KMeansClusterer",
    "Memory",
    "Objective",
    "PlainKMeansClusterer",
    "PromptCALModel",
    "PromptedViT",
    "ViTEncoder",
    "ViTShape",
    "affinity_contrastive_loss",
    "affinity_objective",
    "affinity_threshold",
    "class_count_curve",
    "cluster_accuracy",
    "consensus_graph",
    "contrast_sets",
    "diffuse",
    "diffusion_affinity",
    "empty_memory",
    "estimate_num_classes",
    "load_encoder",
    "neighbour_affinity",
    "ranking_affinity",
    "restore_encoder",
    "sample_negatives",
    "selex_objective",
    "self_contrastive_loss",
    "semi_prior",
    "semi_supervised_kmeans",
    "semiag",
    "simgcd_objective",
    "supervised_contrastive_loss",
    "update_memory",
    "warmup_objective",
]
