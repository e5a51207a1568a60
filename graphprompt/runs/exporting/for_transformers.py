"""Writes a run's encoder as a folder that transformers' `AutoModel` loads, without PyTorch."""

import importlib.resources
import json
import os
from collections.abc import Callable
from typing import Any

import jinja2
import numpy as np
import safetensors.numpy
import yaml
from PIL import Image

from gcr_jax import __version__
from graphprompt import data
from graphprompt.config import SCRATCH
from graphprompt.runs.exporting import folder
from graphprompt.runs.exporting.sharing import is_public
from graphprompt.runs.exporting.writing import warn_if_unfinished
from graphprompt.runs.prediction import Predictor
from graphprompt.runs.tasks import method_title
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.files import as_path, write_whole
from promptcal_jax import Encoder, restore_encoder
from promptcal_jax.encoders.to_transformers import to_transformers

_TEMPLATES = importlib.resources.files(__package__) / "templates"
_PROMPTED = {
    "model_type": "prompted_vit",
    "auto_map": {
        "AutoConfig": "prompted_model.PromptedConfig",
        "AutoModel": "prompted_model.PromptedModel",
    },
}


def export_for_transformers(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    load: Callable[[str | os.PathLike[str]], Predictor] = Predictor.from_run,
) -> None:
    """Writes the encoder of the model that `load` finds in `run` to a new or empty folder."""
    folder.check_unused(target := as_path(out))
    predictor = load(run)
    summary, params = predictor.summary, predictor.variables["params"].get("backbone")
    try:
        if not summary.encoder:
            raise ValueError(f"transformers has no {predictor.config.model.name}")
        encoder = restore_encoder(summary.encoder)
        config, tensors = to_transformers(encoder, params, summary.preprocessing.image_size)
    except ValueError as error:
        raise UserError(
            f"Cannot export {run} for transformers: {error}. Leave out --format."
        ) from error
    warn_if_unfinished(run)

    files = {"model.safetensors": _tensors(tensors), "config.json": _json(config)}
    if has_prompts := "prompts" in params:
        # The stock model goes in a sub-folder, so that nobody loads it without its prompts.
        module = getattr(predictor.method, "backbone", encoder.module())
        files = {f"backbone/{name}": content for name, content in files.items()} | {
            "prompts.safetensors": _tensors({"prompts": params["prompts"][module.plain_blocks :]}),
            "prompted_model.py": (_TEMPLATES / "prompted_model.py").read_bytes(),
            "config.json": _json(_PROMPTED),
        }
    files = {
        "README.md": _card(predictor, encoder, has_prompts, config["model_type"] == "resnet"),
        "preprocessor_config.json": _json(_processor(summary.preprocessing)),
    } | files
    with folder.staged(target, [*dict.fromkeys(x.split("/")[0] for x in files)]) as staging:
        for name, content in files.items():
            (staging / name).parent.mkdir(exist_ok=True)
            write_whole(staging / name, content)


def _processor(own: data.Preprocessing) -> dict[str, Any]:
    side = own.resize or own.image_size
    return {
        "image_processor_type": "BitImageProcessor",
        "size": {"shortest_edge": side} if own.fit == "crop" else {"height": side, "width": side},
        "crop_size": {"height": own.image_size, "width": own.image_size},
        "resample": Image.Resampling[own.interpolation.upper()].value,
        "image_mean": own.mean,
        "image_std": own.std,
    }


def _card(predictor: Predictor, encoder: Encoder, has_prompts: bool, has_norm: bool) -> bytes:
    """Renders the model card, which must not reveal any local path."""
    base, method = predictor.config.model.name, predictor.method
    metadata = {"library_name": "transformers", "pipeline_tag": "image-feature-extraction"}
    start = "from scratch" if base == SCRATCH else "from local weights"
    if base != SCRATCH and is_public(base):
        metadata["base_model"], start = base, f"from `{base}`"
    title, images = method_title(predictor.config), predictor.summary.train_size
    trained = f"It was trained {start}, on {images:,} images. The method was: {title}."
    text = jinja2.Template((_TEMPLATES / "card.md").read_text("utf-8")).render(
        metadata=yaml.safe_dump(metadata),
        version=__version__,
        origin=trained if any(method.epochs.values()) else f"It was taken {start}, untrained.",
        width=encoder.width,
        input=predictor.summary.preprocessing,
        trust=", trust_remote_code=True" if has_prompts else "",
        has_batch_norm=has_norm,
    )
    return f"{text}\n".encode()


def _tensors(tensors: dict[str, np.ndarray]) -> bytes:
    contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    return safetensors.numpy.save(contiguous, {"format": "pt"})


def _json(value: dict[str, Any]) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()
