"""The report's sections on PromptCAL: clusters, token embeddings by stage, and attention."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.spatial.distance import cdist

from gcr_jax._internal.arrays import unit_rows
from graphprompt.methods.base.discovering.sections import (
    batch_size,
    cluster_sections,
    sample_rows,
    sampled_clusters,
)
from graphprompt.methods.promptcal.task import PromptCALTask
from graphprompt.report import maps
from graphprompt.report.curves import stage_name
from graphprompt.report.page import Figure, Section, part
from graphprompt.report.pictures import Tile, heat_sheet
from graphprompt.report.sampling import LocalForward, describe, draw, in_turns
from graphprompt.report.tsne import tsne
from graphprompt.training.checkpoints import Checkpoint
from graphprompt.training.task import Tree, variables_of
from promptcal_jax import ViTEncoder

_TOKEN_MAP_SIZE = 300
_PICTURES = 12
_TOKENS = ("class token", "supervised prompts", "other prompts")
_MOST_PROMPTS = 10


class _StageOutputs(NamedTuple):
    """What the report needs from one stage's model.

    `tokens` holds unit embeddings for each kind in `_TOKENS` that the model has, in that order.
    """

    tokens: list[np.ndarray]
    images: np.ndarray
    attention: np.ndarray


def promptcal_sections(task: PromptCALTask, checkpoint: Checkpoint) -> list[Section]:
    """Draws the clusters, and the tokens of a sample of the training images."""
    if not isinstance(task.method.encoder, ViTEncoder):
        return sampled_clusters(task, checkpoint.weights())
    split = task.split
    stages = list(checkpoint.progress.evaluations) or [checkpoint.progress.stage]
    weights = {stage: checkpoint.weights(stage) for stage in stages}
    backbones = {stage: variables_of(own)["params"]["backbone"] for stage, own in weights.items()}
    forward = LocalForward(
        task, _tokens_and_attention(task), backbones[stages[-1]], batch_size(task)
    )
    rows = sample_rows(task, forward.affordable(passes=len(stages)))
    # The first batch gives the attention maps, so it gets images of different classes.
    few = draw(split.truth[rows], len(rows), maps.MOST_CLASSES)
    compared = few[in_turns(split.truth[rows[few]])[:_TOKEN_MAP_SIZE]]
    if (split.truth < 0).any():  # the unlabelled images would count as one class
        compared = few[:_TOKEN_MAP_SIZE]
    rows = np.concatenate([rows[compared], np.delete(rows, compared)])
    truth, sample = split.truth[rows], split.train.take(rows)

    def see(stage: str) -> _StageOutputs:
        examples = sample if stage == stages[-1] else sample.take(np.arange(len(compared)))
        batches = forward(backbones[stage], examples)
        images, (first, attention) = next(batches)
        outputs = [first, *(tokens for _, (tokens, _) in batches)]
        tokens = [np.concatenate(parts)[: len(examples)] for parts in zip(*outputs, strict=True)]
        return _StageOutputs(tokens, images, attention)

    seen = {stage: see(stage) for stage in stages}
    last = seen[stages[-1]]
    heads = [
        Tile(None, name, split.class_names[label] if label >= 0 else "")
        for name, label in zip(sample.names[:_PICTURES], truth, strict=False)
    ]
    figures = [_token_maps(task, seen, rows[: len(compared)]), _attention(task, last, heads)]
    prompts = Section("Tokens", figures, compared=True)
    return [*cluster_sections(task, weights[stages[-1]], rows, last.tokens[0]), prompts]


def _tokens_and_attention(task: PromptCALTask) -> Any:
    backbone, preprocessing = task.method.backbone, task.summary.preprocessing
    grid = preprocessing.image_size // backbone.shape.patch_size

    def forward(params: Tree, images: Array) -> tuple[list[Array], Array]:
        out: Any
        pixels = preprocessing.normalise(images)
        out, state = backbone.apply({"params": params}, pixels, mutable="attention")
        tokens = [out.cls, out.prompt] if backbone.num_prompts else [out.cls]
        if backbone.num_prompts > backbone.supervised_prompts:
            tokens.append(out.prompts[:, backbone.supervised_prompts :].mean(1))
        units = [unit_rows(x) for x in tokens]
        to_patches = state["attention"]["weights"][0].mean(1)[..., -grid * grid :]
        if backbone.shape.attention_pool:  # no class token, so use the patches' mean attention
            by_patches, by_prompts = jnp.split(to_patches, [grid * grid], 1)
            to_patches = jnp.concatenate([by_patches.mean(1, keepdims=True), by_prompts], 1)
        return units, to_patches.reshape(len(images), -1, grid, grid)

    return forward


def _token_maps(task: PromptCALTask, seen: dict[str, _StageOutputs], rows: np.ndarray) -> Figure:
    truth, names = task.split.truth[rows], task.split.class_names
    is_trained = any(task.epochs.values()) or task.config.promptcal.stage1_from
    panels = []
    for stage, outputs in seen.items():
        for kind, points in zip(_TOKENS, outputs.tokens, strict=False):
            points = points[: len(rows)]
            title = f"{stage_name(stage)}: {kind}" if is_trained else f"frozen backbone: {kind}"
            body = maps.scatter(tsne(points), truth, names, side=360)
            panels.append((title, _agreement(points[truth >= 0], truth[truth >= 0]), body))
    caption = (
        "t-SNE maps of the same images by each kind of token; tighter islands of one true class "
        f"are better. They show {describe(task.split.truth, rows, 'training image')}."
    )
    body = part("panels", panels=panels, columns=len(panels) // len(seen))
    return Figure("Embeddings after each stage", caption, body + maps.legend(truth, names))


def _agreement(points: np.ndarray, labels: np.ndarray) -> str:
    if len(np.unique(labels)) < 2:
        return ""
    distances = cdist(points, points, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    return f"{(labels[distances.argmin(1)] == labels).mean():.0%} are nearest to one of their class"


def _attention(task: PromptCALTask, seen: _StageOutputs, heads: list[Tile]) -> Figure:
    backbone = task.method.backbone
    names = ["mean patch" if backbone.shape.attention_pool else "class token"] + [
        f"prompt {index + 1}" + (" (supervised)" if index < backbone.supervised_prompts else "")
        for index in range(min(backbone.num_prompts, _MOST_PROMPTS))
    ]
    covered = seen.attention.shape[-1] * backbone.shape.patch_size
    images = seen.images[: len(heads), :covered, :covered]
    attention = dict(zip(names, seen.attention.swapaxes(0, 1), strict=False))
    caption = (
        "Bright patches are where a token looks in the last block, averaged over its heads; each "
        "map is scaled by itself."
    )
    return Figure("Attention maps", caption, heat_sheet(images, heads, attention, "least", "most"))
