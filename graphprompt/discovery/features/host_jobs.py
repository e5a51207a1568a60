"""The jobs that the first host sends to the other hosts, as JSON."""

from typing import Any, Literal

import pydantic


class ImageListing(pydantic.BaseModel):
    """An `ImageSet`, with all that another host would otherwise have to read every file for."""

    root: str
    names: list[str]
    contents: list[int]
    aspect_ratios: list[float]


class FrozenModel(pydantic.BaseModel):
    """A pretrained model, by its dumped config and its `DataSummary.to_dict`."""

    config: str
    summary: dict[str, Any]


class TrainedModel(pydantic.BaseModel):
    """A trained model, by the folder of its run."""

    run: str


class EmbeddingJob(pydantic.BaseModel):
    """Embed the `rows` of the images, with `batch_size` images at a time on each host."""

    kind: Literal["embedding"] = "embedding"
    images: ImageListing
    model: FrozenModel | TrainedModel
    rows: list[int]
    batch_size: int


class TrainingJob(pydantic.BaseModel):
    """Call `Training.train` with these arguments, in the shared output folder `out`."""

    kind: Literal["training"] = "training"
    images: ImageListing
    model: FrozenModel | TrainedModel
    out: str
    overrides: list[str]
    labels: list[str | None]
    classes: int


def parse_job(message: dict[str, Any]) -> EmbeddingJob | TrainingJob:
    """The inverse of a job's `model_dump`."""
    return (EmbeddingJob if message["kind"] == "embedding" else TrainingJob).model_validate(message)
