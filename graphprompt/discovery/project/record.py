"""The content of discovery.json, which `OutputFolder` reads and writes."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic

from graphprompt.data import Preprocessing
from graphprompt.data.labels import LabelOptions

FORMAT_VERSION = 2

Kept = Literal["frozen", "trained", "embeddings"]


class ModelRecord(pydantic.BaseModel):
    """Identifies the model that embedded the images. All is None for ready-made embeddings.

    Attributes:
        preprocessing: The model's input, from `Preprocessing.to_dict`.
        fingerprint: Names the model's cached embeddings.
        revision: Identifies the pretrained weights. The first release did not record it.
        encoder: The architecture, from `Encoder.record`. Version 0.1 did not record it.
    """

    preprocessing: dict[str, Any] | None = None
    fingerprint: str | None = None
    revision: str | None = None
    encoder: Mapping[str, Any] | None = None

    @pydantic.field_validator("preprocessing")
    @classmethod
    def _check_preprocessing(cls, fields: dict[str, Any] | None) -> dict[str, Any] | None:
        try:
            if fields is not None:
                Preprocessing.from_dict(fields)
        except (KeyError, TypeError) as error:
            raise ValueError(f"a setting is missing or wrong: {error}") from None
        return fields


class PendingEdit(pydantic.BaseModel):
    """An edit that format 1 had read from the sheet, and the corrections that it replaced."""

    label: str | None
    earlier: dict[str, str | None]


class Format1Keys(pydantic.BaseModel):
    """The keys of format 1 that the migration moves into the store. Images are named by path.

    Attributes:
        assignments: The digest of assignments.csv as it was last written.
        pending: The edits that were read from the sheet since then.
        anchors: The class in which each anchored image was held.
        merges: One image of each class that the user merged into another.
        last_novel_number: The highest number that a novel class has had.
    """

    assignments: str = ""
    pending: dict[str, PendingEdit] = {}
    anchors: dict[str, str] = {}
    merges: list[str] = []
    last_novel_number: int = 0


class Record(ModelRecord, extra="allow"):
    """Describes the last result, and remembers the options that the next run reuses.

    Earlier releases wrote fewer keys, so every key has a default. Only keys that were read or set
    are written, and unknown keys are preserved.

    Attributes:
        versions: The versions of this package and its libraries that wrote the result.
        kept: Which embeddings were clustered, or None if there is no result yet.
        is_guided: Whether the frozen model's embeddings found the classes for the trained model.
        held_out_accuracy: The accuracy of the frozen and the trained model, if they were compared.
        class_names: The known classes, then the novel ones.
        source: The images' folder, or a description of the ready-made embeddings.
        label_sources: The label file's relative and absolute path, or ["none"] for no labels.
        label_origin: Where the labels came from, in words.
        label_reading: Sentences on how the label file or the folders were read, by heading.
        label_options: The options that they were read with.
        understood, facts: The summaries of the labels and of the result, by heading.
        config: The full config, as `dump_config` writes it.
        clusters: The digest of the arrays in clusters.npz.
        width: The embedding dimension. Version 0.1 did not record it.
        classes: The value of --classes, or None if the number of classes was estimated.
        merges: `ClassCount.merges`, each of which lowers that number by one.
        calibration: The slope and the shift of the confidence's Platt scaling.
        centers: The k-means centres, which the first release stored instead of clusters.npz.
        label_file: The label file as it was typed, which version 0.1 stored.
        format_1: The other keys of a file of format 1. They are never written.
    """

    format_version: int = FORMAT_VERSION
    versions: dict[str, str | None] = {}
    kept: Kept | None = None
    is_guided: bool = False
    held_out_accuracy: dict[str, float] = {}
    class_names: tuple[str, ...] = ()
    source: str = ""
    label_sources: list[str] | None = None
    label_origin: str = "the last result"
    label_reading: dict[str, str] | None = None
    label_options: Annotated[LabelOptions, pydantic.PlainSerializer(LabelOptions.remembered)] = (
        LabelOptions()
    )
    understood: dict[str, str] = {}
    facts: dict[str, str] = {}
    config: str = ""
    clusters: str | None = None
    width: pydantic.PositiveInt | None = None
    classes: pydantic.PositiveInt | None = None
    merges: tuple[tuple[int, int], ...] = ()
    calibration: tuple[float, float] = (1.0, 0.0)
    centers: list[list[float]] | None = None
    label_file: str | None = None
    format_1: Format1Keys = pydantic.Field(default=Format1Keys(), exclude=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _separate_format_1(cls, stored: dict[str, Any]) -> dict[str, Any]:
        if stored.get("format_version") != 1:
            return stored
        current = {k: v for k, v in stored.items() if k not in Format1Keys.model_fields}
        return current | {"format_1": stored}

    @pydantic.model_validator(mode="after")
    def _check_result_is_whole(self) -> Self:
        """Requires the keys that every release wrote with a result."""
        needed = ["class_names", "source", "config", "centers" if self.centers else "clusters"]
        if self.kept != "embeddings":
            needed += ["preprocessing", "fingerprint"]
        if self.kept and (missing := [key for key in needed if not getattr(self, key)]):
            raise ValueError(f"it lacks {', '.join(missing)}")
        return self
