"""The base of methods that find known and novel categories."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, UInt8

from gcr_jax.arrays import unit_rows
from graphprompt import data
from graphprompt.config import BaseConfig, flatten
from graphprompt.methods.discovering.benchmark import load_split
from graphprompt.methods.discovering.encoder import (
    Blocks,
    find_encoder,
    input_pipeline,
    is_pretrained,
    plain_blocks,
    trained_blocks,
)
from graphprompt.methods.discovering.names import cluster_names
from graphprompt.methods.discovering.sections import sampled_clusters
from graphprompt.methods.discovering.task import DiscoveryTask
from graphprompt.methods.discovering.token_store import packed, unpacked
from graphprompt.methods.pretrained import backbone_variables
from graphprompt.methods.protocol import Method
from graphprompt.report.curves import Chart, loss_chart
from graphprompt.report.page import Section
from graphprompt.runtime.cpu_compiler import with_fast_products
from graphprompt.runtime.devices import compute_dtype
from graphprompt.runtime.errors import UserError, as_user_error
from graphprompt.training.checkpoints import Checkpoint
from graphprompt.training.task import Batch, DataSummary, Tree, variables_of
from promptcal_jax import Clusterer, Clustering, KMeansClusterer, ViTEncoder, restore_encoder
from promptcal_jax.vit import Tokens

CLUSTERING_CHART = Chart(
    "Clustering accuracy",
    "Higher is better. Known and New split All by whether a class had any labels.",
    {"all": "All", "known": "Known", "new": "New", "labelled_accuracy": "labelled images"},
    percent=True,
    compared=True,
)
_LARGE_WIDTH, _LARGE_PATCHES = 384, 196


class DiscoveryMethod(Method):
    """A method that trains an encoder on partly labelled images, and is scored by its clusters.

    A subclass defines `stage`, and keeps the encoder's parameters under "backbone".

    Attributes:
        encoder: The one that `model.name` names.
        backbone: Its Linen module.
        clusterer: Groups the embeddings, and places new images in the groups.
        count_key: The key, if any, that holds the number of classes, "given" or "auto".
        needs_count: Whether a run is refused if the number of classes would have to be estimated.
        blocks_key: The key, if any, that holds how many of the last blocks train, or "all". With
            one, the method can train from stored tokens, if its stages read `rows`.
    """

    ignored: ClassVar[tuple[str, ...]] = (
        "model.init_from",
        "data.sample",
        "train.label_smoothing",
        "train.mixup",
        "train.cutmix",
    )
    figures: ClassVar[tuple[str, ...]] = ("all", "known", "new")
    charts: ClassVar[tuple[Chart, ...]] = (loss_chart(), CLUSTERING_CHART)
    count_key: ClassVar[str | None] = None
    needs_count: ClassVar[bool] = False
    blocks_key: ClassVar[str | None] = None

    def __init__(self, config: BaseConfig, summary: DataSummary) -> None:
        super().__init__(config, summary)
        side, source = summary.preprocessing.image_size, config.model.name
        record = summary.encoder or find_encoder(config, side).record()
        with as_user_error():
            origin = (source, summary.revision) if is_pretrained(config) else ()
            self.encoder = restore_encoder(record, *origin)
        if side < (least := self.encoder.smallest_image):
            raise UserError(
                f"data.image_size={side} is below the model's patch size. Use {least} or more."
            )
        self.dtype = compute_dtype(config.train.precision)
        key = self.blocks_key
        self._blocks: Blocks = flatten(config.model_dump())[key] if key else "all"
        self.trained_blocks = trained_blocks(self.encoder, self._blocks, str(key))
        self.plain_blocks = plain_blocks(self.encoder, config, self._blocks if key else None)
        self.backbone: nn.Module = self.encoder.module(dtype=self.dtype, remat=config.model.remat)
        if self.plain_blocks:
            self.backbone = self.backbone.clone(plain_blocks=self.plain_blocks)
        self.clusterer: Clusterer = KMeansClusterer()

    @property
    def token_shape(self) -> tuple[int, ...]:
        """That of one stored view."""
        assert isinstance(self.encoder, ViTEncoder)
        return self.encoder.shape.tokens_of(self.summary.preprocessing.image_size)

    def rows(self, batch: Batch) -> Any:
        """The backbone's input for a training batch, with an image's views side by side."""
        return self._input(jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), batch["images"]))

    def partition(self, params: Tree) -> tuple[Tree, Tree]:
        """The trainable parameters, and the frozen ones: the "backbone" before `blocks_key`'s."""
        if self._blocks == "all":
            return params, {}
        backbone, moving = params["backbone"], ("prompts", *self.trained_blocks)
        trainable = {name: tree for name, tree in backbone.items() if name in moving}
        frozen = {name: tree for name, tree in backbone.items() if name not in moving}
        return params | {"backbone": trainable}, {"backbone": frozen}

    def labelled_share(self, labels: np.ndarray) -> float:
        """How much of a training batch is labelled, on average."""
        return 0.5

    def _input(self, images: Any) -> Any:
        if isinstance(images, Tokens):
            return Tokens(unpacked(images.values))
        return self.summary.preprocessing.normalise(images)

    def _plain_tokens(self, variables: Tree, images: Array) -> Any:
        """The output of the frozen blocks, which is what gets stored."""
        params, pixels = {"params": variables["params"]["backbone"]}, self._input(images)
        tokens: Any = self.backbone.apply(params, pixels, self.plain_blocks, method="tokens")
        return packed(tokens)

    def embed(self, variables: Tree, images: UInt8[Array, "n side side 3"]) -> Float[Array, "n d"]:
        """The class token at unit length, which is what gets clustered."""
        return self.embed_with(self.backbone, variables, images)

    def embed_with(self, backbone: nn.Module, variables: Tree, images: Array) -> Array:
        """As `embed`, through another module that takes the same parameters."""
        found: Any = backbone.apply(
            {"params": variables["params"]["backbone"]}, self._input(images)
        )
        return unit_rows(found.cls)

    def cluster(
        self,
        key: PRNGKeyArray,
        variables: Tree,
        embeddings: np.ndarray,
        labels: np.ndarray,
        count: int | None,
    ) -> Clustering:
        """Groups embeddings for an evaluation. A method with a head of its own overrides it."""
        return self.clusterer.fit(key, embeddings, labels, count)

    def shares(self, fitted: Mapping[str, ArrayLike], embeddings: ArrayLike) -> Array:
        """Each embedding's share in each of the clusters that `cluster` fitted."""
        return self.clusterer.probabilities(fitted, embeddings)

    def count_clusters(self, fitted: Mapping[str, ArrayLike]) -> int:
        one = np.zeros((1, self.encoder.width), np.float32)
        return jax.eval_shape(self.shares, dict(fitted), one).shape[1]

    def selected_by(self, stage: str) -> tuple[str, ...]:
        """The validation figures whose mean selects this stage's checkpoint."""
        return ("validation_accuracy", "validation_silhouette")

    def first_variables(self) -> Tree:
        return backbone_variables(self.encoder)

    def prediction_variables(self, weights: Tree) -> Tree:
        if "fitted" not in weights:
            raise UserError("This run has no cluster centres yet. Resume its training first.")
        backbone = variables_of(weights)["params"]["backbone"]
        return {"params": {"backbone": backbone}, **weights["fitted"]}

    def probabilities(self, variables: Tree, images: Array) -> Array:
        return self.shares(_fitted(variables), self.embed(variables, images))

    def tells_novelty(self, variables: Tree) -> bool:
        return "reach" in variables  # which a head lacks, and centres stored by the first release

    def predictions(self, variables: Tree, images: Array) -> tuple[Array, Array | None]:
        if not self.tells_novelty(variables):
            return super().predictions(variables, images)
        fitted, embeddings = _fitted(variables), self.embed(variables, images)
        return self.shares(fitted, embeddings), self.clusterer.novelty(fitted, embeddings)

    def output_names(self, variables: Tree) -> tuple[str, ...]:
        count = self.count_clusters(_fitted(variables))
        return cluster_names(self.summary.known_clusters(), count)

    def sections(self, task: Any, checkpoint: Checkpoint) -> list[Section]:
        return sampled_clusters(task, checkpoint.weights())

    def tuned(self, mapped: Any) -> Callable[..., Any]:
        is_quicker = self.has_large_vit and self.dtype == np.float32 and not self.plain_blocks
        return with_fast_products(mapped) if is_quicker else mapped

    @functools.cached_property
    def has_large_vit(self) -> bool:
        """Whether the model is of the size at which the CPU's other matrix products gain."""
        patches = (self.summary.preprocessing.image_size // self.encoder.smallest_image) ** 2
        is_large = self.encoder.width >= _LARGE_WIDTH and patches >= _LARGE_PATCHES
        return is_large and isinstance(self.encoder, ViTEncoder)

    @classmethod
    def asked_count(cls, config: BaseConfig) -> int | str:
        """The number of classes that the config gives, or "given" or "auto"."""
        return flatten(config.model_dump())[cls.count_key] if cls.count_key else "given"

    @classmethod
    def check(cls, config: Any) -> None:
        find_encoder(config, 1)

    @classmethod
    def create_task(cls, config: Any, stored: DataSummary | None) -> DiscoveryTask:
        return DiscoveryTask(cls, config, *load_split(config, stored), stored)

    @classmethod
    def measures(cls, config: Any) -> dict[str, str | None]:
        inductive = config.split.protocol == "inductive"
        starred = None if inductive else "split.protocol=inductive"
        held = None if inductive or config.data.validation_fraction else "data.validation_fraction"
        return {
            **super().measures(config),
            **dict.fromkeys(["known_star", "new_star"], starred),
            "labelled_accuracy": None,
            **dict.fromkeys(["validation_accuracy", "validation_silhouette"], held),
        }

    @classmethod
    def planned_input(cls, config: Any, dataset: data.Dataset) -> data.Preprocessing:
        return input_pipeline(dataset, config)[0]

    @classmethod
    def planned_classes(cls, config: Any) -> tuple[str | None, int | None]:
        count = cls.asked_count(config)
        return cls.count_key, count if isinstance(count, int) else None


def _fitted(variables: Tree) -> Tree:
    return {name: array for name, array in variables.items() if name != "params"}
