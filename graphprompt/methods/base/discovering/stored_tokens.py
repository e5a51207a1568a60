"""Batches for training and evaluation whose "images" are stored tokens."""

import contextlib
import functools
import hashlib
import math
from collections.abc import Callable, Generator

import jax
import numpy as np

from graphprompt import data
from graphprompt.data.images import UnreadableImage
from graphprompt.data.prefetching import fitted_threads, prefetched
from graphprompt.methods.base.discovering.embedder import Embedder
from graphprompt.methods.base.discovering.model import DiscoveryModel
from graphprompt.methods.base.discovering.token_store import DTYPE, TokenStore
from graphprompt.runtime.errors import UserError
from graphprompt.training.task import Batch, Tree
from promptcal_jax.models.vit import Tokens

_STREAM = 3  # keeps these random numbers apart from those of the samplers and the loader


class StoredTokens:
    """Serves the training images as the stored output of a method's frozen blocks.

    Nothing is computed or loaded until the first batch is requested.
    """

    def __init__(
        self, method: DiscoveryModel, examples: data.Examples, augment: data.Augment
    ) -> None:
        if jax.process_count() > 1:
            raise UserError("Stored tokens are for one host. Set store.views=0.")
        self._method, self._examples, self._config = method, examples, method.config
        self._embedder = Embedder.quickest(method, "encoding.tokens")
        views, shape = (method.summary.preprocessing, augment), method.encoding.token_shape
        self.store = TokenStore(
            examples,
            views,
            self._encode,
            shape,
            self._identity,
            self._config.store,
            self._config.data.threads,
        )

    def batches(self, sampler: data.Sampler, steps: range, views: int) -> Generator[Batch]:
        """Yields training batches. An image's views are distinct, if enough views are stored."""
        stored = self._config.store.views

        def batch(step: int) -> Batch:
            rows, random = sampler(step), np.random.default_rng([_STREAM, self._config.seed, step])
            chosen = random.random((len(rows), stored)).argsort()[:, np.arange(views) % stored]
            rows, tokens = self._read(rows, chosen)
            return {
                "images": Tokens(tokens),
                "labels": self._examples.labels[rows],
                "indices": rows,
            }

        return self._read_ahead(batch, steps, sampler.batch_size * views)

    def in_order(self, view: int = 0) -> Generator[Batch]:
        """Yields one view of every image in order, by default the evaluation crop.

        The last batch is padded with the first images.
        """
        count, devices = len(self._examples), jax.device_count()
        size = -(-self._config.train.batch_size // devices) * devices

        def batch(first: int) -> Batch:
            asked = np.arange(first, first + size) % count
            rows, tokens = self._read(asked, view)
            return {"images": Tokens(tokens[:, 0]), "unreadable": rows != asked}

        return self._read_ahead(batch, range(0, count, size), size)

    def _read(self, rows: np.ndarray, views: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows read and their tokens, replacing each unreadable image with the next."""
        # This ends: each failure marks an image unreadable, and the store raises if most are.
        while True:
            if lost := list(self.store.unreadable):
                kept = np.delete(np.arange(len(self._examples), dtype=rows.dtype), lost)
                rows = kept[np.searchsorted(kept, rows) % len(kept)]
            with contextlib.suppress(UnreadableImage):
                return rows, self.store.read(rows[:, None], views)

    def _read_ahead(
        self, batch: Callable[[int], Batch], keys: range, views: int
    ) -> Generator[Batch]:
        self.store.fill()
        batch_bytes = views * DTYPE.itemsize * math.prod(self._method.encoding.token_shape)
        yield from prefetched(batch, keys, fitted_threads(self._config.data.threads, batch_bytes))

    @functools.cached_property
    def _frozen(self) -> Tree:
        """The pretrained weights that the tokens depend on."""
        method = self._method
        names = ("embedding", *method.encoder.taps[: method.encoding.plain_blocks])
        return {
            name: tree
            for name, tree in method.encoder.variables()["params"].items()
            if name in names
        }

    @functools.cached_property
    def _placed(self) -> Tree:
        return self._embedder.place({"params": {"backbone": self._frozen}})

    def _identity(self) -> str:
        found = hashlib.sha256(f"{self._method.encoder.record()} {self._embedder.dtype}".encode())
        for array in jax.tree.leaves(self._frozen):
            found.update(np.ascontiguousarray(array).data)
        return found.hexdigest()

    def _encode(self, pixels: np.ndarray) -> np.ndarray:
        size = self._embedder.batch_size
        padded = np.resize(pixels, (-(-len(pixels) // size), size, *pixels.shape[1:]))
        tokens = np.concatenate([self._embedder(self._placed, batch) for batch in padded])
        return tokens[: len(pixels)]
