"""Loads an export and predicts with it, without downloads or imports of a user's model."""

import functools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors
from etils import epath
from flax import traverse_util
from jaxtyping import Float

from graphprompt import data
from graphprompt.data.images import FileImages, check_image
from graphprompt.data.locations import existing_path
from graphprompt.methods import Config, parse_config
from graphprompt.runs.exporting import folder
from graphprompt.runs.exporting.program import SEPARATOR, trace_embedding, trace_program
from graphprompt.runs.exporting.sharing import is_public
from graphprompt.runs.prediction import Predictor
from graphprompt.runtime.devices import warn_of_skipped
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.files import as_path
from graphprompt.training.task import DataSummary

Images = str | os.PathLike[str] | np.ndarray | jax.Array | Iterable[Any] | data.Examples

_LARGEST_BATCH = 32


class _Labelled(NamedTuple):
    names: list[str]
    labels: list[str]
    confidence: Float[np.ndarray, " n"]
    probabilities: Float[np.ndarray, "n classes"]


class LabelledImages(_Labelled):
    """An export's predictions, as a named tuple of the first four attributes below.

    Unreadable files are skipped, so pair the results with `names` and not with your own list.

    Attributes:
        names: Each image's path, which is relative if one folder was given. For arrays, their
            positions.
        labels: The predicted class name of each image.
        confidence: The probability of each predicted label.
        probabilities: An array [images, classes], in the order of the model's `class_names`.
        novelty: How far each image is from every class. Above 1, the image fits no class. It is
            None if the model cannot tell, as for a classifier. It is not a member of the tuple.
    """

    novelty: Float[np.ndarray, " n"] | None = None

    @property
    def unfamiliar(self) -> np.ndarray | None:
        """Whether each image's `novelty` is above 1, or None if the model cannot tell."""
        return None if self.novelty is None else self.novelty > 1


class ExportedModel:
    """A model opened by `load_export`. Calling it on images returns `LabelledImages`.

    It takes a folder, a file, a list of files and folders, or uint8 RGB arrays [height, width, 3]
    of any size, alone or in a batch or list. Images are resized and cropped as in the run's
    evaluation, and unreadable files are skipped with a warning. It runs on one device.

    Attributes:
        class_names: The name of each class, in the order of the probabilities.
        embeds: Whether `embed` is available.
    """

    def __init__(
        self,
        program: jax.export.Exported,
        weights: Mapping[str, np.ndarray],
        class_names: Sequence[str],
        preprocessing: data.Preprocessing,
        open_embedding: Callable[[], jax.export.Exported] | None = None,
    ) -> None:
        self.class_names, self.preprocessing = tuple(class_names), preprocessing
        self._program, self._weights = jax.jit(program.call), jax.device_put(dict(weights))
        self._open_embedding, self.embeds = open_embedding, open_embedding is not None

    def __call__(self, images: Images) -> LabelledImages:
        examples = as_examples(images)
        outputs = self._run(self._program, examples)
        probabilities, novelty = outputs if isinstance(outputs, tuple) else (outputs, None)
        labels = [self.class_names[index] for index in probabilities.argmax(1)]
        found = LabelledImages(list(examples.names), labels, probabilities.max(1), probabilities)
        found.novelty = novelty
        return found

    def embed(self, images: Images) -> Float[np.ndarray, "n width"]:
        """Returns float32 embeddings of unit length, for the same inputs as calling the model.

        A list of files or arrays gets one row per entry, so an unreadable file in it is an error. A
        folder's rows are in the order of `model(folder).names`.
        """
        return self._run(self._embedding, as_examples(images, skipping=False))

    @functools.cached_property
    def _embedding(self) -> Callable[..., Any]:
        if not self._open_embedding:
            raise UserError(
                "This export has no embeddings. Define `embed` in its method, and export it again."
            )
        return jax.jit(self._open_embedding().call)

    def _run(self, program: Callable[..., Any], examples: data.Examples) -> Any:
        # Powers of two, so that calls of all sizes compile only a few programs.
        size = min(1 << (len(examples) - 1).bit_length(), _LARGEST_BATCH)
        batches = data.eval_batches(examples, self.preprocessing, size)
        parts = [jax.device_get(program(self._weights, batch["images"])) for batch in batches]
        return jax.tree.map(lambda *blocks: np.concatenate(blocks)[: len(examples)], *parts)


