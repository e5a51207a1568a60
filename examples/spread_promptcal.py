"""PromptCAL with one more term in its loss, which keeps the embeddings' coordinates uncorrelated.

From this folder: graphprompt train promptcal/digits method=spread_promptcal:Spread --out run
"""

from typing import Any

import jax
import jax.numpy as jnp

from graphprompt import PromptCAL, Stage


def with_penalty(found: Any, student: dict) -> Any:
    """Adds to an objective the mean squared correlation between the embeddings' coordinates.

    The correlation is computed over the batch of all devices.
    """
    h = jax.lax.all_gather(student["class"].h, Stage.axis_name, tiled=True)
    h = jax.nn.standardize(h, axis=0)
    penalty = jnp.square(h.T @ h / len(h) - jnp.eye(h.shape[1])).mean()
    return found._replace(loss=found.loss + penalty, terms=found.terms | {"correlation": penalty})


class Spread(PromptCAL):
    def warmup_objective(self, student: dict, *rest: Any, **options: Any) -> Any:
        return with_penalty(super().warmup_objective(student, *rest, **options), student)

    def affinity_objective(self, key: jax.Array, student: dict, *rest: Any, **options: Any) -> Any:
        return with_penalty(super().affinity_objective(key, student, *rest, **options), student)
