"""Loads a ViT that `torch.save` wrote from DINO's code, or with prompts from PromptCAL's code."""

import functools
import math
import re
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from promptcal_jax.encoders.files import check_revision, file_digest
from promptcal_jax.encoders.image_formats import IMAGENET
from promptcal_jax.encoders.prompted import PromptedEncoder, PromptedShape
from promptcal_jax.encoders.protocol import ImageFormat
from promptcal_jax.encoders.timm_vit import TimmViTEncoder
from promptcal_jax.encoders.torch_archive import read_state_dict
from promptcal_jax.encoders.weights import Weights

_HEAD_WIDTH = 64  # the same in every size of DINO; the tensors' shapes do not reveal it


class CheckpointEncoder(PromptedEncoder):
    """A ViT whose `source` is a PyTorch file. It infers its architecture and takes DINO's input."""

    family = "dino_checkpoint"
    title = "a ViT from DINO's or PromptCAL's code"

    @classmethod
    def from_file(cls, source: str, revision: str | None) -> Self:
        shapes = {name: x.shape for name, x in read_state_dict(Path(source).expanduser()).items()}
        try:
            width, _, patch_size, _ = shapes["patch_embed.proj.weight"]
            prompts = shapes["prompt_tokens"][1] if "prompt_tokens" in shapes else 0
            shape = PromptedShape(
                width=width,
                depth=sum(bool(re.fullmatch(r"blocks\.\d+\.norm1\.weight", x)) for x in shapes),
                heads=width // _HEAD_WIDTH,
                mlp_width=shapes["blocks.0.mlp.fc1.weight"][0],
                patch_size=patch_size,
                position_grid=math.isqrt(shapes["pos_embed"][1] - 1 - prompts),
                prompts=prompts,
            )
        except (LookupError, ValueError) as error:
            raise ValueError(
                f"{source} is not {cls.title}: it begins with {list(shapes)[:1]}. "
                "Give the backbone's file, such as model.pt, and not a projection head's."
            ) from error
        return cls(shape, source, revision)

    @property
    def revision(self) -> str | None:
        return self.source and file_digest(self._path)

    @functools.cached_property
    def image_format(self) -> ImageFormat | None:
        return IMAGENET if self.source else None

    def variables(self) -> dict[str, Any]:
        if not self.source:
            return {}
        check_revision(self._path, self.pinned, file_digest(self._path))
        tensors, shape, prompts = read_state_dict(self._path), self.shape, self.shape.prompts
        # The position table has rows for the prompts, which affect only the first block's prompts.
        positions = tensors["pos_embed"]
        tensors["pos_embed"] = np.delete(positions, range(1, 1 + prompts), 1)
        weights = Weights.of(tensors)
        params = TimmViTEncoder(shape).convert(weights, {"architecture": "vit"})
        if prompts:
            params["prompts"] = weights.take("prompt_tokens", shape.depth, prompts, shape.width) * 1
            params["prompts"][0] += positions[0, 1 : 1 + prompts]
        if problems := weights.problems(r"head\."):
            raise ValueError(f"{self._path} is not {self.title}. {problems[0]}")
        return {"params": jax.tree.map(np.ascontiguousarray, params)}

    @property
    def _path(self) -> Path:
        return Path(str(self.source)).expanduser()
