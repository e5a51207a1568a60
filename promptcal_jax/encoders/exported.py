"""The trained encoder inside a folder that `graphprompt export` wrote."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import safetensors
import yaml
from flax.traverse_util import unflatten_dict
from jax.typing import DTypeLike

from gcr_jax import list_models
from promptcal_jax.encoders.backbone import BackboneModule, BackboneShape, folded
from promptcal_jax.encoders.family import FAMILIES, Family, explained
from promptcal_jax.encoders.files import check_revision, file_digest, read_json
from promptcal_jax.encoders.prompted import PromptedEncoder, PromptedShape
from promptcal_jax.encoders.protocol import ImageFormat
from promptcal_jax.encoders.resnet import ResNetEncoder
from promptcal_jax.encoders.weights import Weights

MANIFEST, _WEIGHTS = "export.json", "weights.safetensors"


class _Exported(Family):
    """Base class for encoders whose `source` is an export, where weights have our own names."""

    architectures = ""  # no config.json names it

    @property
    def revision(self) -> str | None:
        return self.source and self._manifest["sha256"][_WEIGHTS][:16]

    @functools.cached_property
    def image_format(self) -> ImageFormat | None:
        if not self.source:
            return None
        own = self._manifest["preprocessing"]
        size, fit = own["image_size"], own.get("fit")
        statistics = tuple(own["mean"]), tuple(own["std"])
        sizes = size, own["resize"] or size
        return ImageFormat(
            *sizes, *statistics, own["interpolation"], fit == "stretch", fit == "pad"
        )

    def variables(self) -> dict[str, Any]:
        if not self.source:
            return {}
        stored = self._stored()  # A classifier that trained from scratch has no "backbone".
        return {"params": stored["params"].get("backbone") or {"network": folded(stored)}}

    def _stored(self) -> dict[str, Any]:
        file = Path(str(self.source)).expanduser() / _WEIGHTS
        check_revision(file, self.pinned, str(self.revision))
        if not file.is_file() or file_digest(file) != self.revision:
            raise ValueError(f"{file} is missing or damaged. Copy the export again.")
        with safetensors.safe_open(file, "numpy") as stored:
            return unflatten_dict({x: stored.get_tensor(x) for x in stored.keys()}, sep="/")  # noqa: SIM118

    @functools.cached_property
    def _manifest(self) -> dict[str, Any]:
        return read_json(Path(str(self.source)).expanduser() / MANIFEST)


class ExportedViT(_Exported, PromptedEncoder):
    family, title = "exported_vit", "an export of a vision transformer"


class ExportedResNet(_Exported, ResNetEncoder):
    family, title = "exported_resnet", "an export of a pretrained ResNet"


class ExportedBackbone(_Exported):
    shape: BackboneShape
    family, title = "exported_backbone", "an export of one of GCR's backbones"
    shape_type, smallest_image = BackboneShape, 1

    @property
    def width(self) -> int:
        return self.shape.width

    def module(self, *, dtype: DTypeLike = jnp.float32, remat: bool = False) -> BackboneModule:
        return BackboneModule(self.shape, dtype, remat)

    @classmethod
    def read_shape(cls, config: Mapping[str, Any]) -> Any:
        raise ValueError("only an export describes it")

    def convert(self, weights: Weights, config: Mapping[str, Any]) -> dict[str, Any]:
        raise ValueError("only an export holds it")


def load_exported(source: str, revision: str | None) -> Family:
    """Loads the trained encoder of the export in this folder."""
    folder = Path(source).expanduser()
    manifest = read_json(folder / MANIFEST)
    try:
        config = yaml.safe_load((folder / "config.yaml").read_bytes())
        with safetensors.safe_open(folder / _WEIGHTS, "numpy") as stored:
            shapes = {name: stored.get_slice(name).get_shape() for name in stored.keys()}  # noqa: SIM118
    except (OSError, RecursionError, yaml.YAMLError, safetensors.SafetensorError) as error:
        raise ValueError(f"Cannot read the export {folder}: {error}. Copy it again.") from error
    with explained(folder / MANIFEST):
        if (record := manifest["vit"]) is None:
            return ExportedBackbone(_backbone_shape(config, manifest), source, revision)
        fields: Any = {key: tuple(x) if isinstance(x, list) else x for key, x in record.items()}
        if not (family := FAMILIES.get(fields.pop("family", "vit"))):
            raise ValueError("it joins several encoders, and only one can serve as a model")
        shape = family.shape_type(**fields)
        if isinstance(shape, BackboneShape):
            return ExportedBackbone(shape, source, revision)
        if issubclass(family, ResNetEncoder):
            return ExportedResNet(shape, source, revision)
        shape = PromptedShape(**dataclasses.asdict(shape))
        if (prompts := shapes.get("params/backbone/prompts")) and not shape.prompts:
            # A run on stored tokens had prompts only in the blocks that trained.
            is_stored = config.get("store", {}).get("views")
            plain = shape.depth - config["promptcal"]["trainable_blocks"] if is_stored else 0
            shape = dataclasses.replace(shape, prompts=prompts[1], plain_blocks=plain)
        return ExportedViT(shape, source, revision)


def _backbone_shape(config: Mapping[str, Any], manifest: Mapping[str, Any]) -> BackboneShape:
    model, side = config["model"], manifest["preprocessing"]["image_size"]
    if ":" in config["method"] or model["name"] not in list_models():
        raise ValueError("its model is a user's own code, so it cannot serve as an encoder")
    shape = BackboneShape(model["name"], len(manifest["class_names"]), json.dumps(model["options"]))
    arguments = jax.random.key(0), jnp.zeros((1, side, side, 3))
    found, _ = jax.eval_shape(BackboneModule(shape).init_with_output, *arguments)
    return dataclasses.replace(shape, width=found.cls.shape[1])
