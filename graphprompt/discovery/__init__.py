"""Finding the categories in a user's own images."""

from graphprompt.discovery.output import is_discovery
from graphprompt.discovery.pipeline import discover
from graphprompt.discovery.predictor import load_predictor
from graphprompt.discovery.regrouping import regroup
from graphprompt.discovery.result import Discovery

__all__ = ["Discovery", "discover", "is_discovery", "load_predictor", "regroup"]
