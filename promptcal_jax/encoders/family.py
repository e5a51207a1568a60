"""The base class of pretrained encoders. Each family is a subclass in its own file here."""

import abc
import contextlib
import dataclasses
import functools
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from promptcal_jax.encoders import image_formats
from promptcal_jax.encoders.files import EXAMPLES, MissingFile, ModelFiles, read_json
from promptcal_jax.encoders.protocol import ImageFormat
from promptcal_jax.encoders.weights import Weights

FAMILIES: dict[str, type["Family"]] = {}
_MOST_PROBLEMS = 20
_HARMLESS_TIMM_ARGUMENTS = r"in_chans|num_classes|global_pool|dynamic_img_size|\w*drop\w*_rate"


@dataclasses.dataclass(frozen=True)
class Family(abc.ABC):
    """An `Encoder` of one family of architectures. Subclasses map its config and its weights.

    Attributes:
        shape: The architecture, as an instance of `shape_type` whose fields JSON can hold.
        source: The Hugging Face name or folder of the pretrained weights; None for no weights.
        pinned: The revision of `source` that must be used, if any.
    """

    shape: Any
    source: str | None = None
    pinned: str | None = None

    family: ClassVar[str]  # its name in records, which must never change
    title: ClassVar[str]  # its name in messages
    shape_type: ClassVar[type]
    architectures: ClassVar[str]  # a regex for config.json's `model_type`, or timm's `architecture`
    prefix: ClassVar[str] = ""  # a regex for a prefix to strip from the tensors' names
    unused: ClassVar[str]  # a regex for the start of the names of tensors that are not needed
    usual_format: ClassVar[ImageFormat] = image_formats.IMAGENET

    def __init_subclass__(cls) -> None:
        if "family" in vars(cls):
            FAMILIES[cls.family] = cls

    @classmethod
    @abc.abstractmethod
    def read_shape(cls, config: Mapping[str, Any]) -> Any:
        """Reads the architecture from a config.json. Raises ValueError if it is not supported."""

    @abc.abstractmethod
    def convert(self, weights: Weights, config: Mapping[str, Any]) -> dict[str, Any]:
        """Builds the module's parameters, taking each from the checkpoint's `weights`."""

    @abc.abstractmethod
    def module(self, *, dtype: DTypeLike = jnp.float32, remat: bool = False) -> nn.Module: ...

    @property
    @abc.abstractmethod
    def width(self) -> int: ...

    @property
    @abc.abstractmethod
    def smallest_image(self) -> int: ...

    @property
    def taps(self) -> tuple[str, ...]:
        return self.module().all_taps

    @property
    def revision(self) -> str | None:
        return self._files.revision if self.source else None

    @functools.cached_property
    def image_format(self) -> ImageFormat | None:
        if not self.source:
            return None
        files = self._files
        if "architecture" in (config := files.config):  # timm's, also if transformers saved it
            with explained(files.config_path):
                return image_formats.from_timm(config)
        try:
            path = files.find("preprocessor_config.json", "processor_config.json")
        except MissingFile:
            return self._assumed_format()
        settings = read_json(path)
        with explained(path):
            return image_formats.from_processor(settings, self._processor_defaults())

    def variables(self) -> dict[str, Any]:
        if not self.source:
            return {}
        config, paths = self._files.config, self._files.weights()
        weights = Weights(paths, self.prefix)
        params = self.convert(weights, config)
        if problems := weights.problems(self.unused):
            more = len(problems) - _MOST_PROBLEMS
            rest = [f"and {more} more"] if more > 0 else []
            raise ValueError(
                f"The weights in {paths[0]} do not fit its config.json, which describes "
                f"{self.title}. Use both files of one model.\n  "
                + "\n  ".join(problems[:_MOST_PROBLEMS] + rest)
            )
        return {"params": jax.tree.map(np.ascontiguousarray, params)}

    def record(self) -> Mapping[str, Any]:
        return {"family": self.family, **dataclasses.asdict(self.shape)}

    @functools.cached_property
    def _files(self) -> ModelFiles:
        assert self.source
        return ModelFiles(self.source, self.pinned)

    def _processor_defaults(self) -> ImageFormat:
        return self.usual_format

    def _assumed_format(self) -> ImageFormat:
        usual = self.usual_format
        warnings.warn(
            f"Found no preprocessor_config.json for {self.source}, so its images are assumed to "
            f"have mean {usual.mean} and deviation {usual.std}. Save its image processor with it.",
            stacklevel=2,
        )
        return usual


def require(config: Mapping[str, Any], **supported: Any) -> None:
    """Refuses a config that sets one of these keys to another value."""
    for key, value in supported.items():
        if config.get(key, value) != value:
            raise ValueError(f"{key} is {config[key]!r}, and only {value!r} is supported")


def timm_arguments(config: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `defaults` overridden by timm's `model_args`. Unsupported arguments are refused."""
    given = config.get("model_args") or {}
    require(given, in_chans=3)
    for key in given:
        if key not in defaults and not re.fullmatch(_HARMLESS_TIMM_ARGUMENTS, key):
            raise ValueError(f"timm's model_args.{key} is not supported")
    return {**defaults, **given}


@contextlib.contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turns any error that an unexpected JSON file causes into a ValueError that names it."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(
            f"Cannot use {path}: {cause}. Choose another model, such as {EXAMPLES}."
        ) from error