def load_export(path: str | os.PathLike[str]) -> ExportedModel:
    """Opens a folder that `graphprompt export` wrote: `load_export("model")("photos/").labels`.

    An export holds a program, so load only exports that you trust.
    """
    root = as_path(path)
    manifest = folder.read_manifest(root)
    try:
        names, preprocessing = manifest["class_names"], manifest["preprocessing"]
        preprocessing = data.Preprocessing.from_dict(preprocessing)
        weights = _read_safetensors(folder.read_checked(root, folder.SAFETENSORS, manifest))
        name = folder.NOVELTY if folder.NOVELTY in manifest["sha256"] else folder.PROGRAM
        stored = {name} | {folder.EMBEDDING} & {*manifest["sha256"]}
        files = {entry: folder.read_checked(root, entry, manifest) for entry in stored}
    except (KeyError, TypeError) as error:
        raise UserError(
            f"{root / folder.MANIFEST} is damaged ({error!r}). Restore it, or export the run again."
        ) from None
    opener = _Programs(root, manifest, files, weights)
    program = opener.open(name, functools.partial(trace_program, with_novelty=True))
    open_embedding = None
    # Exports of the first release, which have no fingerprint, get their embedding from a new trace.
    if folder.EMBEDDING in files or "fingerprint" not in manifest:
        open_embedding = functools.partial(opener.open, folder.EMBEDDING, trace_embedding)

    side, classes = program.in_avals[-1].shape[1], program.out_avals[0].shape[1]
    if (preprocessing.image_size, len(names)) != (side, classes):
        raise UserError(
            f"{root / folder.MANIFEST} has {len(names)} class names and {preprocessing.image_size} "
            f"px images, but the model has {classes} and {side}. Undo the change to it."
        )
    return ExportedModel(program, weights, names, preprocessing, open_embedding)


def _read_safetensors(content: bytes) -> dict[str, np.ndarray]:
    """Like `safetensors.numpy.load`, but it also reads bfloat16."""
    kinds = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex", "BOOL": "bool"}
    weights = {}
    for name, stored in safetensors.deserialize(content):
        kind = stored["dtype"].rstrip("0123456789")
        dtype = stored["dtype"].replace(kind, kinds[kind])
        weights[name] = np.frombuffer(stored["data"], dtype).reshape(stored["shape"])
    return weights


class _Programs(NamedTuple):
    """Opens an export's stored programs, or traces a built-in model again if that fails."""

    root: epath.Path
    manifest: dict[str, Any]
    files: Mapping[str, bytes]
    weights: dict[str, np.ndarray]

    def open(
        self, name: str, trace: Callable[[Predictor], jax.export.Exported]
    ) -> jax.export.Exported:
        if name not in self.files:
            if not self._is_built_in():
                raise UserError(f"{self.root} has no {name}. Export the run again.")
            return trace(self._predictor())
        try:
            program = jax.export.deserialize(bytearray(self.files[name]))
            program.mlir_module()  # parses the StableHLO now, not in the first call
            return program
        except Exception as error:  # the checksum matched, so the JAX versions are too far apart
            problem = f"JAX {jax.__version__} cannot read {self.root / name}"
            if not self._is_built_in():
                remedy = f"Install JAX {self.manifest['jax_version']}, or export the run again."
                raise UserError(f"{problem}. {remedy}") from error
        warnings.warn(f"{problem}, so the model is rebuilt from its config.", stacklevel=3)
        return trace(self._predictor())

    def _is_built_in(self) -> bool:
        """Whether the model can be built without importing a user's method or factory."""
        if ":" in self.manifest["method"]:
            return False
        model = self._config().model.name
        return ":" not in model or not is_public(model)

    def _config(self) -> Config:
        text = folder.read_checked(self.root, folder.CONFIG, self.manifest)
        return parse_config(text, folder.CONFIG)

    def _predictor(self) -> Predictor:
        keys = ("class_names", "num_known", "preprocessing", "vit")
        stored = {key: self.manifest[key] for key in keys} | {"train_size": 0, "fingerprint": ""}
        variables = traverse_util.unflatten_dict(self.weights, sep=SEPARATOR)
        return Predictor(self._config(), DataSummary.from_dict(stored), variables)


def as_examples(images: Any, skipping: bool = True) -> data.Examples:
    """Converts any form of `Images` into `Examples`.

    With `skipping`, unreadable files are left out. Without it, one in a list of files is an error.
    """
    if isinstance(images, data.Examples):
        items: Any = images
    elif isinstance(images, np.ndarray | jax.Array) and images.dtype.kind not in "UO":
        items = np.asarray(images if images.ndim == 4 else images[None])
    else:
        is_many = isinstance(images, Iterable) and not isinstance(images, str)
        items = list(images) if is_many else [images]
    if not len(items):
        raise UserError("There are no images to predict. Give at least one.")
    if isinstance(items, data.Examples):
        return items
    if all(isinstance(item, str | os.PathLike) for item in items):
        paths = [str(existing_path(item)) for item in items]
        if not (skipping or any(map(os.path.isdir, paths))):
            for path in paths:
                check_image(path, thorough=True)
            return data.Examples(FileImages(".", paths), np.full(len(paths), -1), paths)
        examples, skipped = data.image_files(items, thorough=True)
        warn_of_skipped(skipped)
        return examples

    arrays = [np.asarray(item) for item in items]
    for index, array in enumerate(arrays):
        if array.dtype != np.uint8 or array.shape[2:] != (3,) or not array.size:
            raise UserError(
                f"Image {index} is {array.dtype} {list(array.shape)}. Give only paths, or only "
                "uint8 arrays [height, width, 3] of RGB values from 0 to 255."
            )
    return data.Examples(arrays, np.full(len(arrays), -1), [str(i) for i in range(len(arrays))])
