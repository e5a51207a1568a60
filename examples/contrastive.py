"""A discovery method of your own: contrastive losses on the class token, with no head.

From this folder: graphprompt train method=contrastive:Contrastive --out run
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

from graphprompt import DiscoveryMethod, Stage
from promptcal_jax import Objective, self_contrastive_loss, supervised_contrastive_loss


class Contrastive(DiscoveryMethod):
    def loss(self, outputs: jax.Array, batch: Mapping, state: dict) -> Objective:
        rows = outputs / jnp.linalg.norm(outputs, axis=1, keepdims=True)
        # The two views of each image are adjacent rows.
        views, devices = jnp.stack([rows[0::2], rows[1::2]]), Stage.axis_name
        unsupervised = self_contrastive_loss(views, temperature=0.2, axis_name=devices)
        supervised = supervised_contrastive_loss(views, batch["labels"], axis_name=devices)
        loss = unsupervised + supervised / 2
        return Objective(loss, {"self": unsupervised, "supervised": supervised})
