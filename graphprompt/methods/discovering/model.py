"""The model of a category-discovery method: an encoder, and a clusterer of its embeddings."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt8

from graphprompt.config import BaseConfig
from graphprompt.methods.discovering.clusterers import in_order
from graphprompt.methods.discovering.encoder import Encoding
from graphprompt.methods.discovering.names import cluster_names
from graphprompt.methods.labeller import Labeller
from graphprompt.methods.pretrained import backbone_variables
from graphprompt.methods.protocol import Method
from graphprompt.runtime.errors import UserError
from graphprompt.training.task import Batch, DataSummary, Tree, variables_of
from promptcal_jax import Clusterer, Clustering, KMeansClusterer


class DiscoveryModel(Method):
    """What `DiscoveryMethod` has in common with its task and its report, which build on this."""

    count_key: ClassVar[str | None] = None
    needs_count: ClassVar[bool] = False
    blocks_key: ClassVar[str | None] = None

    def __init__(self, config: BaseConfig, summary: DataSummary) -> None:
        super().__init__(config, summary)
        self.encoding = Encoding(config, summary, self.blocks_key)
        self.encoder, self.dtype = self.encoding.encoder, self.encoding.dtype
        self.backbone: nn.Module = self.encoding.module

    @functools.cached_property
    def clusterer(self) -> Clusterer:
        """Groups the embeddings, and places new images in the groups."""
        return KMeansClusterer()

    @property
    def labeller(self) -> "ClusterLabeller":
        return ClusterLabeller(self)

    def rows(self, batch: Batch) -> Any:
        """The backbone's input for a training batch: 2B rows, an image's views side by side."""
        images = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), batch["images"])
        return self.encoding.input(images)

    def partition(self, params: Tree) -> tuple[Tree, Tree]:
        """The trainable parameters, and the frozen ones: the "backbone" before `blocks_key`'s."""
        return self.encoding.partition(params)

    def first_variables(self) -> Tree:
        if self.config.model.init_from not in (None, self.config.model.name):
            raise UserError(
                f"model.init_from={self.config.model.init_from} is neither a PyTorch checkpoint "
                "nor an export. To start from a run, give its export."
            )
        return backbone_variables(self.encoder)

    def embed(self, variables: Tree, images: UInt8[Array, "n side side 3"]) -> Float[Array, "n d"]:
        """The class token at unit length, which is what gets clustered."""
        return self.encoding.embed(variables, images, self.backbone)

    def cluster(
        self,
        key: PRNGKeyArray,
        variables: Tree,
        embeddings: Float[np.ndarray, "n d"],
        labels: Int[np.ndarray, " n"],
        count: int | None,
    ) -> Clustering:
        """Groups embeddings for an evaluation. A method with a head of its own overrides it."""
        return self.clusterer.fit(key, embeddings, labels, count)

    def shares(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "n d"]
    ) -> Float[Array, "n clusters"]:
        """Each embedding's share in each of the clusters that `cluster` fitted."""
        return self.clusterer.probabilities(fitted, embeddings)

    def probabilities(self, variables: Tree, images: Array) -> Array:
        return self.labeller.predict(variables, images)[0]


class ClusterLabeller(Labeller):
    """Labels images by fitted clusters, whose arrays lie beside the "params" in its variables."""

    def __init__(self, model: DiscoveryModel) -> None:
        self._model = model

    def variables(self, weights: Tree) -> Tree:
        if "fitted" not in weights:
            raise UserError("This run has no cluster centres yet. Resume its training first.")
        backbone = variables_of(weights)["params"]["backbone"]
        return {"params": {"backbone": backbone}, **weights["fitted"]}

    def names(self, variables: Tree) -> tuple[str, ...]:
        return cluster_names(self._model.summary.known_clusters(), self.count(variables))

    def count(self, fitted: Mapping[str, Any]) -> int:
        """The number of clusters."""
        return self._shapes(fitted)[0].shape[1]

    def tells_novelty(self, variables: Tree) -> bool:
        return self._shapes(variables)[1] is not None

    def predict(self, variables: Tree, images: Array) -> tuple[Array, Array | None]:
        return self._place(variables, self._model.embed(variables, images))

    def _place(self, variables: Mapping[str, Any], embeddings: Array) -> tuple[Array, Array | None]:
        fitted = {name: array for name, array in variables.items() if name != "params"}
        shares = in_order(fitted, self._model.shares(fitted, embeddings))
        novelty = getattr(self._model.clusterer, "novelty", None)
        return shares, novelty and novelty(fitted, embeddings)

    def _shapes(self, variables: Mapping[str, Any]) -> Any:
        one = np.zeros((1, self._model.encoder.width), np.float32)
        return jax.eval_shape(self._place, dict(variables), one)
