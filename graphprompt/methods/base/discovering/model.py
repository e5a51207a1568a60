"""The model of a category-discovery method: an encoder, and a clusterer of its embeddings."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt8

from graphprompt.config import flatten
from graphprompt.methods.base.discovering.clusterers import in_order
from graphprompt.methods.base.discovering.encoder import Encoding
from graphprompt.methods.base.discovering.names import cluster_names
from graphprompt.methods.base.labeller import Labeller
from graphprompt.methods.base.pretrained import backbone_variables
from graphprompt.methods.base.protocol import Method
from graphprompt.methods.registry import Config
from graphprompt.runtime.cpu_compiler import with_fast_products
from graphprompt.runtime.errors import UserError
from graphprompt.training.task import Batch, DataSummary, Tree, variables_of
from promptcal_jax import Clusterer, Clustering, KMeansClusterer


class DiscoveryModel(Method):
    """The part of `DiscoveryMethod` that its task and its report use, apart to avoid a cycle."""

    count_key: ClassVar[str | None] = None
    needs_count: ClassVar[bool] = False
    blocks_key: ClassVar[str | None] = None

    def __init__(self, config: Config, summary: DataSummary) -> None:
        super().__init__(config, summary)
        self.encoding = Encoding(config, summary, self.blocks_key)
        self.encoder, self.dtype = self.encoding.encoder, self.encoding.dtype
        self.backbone: nn.Module = self.encoding.module

    @functools.cached_property
    def clusterer(self) -> Clusterer:
        """The clusterer that groups the embeddings and assigns new images. By default k-means."""
        return KMeansClusterer()

    @property
    def labeller(self) -> "ClusterLabeller":
        return ClusterLabeller(self)

    def rows(self, batch: Batch) -> Any:
        """The backbone's input for a batch of B images: 2B rows, an image's two views adjacent."""
        images = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), batch["images"])
        return self.encoding.input(images)

    def partition(self, params: Tree) -> tuple[Tree, Tree]:
        """Splits the parameters into trainable and frozen ones.

        All of "backbone" is frozen, except its prompts and the last blocks that `blocks_key` sets
        to train. If that is "all" or there is no such key, nothing is frozen.
        """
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
        """Clusters the embeddings for an evaluation, by default with `clusterer`.

        A method with a classifier of its own overrides this and `shares`. Label -1 means
        unlabelled, and a `count` of None asks to estimate the number of clusters.
        """
        return self.clusterer.fit(key, embeddings, labels, count)

    def shares(
        self, fitted: Mapping[str, ArrayLike], embeddings: Float[ArrayLike, "n d"]
    ) -> Float[Array, "n clusters"]:
        """The probability of each cluster for each embedding, from the arrays `cluster` fitted."""
        return self.clusterer.probabilities(fitted, embeddings)

    def probabilities(self, variables: Tree, images: Array) -> Array:
        return self.labeller.predict(variables, images)[0]

    def compile(self, mapped: Callable[..., Any]) -> Callable[..., Any]:
        return with_fast_products(mapped) if self.encoding.gains_from_fast_products else mapped


def requested_count(config: Config, count_key: str | None) -> int | str:
    """The number of classes that the config sets under `count_key`, or "given" or "auto"."""
    return flatten(config.model_dump())[count_key] if count_key else "given"


class ClusterLabeller(Labeller):
    """Labels images with their most likely cluster.

    Its variables hold the backbone's "params" and, beside them, the arrays that the clusterer
    fitted.
    """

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
        probabilities = in_order(fitted, self._model.shares(fitted, embeddings))
        novelty = getattr(self._model.clusterer, "novelty", None)
        return probabilities, novelty and novelty(fitted, embeddings)

    def _shapes(self, variables: Mapping[str, Any]) -> Any:
        one = np.zeros((1, self._model.encoder.width), np.float32)
        return jax.eval_shape(self._place, dict(variables), one)
