"""The built-in clusterers, under the names that `promptcal.clusterer` accepts.

To add a clusterer, write it as a frozen dataclass with `fit`, `probabilities` and `novelty` in a
new file of this package, and list it here. It must be frozen because it is a static argument of
`jax.jit`. When `fit` estimates the count, it must also return the `curve`. The tests in
tests/clusterers/test_conformance.py run on every clusterer that is listed.
"""

from promptcal_jax.clusterers.graph.clusterer import GraphClusterer
from promptcal_jax.clusterers.kmeans import KMeansClusterer, PlainKMeansClusterer
from promptcal_jax.clusterers.protocol import Clusterer

BUILT_IN: dict[str, type[Clusterer]] = {
    "graph": GraphClusterer,
    "kmeans": KMeansClusterer,
    "plain_kmeans": PlainKMeansClusterer,
}
