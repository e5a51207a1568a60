"""`graphprompt predict`: from a stored model and image files to a table."""

import os
from collections.abc import Callable, Iterable, Sequence

from graphprompt import data
from graphprompt.discovery import is_discovery, load_predictor
from graphprompt.runs.exporting import LabelledImages, is_export, load_export
from graphprompt.runs.prediction import Predictions, Predictor
from graphprompt.runtime.devices import warn_of_skipped
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.files import as_path, is_special, write_whole
from graphprompt.runtime.tables import csv_bytes

_HEADER = ("path", "label", "confidence", "unfamiliar", "novelty")


def predict_to_csv(model: str, images: str, out: str) -> int:
    """Writes each readable image's path, label and confidence, and returns their number.

    A category-discovery model also writes `unfamiliar`, which is "yes" for an image far from every
    class. For other images it is empty and not "no", since many images of an unseen class lie near
    a known class.
    """
    file = as_path(out)
    if file.is_dir() or is_special(file):
        raise UserError(f"{file} is not a file. Give --out one, such as predictions.csv.")
    first_line = file.read_bytes().splitlines()[:1] if file.exists() else []
    headers = [csv_bytes(header, []).splitlines() for header in (_HEADER, _HEADER[:3])]
    if first_line not in ([], *headers):
        raise UserError(f"{file} is not an earlier prediction. Remove it, or choose another --out.")
    predict = _open(model)
    examples, skipped = data.image_files(images, thorough=True)
    warn_of_skipped(skipped)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write to {file}: {error}. Choose another --out.") from None
    found = predict(examples)
    columns: list[Sequence[object]] = [examples.names, found.labels, _rounded(found.confidence)]
    if (novelty := found.novelty) is not None:
        columns += [["yes" if far > 1 else "" for far in novelty], _rounded(novelty)]
    write_whole(file, csv_bytes(_HEADER[: len(columns)], zip(*columns, strict=True)))
    return len(examples)


def open_model(path: str | os.PathLike[str]) -> Predictor:
    """Opens the model in a run folder or in the output folder of `discover`."""
    return (load_predictor if is_discovery(path) else Predictor.from_run)(path)


def _rounded(values: Iterable[float]) -> list[float]:
    return [round(float(value), 4) for value in values]


def _open(model: str) -> Callable[[data.Examples], Predictions | LabelledImages]:
    return load_export(model) if is_export(model) else open_model(model).predict
