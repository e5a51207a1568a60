"""Opens a discovery for the review page and `sort`: its last result and its current labels."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from graphprompt.data.labels import describe_labels
from graphprompt.data.labels.names import folded
from graphprompt.data.locations import existing_path
from graphprompt.discovery.fitting.cluster_model import discovery_clusterer
from graphprompt.discovery.project.contents import holds_images, set_root
from graphprompt.discovery.project.folder import OutputFolder, is_discovery
from graphprompt.discovery.project.migration import open_store
from graphprompt.discovery.project.sheets import Sheets
from graphprompt.discovery.project.state import State
from graphprompt.discovery.project.store import Store
from graphprompt.discovery.result_reading import read_result
from graphprompt.discovery.settings import regrouping_config
from graphprompt.runtime.errors import UserError
from graphprompt.runtime.tables import printable
from promptcal_jax import Clusterer


class LastResult:
    """The last clustering, without the user's later edits.

    Attributes:
        images: The store's id of each row's image.
        summary: How the result was made, as sentences by heading.
    """

    def __init__(self, store: Store) -> None:
        folder, self.facts = store.folder, store.state.facts
        self.found, self.images, record = read_result(store), store.state.present(), folder.record()
        self.root, self.embeddings = self.found.root, self.found.embeddings
        self.title = printable(self.root.name) if self.root and self.root.name else folder.path.name
        understood = record.understood or describe_labels(
            store.state.marks(self.images).labels, "the last run", {}
        )
        images = f"{len(self.images):,}"
        if self.root:
            images += f" in {printable(str(self.root))}"
        if folder.skipped.exists():
            images += f". Files that could not be read are listed in {folder.skipped.name}"
        self.summary = {"Images": images, **understood, **record.facts}
        self._config = record.config

    def clusterer(self) -> Clusterer:
        """Returns the clusterer that regrouping uses. A user's own must have been trusted."""
        return discovery_clusterer(regrouping_config(self._config).promptcal.clusterer)

    def checked(self, rows: Sequence[int]) -> np.ndarray:
        """Returns the row numbers as an array, and refuses any that are out of range."""
        if rows and not 0 <= min(rows) <= max(rows) < len(self.images):
            raise UserError(
                f"Images are numbered from 0 to {len(self.images) - 1}. Reload the page."
            )
        return np.array(rows, int)

    @functools.cached_property
    def searchable_paths(self) -> list[str]:
        return [folded(path) for path in self.found.paths]

    @functools.cached_property
    def duplicates(self) -> list[list[int]]:
        return self.found.duplicates()


class DiscoveryFolder:
    """An open discovery, which picks up the changes that other programs make to it.

    Attributes:
        result: The last result, as of the last call of `locked`.
        problem: Why a changed file cannot be read, or None. What was read before stays in use.
    """

    def __init__(
        self, path: str | os.PathLike[str], images: str | os.PathLike[str] | None = None
    ) -> None:
        """Opens `path`. If the images have moved, `images` is their new folder, and is stored."""
        if not is_discovery(path):
            raise UserError(
                f"{path} holds no discovery. Give the folder that `graphprompt discover` wrote, "
                "which is its --out."
            )
        self.files = OutputFolder(path)
        self.store = open_store(self.files)
        self.sheets = Sheets(self.store)
        self.problem: str | None = None
        with self.store.locked():
            if images:
                self._find_images_in(Path(os.path.abspath(existing_path(images))))
            self.result = LastResult(self.store)

    def __str__(self) -> str:
        return str(self.files)

    @contextlib.contextmanager
    def locked(self) -> Iterator[State]:
        """Locks out other writers, and yields the state with their and the sheets' changes."""
        with self.store.locked() as state:
            facts, read, self.problem = state.facts, self.result.facts, None
            try:
                if (facts.result, facts.roots) != (read.result, read.roots):
                    self.result = LastResult(self.store)
                self.sheets.follow()
            except UserError as error:
                self.problem = str(error)
            yield self.store.state

    def update_sheets(self, *, only_corrections: bool = False) -> bool:
        """Writes the edits into the sheets, unless there is a `problem`.

        Returns whether assignments.csv was written.
        """
        with self.locked():
            return not self.problem and self.sheets.update(only_corrections=only_corrections)

    def missing_images(self) -> str | None:
        """Returns a message for the user if the images are no longer in their folder."""
        if not (root := self.result.root) or holds_images(self.store.state, self.files, root):
            return None
        return (
            f"The images are no longer in {printable(str(root))}. If their folder has moved, add "
            "`--images FOLDER`. If they have moved within it, run `graphprompt discover` again."
        )

    def _find_images_in(self, root: Path) -> None:
        draft = self.store.state.draft()
        if not draft.facts.roots:
            raise UserError(f"{self} was made from ready-made embeddings. Leave out --images.")
        if not holds_images(draft, self.files, root):
            raise UserError(
                f"{root} does not hold the images of {self}, such as {draft.paths[0]}. "
                "Give --images the folder that `discover` was given, at its new place."
            )
        set_root(draft, self.files, root)
        self.store.save(draft)
