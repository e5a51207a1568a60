"""Imports a user's `package.module:name`. A name from a stored file needs the user's consent."""

import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from graphprompt.runtime.errors import UserError, unknown

# True for the names that the user gave to this process, False for those found only in stored files.
_is_trusted: dict[str, bool] = {}


def trust(names: Iterable[str]) -> None:
    """Records that the user has asked for these names."""
    _is_trusted.update(dict.fromkeys(names, True))


def distrust(names: Iterable[str]) -> None:
    """Records that a stored file holds these names. They are imported only if the user agrees."""
    for name in names:
        _is_trusted.setdefault(name, False)


def import_named(name: str, key: str, what: str = "class") -> Any:
    """The function or class that a config key names. The working folder is searched first."""
    if not _is_trusted.get(name, True):
        raise UserError(
            f"A stored config has {key}={name}, and using it would run that module's code. If you "
            f"trust it, add --trust {name}, or for `train` and `sweep`, {key}={name}."
        )
    module_name, _, attribute = name.partition(":")
    try:
        module = _import(module_name)
    except (ImportError, ValueError, TypeError) as error:
        raise UserError(
            f"Cannot import {module_name!r} for {key}={name}: {error}. "
            "Install it, or run from the folder that holds it."
        ) from None
    if not callable(found := getattr(module, attribute, None)):
        public = [own for own, value in vars(module).items() if callable(value) and own[0] != "_"]
        raise unknown(f"{what} in {getattr(module, '__file__', module_name)}", attribute, public)
    return found


def source_digest(name: str) -> str:
    """Hashes a name and its module's source, so that editing the module invalidates caches."""
    text = inspect.getsource(_import(name.partition(":")[0])) if ":" in name else ""
    return hashlib.sha256(f"{name} {text}".encode()).hexdigest()[:16]


def _import(name: str) -> ModuleType:
    """Imports a module, preferring the working folder.

    If an installed module has the same name, the local file is imported under another name.
    """
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    top, dot, rest = name.partition(".")
    local = importlib.machinery.PathFinder.find_spec(top, [os.getcwd()])
    usual = importlib.util.find_spec(top)
    if local and local.origin and usual and usual.origin != local.origin:
        top = f"{top}_in_working_folder"
        if top not in sys.modules:
            spec = importlib.util.spec_from_file_location(top, local.origin)
            assert spec and spec.loader  # noqa: PT018
            sys.modules[top] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(sys.modules[top])
            except BaseException:
                del sys.modules[top]
                raise
    return importlib.import_module(top + dot + rest)
