"""The methods, as tasks for the training loop."""

from graphprompt.config import Config
from graphprompt.tasks.classifier import build_classifier
from graphprompt.tasks.gcr_task import GCRTask
from graphprompt.tasks.mae import MAETask, build_autoencoder
from graphprompt.tasks.promptcal_model import vit_shape
from graphprompt.tasks.promptcal_task import PromptCALTask
from graphprompt.training.task import DataSummary, Task


def create_task(config: Config, stored: DataSummary | None = None) -> Task:
    """Loads and splits the data, and checks that the config fits it.

    `stored` is the summary in the folder of an earlier run, which spares finding its model again.
    """
    if stored is None:
        check_model(config)
    if config.method == "promptcal":
        return PromptCALTask.from_config(config, stored.vit if stored else None)
    return GCRTask(config) if config.method == "gcr" else MAETask(config)


def check_model(config: Config) -> None:
    """Refuses a misspelt model or option without reading any data."""
    if config.method == "promptcal":
        vit_shape(config, 1)
    elif config.method == "mae":
        build_autoencoder(config)
    else:
        build_classifier(config, 2)
