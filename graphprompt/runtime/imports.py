"""Imports what a user names as `package.module:name`."""

import importlib
import os
import sys
from typing import Any

from graphprompt.runtime.errors import UserError, unknown


def import_named(name: str, key: str, what: str = "class") -> Any:
    """The function or class that a config key names. The working folder is searched last."""
    module_name, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except (ImportError, ValueError, TypeError) as error:
        raise UserError(
            f"Cannot import {module_name!r} for {key}={name}: {error}. "
            "Install it, or run from the folder that holds it."
        ) from None
    if not callable(found := getattr(module, attribute, None)):
        public = [own for own, value in vars(module).items() if callable(value) and own[0] != "_"]
        raise unknown(f"{what} in {module_name}", attribute, public)
    return found
