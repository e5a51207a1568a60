"""Tiny checkpoints in Hugging Face's format, and a plain NumPy ViT that reads them."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from scipy.special import erf, softmax

WIDTH, DEPTH, HEADS, MLP, PATCH, GRID = 8, 3, 2, 16, 2, 3
EPSILON = 0.05  # Large enough to show if it is ignored.


@dataclasses.dataclass
class Checkpoint:
    folder: Path
    kind: str

    def __post_init__(self):
        self.config = {
            "model_type": self.kind,
            "hidden_size": WIDTH,
            "num_hidden_layers": DEPTH,
            "num_attention_heads": HEADS,
            "patch_size": PATCH,
            "image_size": PATCH * GRID,
            "layer_norm_eps": EPSILON,
        }
        sizes = {
            "embeddings.cls_token": (1, 1, WIDTH),
            "embeddings.position_embeddings": (1, 1 + GRID**2, WIDTH),
        }
        layers = {
            "embeddings.patch_embeddings.projection": (WIDTH, 3, PATCH, PATCH),
            "layernorm": (WIDTH,),
        }
        if self.kind == "vit":
            self.config["intermediate_size"] = MLP
            self.names = "layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"
            layers["pooler.dense"] = (WIDTH, WIDTH)
        else:
            self.config["mlp_ratio"] = MLP // WIDTH
            self.names = "norm1", "norm2", "mlp.fc1", "mlp.fc2"
            sizes["embeddings.mask_token"] = (1, WIDTH)
        if self.kind == "dinov2_with_registers":
            self.config["num_register_tokens"] = 2
            sizes["embeddings.register_tokens"] = (1, 2, WIDTH)
        for block in (f"encoder.layer.{index}." for index in range(DEPTH)):
            shapes = (WIDTH,), (WIDTH,), (MLP, WIDTH), (WIDTH, MLP)
            layers |= {block + name: s for name, s in zip(self.names, shapes, strict=True)}
            for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
                layers[f"{block}attention.{name}"] = (WIDTH, WIDTH)
            if self.kind != "vit":
                sizes |= {f"{block}layer_scale{i}.lambda1": (WIDTH,) for i in (1, 2)}
        for name, size in layers.items():
            sizes |= {f"{name}.weight": size, f"{name}.bias": size[:1]}
        rng = np.random.default_rng(0)
        self.weights = {n: rng.normal(0, 0.5, size).astype(np.float32) for n, size in sizes.items()}

    def save(self):
        (self.folder / "config.json").write_text(json.dumps(self.config))
        safetensors.numpy.save_file(self.weights, self.folder / "model.safetensors")
        return self.folder

    def forward(self, image, prompts, resize=lambda table: table):
        """Run every token of one image through every block.

        Returns the final tokens, each block's class token, and the last attention weights.
        """
        w = {name: x.astype(np.float64) for name, x in self.weights.items()}

        def linear(name, x):
            return x @ w[f"{name}.weight"].reshape(-1, x.shape[1]).T + w[f"{name}.bias"]

        def norm(name, x):
            x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + EPSILON)
            return x * w[f"{name}.weight"] + w[f"{name}.bias"]

        patches = [
            image[top : top + PATCH, left : left + PATCH].transpose(2, 0, 1).ravel()
            for top in range(0, image.shape[0] - PATCH + 1, PATCH)
            for left in range(0, image.shape[1] - PATCH + 1, PATCH)
        ]
        positions = w["embeddings.position_embeddings"][0]
        table = resize(positions[1:].reshape(GRID, GRID, WIDTH)).reshape(-1, WIDTH)
        x = np.concatenate(
            [
                w["embeddings.cls_token"][0] + positions[:1],
                prompts[0],
                w.get("embeddings.register_tokens", np.zeros((1, 0, WIDTH)))[0],
                linear("embeddings.patch_embeddings.projection", np.array(patches)) + table,
            ]
        )
        class_tokens = []
        for index in range(DEPTH):
            block = f"encoder.layer.{index}."
            norm1, norm2, mlp_in, mlp_out = (block + name for name in self.names)
            x[1 : 1 + prompts.shape[1]] = prompts[index]
            query, key, value = (
                np.stack(
                    np.hsplit(linear(f"{block}attention.attention.{n}", norm(norm1, x)), HEADS)
                )
                for n in ("query", "key", "value")
            )
            attention = softmax(query @ key.swapaxes(1, 2) / np.sqrt(WIDTH / HEADS), -1)
            y = linear(f"{block}attention.output.dense", np.hstack(attention @ value))
            x = x + y * w.get(f"{block}layer_scale1.lambda1", 1)
            y = linear(mlp_in, norm(norm2, x))
            y = linear(mlp_out, y * (1 + erf(y / np.sqrt(2))) / 2)
            x = x + y * w.get(f"{block}layer_scale2.lambda1", 1)
            class_tokens.append(x[0].copy())
        return norm("layernorm", x), class_tokens, attention


@pytest.fixture
def checkpoint(request, tmp_path):
    return Checkpoint(tmp_path, getattr(request, "param", "dinov2"))
