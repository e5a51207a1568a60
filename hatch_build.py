"""Writes the checkout's commit into a wheel or source archive, which has no repository to ask."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CommitHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        versions = runpy.run_path(f"{self.root}/graphprompt/runtime/versions.py")
        if version != "editable" and (commit := versions["checkout_commit"](Path(self.root))):
            self._folder = tempfile.TemporaryDirectory()
            file = Path(self._folder.name, "COMMIT")
            file.write_text(commit)
            build_data["force_include"][str(file)] = versions["COMMIT_FILE"]

    def finalize(self, *_: Any) -> None:
        if hasattr(self, "_folder"):
            self._folder.cleanup()
