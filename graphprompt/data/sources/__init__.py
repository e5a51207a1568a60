"""Every value of `data.source`."""

from graphprompt.config.schema import DataConfig
from graphprompt.data.examples import Dataset
from graphprompt.data.locations import existing_path
from graphprompt.data.sources import cifar, digits
from graphprompt.errors import unknown


def list_sources() -> list[str]:
    """The values that `data.source` takes."""
    return ["digits", *cifar.RELEASES]


def load_dataset(data: DataConfig) -> Dataset:
    """The whole data set that `data.source` and `data.path` name, in its official order."""
    if data.source == "digits":
        return digits.digits()
    if data.source in cifar.RELEASES:
        return cifar.cifar(data.source, existing_path(data.path) if data.path else None)
    raise unknown("data source", data.source, list_sources())
