"""A vision transformer with deep prompts: a stock model, and hooks that put them in its blocks."""

import os
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import AutoModel, PretrainedConfig, PreTrainedModel
from transformers.utils import cached_file


class PromptedConfig(PretrainedConfig):
    model_type = "prompted_vit"


class PromptedModel(PreTrainedModel):
    """Takes and returns what its `backbone` does."""

    config_class = PromptedConfig

    def __init__(self, config: PromptedConfig, backbone: Any, prompts: torch.Tensor) -> None:
        super().__init__(config)
        self.backbone, self.prompts = backbone, torch.nn.Parameter(prompts)
        blocks = next(x for x in backbone.modules() if isinstance(x, torch.nn.ModuleList))
        for index, block in enumerate(blocks[-len(prompts) :]):
            block.register_forward_pre_hook(lambda _, inputs, i=index: self._insert(i, inputs))
            block.register_forward_hook(lambda _, inputs, output: self._remove(output))

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike, config: Any = None, **options: Any) -> Any:
        fetching = {
            key: options[key] for key in ("revision", "token", "cache_dir") if key in options
        }
        backbone = AutoModel.from_pretrained(name, subfolder="backbone", **fetching)
        prompts = load_file(cached_file(name, "prompts.safetensors", **fetching))["prompts"]
        return cls(config or PromptedConfig(), backbone, prompts).eval()

    def forward(self, pixel_values: torch.Tensor, **options: Any) -> Any:
        return self.backbone(pixel_values, **options)

    def _insert(self, index: int, inputs: tuple) -> tuple:
        """Prepends a block's prompts. They have no position embedding, so the order is free."""
        prompts = self.prompts[index].expand(len(inputs[0]), -1, -1)
        return torch.cat([prompts, inputs[0]], 1), *inputs[1:]

    def _remove(self, output: Any) -> Any:
        """Drops the prompts from a block's output, since the next block has its own."""
        if isinstance(output, tuple):
            return self._remove(output[0]), *output[1:]
        return output[:, self.prompts.shape[1] :]
