"""PromptCAL: SemiAG, contrastive losses, memory, k-means, metrics and the prompted ViT."""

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
from promptcal_jax.clusterers.edges import neighbour_graph, refine_shares, spread_labels
from promptcal_jax.clusterers.graph import GraphClusterer
from promptcal_jax.clusterers.kmeans import KMeansClusterer, PlainKMeansClusterer
from promptcal_jax.clusterers.neighbours import nearest_neighbours
from promptcal_jax.clusterers.protocol import Clusterer, Clustering
from promptcal_jax.clusterers.questions import choose_questions
from promptcal_jax.clusterers.spectral import spectral_shares
from promptcal_jax.clusterers.whitening import within_class_whitening
from promptcal_jax.contrastive import (
    affinity_contrastive_loss,
    self_contrastive_loss,
    supervised_contrastive_loss,
)
from promptcal_jax.diffusion import affinity_threshold, consensus_graph, diffuse
from promptcal_jax.encoders import Encoder, ImageFormat, ViTEncoder, load_encoder, restore_encoder
from promptcal_jax.encoders.dino import load_pretrained
from promptcal_jax.heads import Branch, PromptCALModel
from promptcal_jax.kmeans import KMeans, semi_supervised_kmeans
from promptcal_jax.memory import Memory, empty_memory, update_memory
from promptcal_jax.negatives import ContrastSets, contrast_sets, sample_negatives
from promptcal_jax.objectives.promptcal import (
    AffinityObjective,
    affinity_objective,
    warmup_objective,
)
from promptcal_jax.objectives.selex import selex_objective
from promptcal_jax.objectives.simgcd import simgcd_objective
from promptcal_jax.objectives.terms import Objective
from promptcal_jax.vit import Embeddings, PromptedViT, ViTShape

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
    "choose_questions",
    "class_count_curve",
    "cluster_accuracy",
    "consensus_graph",
    "contrast_sets",
    "diffuse",
    "diffusion_affinity",
    "empty_memory",
    "estimate_num_classes",
    "load_encoder",
    "load_pretrained",
    "nearest_neighbours",
    "neighbour_affinity",
    "neighbour_graph",
    "ranking_affinity",
    "refine_shares",
    "restore_encoder",
    "sample_negatives",
    "selex_objective",
    "self_contrastive_loss",
    "semi_prior",
    "semi_supervised_kmeans",
    "semiag",
    "simgcd_objective",
    "spectral_shares",
    "spread_labels",
    "supervised_contrastive_loss",
    "update_memory",
    "warmup_objective",
    "within_class_whitening",
]
