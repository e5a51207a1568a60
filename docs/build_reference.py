"""Prints docs/reference.md, which griffe2md generates from the docstrings. Run `make reference`."""

import argparse
import json
import re
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

import griffe
import griffe2md
from pydantic import BaseModel

from graphprompt import Config
from graphprompt.cli.arguments import parsers

MODULES = ("gcr_jax", "promptcal_jax", "graphprompt", "graphprompt.testing")

_INTRODUCTION = """# Reference

Every command, config key and public name. `make reference` generates this page from the source.

`Float[Array, 'n d']` is an array of that shape. B counts a batch's images or rows, M a memory's
entries, and `all` the samples of every device. Label −1 means unlabelled.
"""
_OPTIONS: Any = griffe2md.default_config | {
    "heading_level": 3,
    "summary": False,
    "members_order": "source",
    "show_bases": False,
    "show_if_no_docstring": False,
    "show_signature_annotations": True,
    "show_object_full_path": False,
    "show_root_members_full_path": False,
}


class _Completion(griffe.Extension):
    """Puts doctests under the heading that griffe expects, and lists a named tuple's fields."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring and ">>>" in obj.docstring.value:
            text, mark, example = obj.docstring.value.partition(">>>")
            obj.docstring.value = f"{text}Examples:\n{textwrap.indent(mark + example, '    ')}"

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        if cls.docstring and "NamedTuple" in map(str, cls.bases):
            fields = "".join(f"\n{x.name}: {x.annotation}" for x in cls.attributes.values())
            cls.docstring.value = f"```python{fields}\n```\n\n{cls.docstring.value}"


def reference() -> str:
    """The page. Raises ValueError for a public name or a key that has no description."""
    extensions = griffe.load_extensions(_Completion())
    loader = griffe.GriffeLoader(extensions=extensions, docstring_parser="google")
    for package in MODULES[:3]:
        loader.load(package)
    loader.resolve_aliases()
    parts = [_INTRODUCTION, "## Commands\n", *_commands(), *_keys(loader, Config, "")]
    for module in (loader.modules_collection[name] for name in MODULES):
        parts.append(f"## {module.path}\n\n{module.docstring.value}\n")
        for name in sorted(map(str, module.exports), key=str.lower):
            if not module[name].docstring:
                raise ValueError(f"{module.path}.{name} has no docstring.")
            parts.append(_tidied(griffe2md.render_object_docs(module[name], _OPTIONS)))
    return "\n".join(parts)


def _commands() -> Iterator[str]:
    """A table of each command's arguments. `--help` is not used, since it varies with Python."""
    for name, command in parsers()[1].items():
        rows = "".join(_argument_row(x) for x in command._actions if x.dest != "help")
        table = f"\n| Argument | Meaning |\n|---|---|\n{rows}" if rows else ""
        yield f"### `graphprompt {name}`\n\n{_sentence(command.description)}\n{table}"


def _argument_row(action: argparse.Action) -> str:
    value = action.metavar or " or ".join(map(str, action.choices or [action.dest.upper()]))
    words = [*action.option_strings[:1], *([] if action.nargs == 0 else [str(value)])]
    return f"| `{' '.join(words)}` | {_sentence(action.help)} |\n"


def _sentence(help_text: str | None) -> str:
    text = " ".join((help_text or "").replace("%%", "%").replace("|", "\\|").split())
    return text and f"{text[0].upper()}{text[1:].removesuffix('.')}."


def _keys(loader: griffe.GriffeLoader, schema: type[BaseModel], prefix: str) -> Iterator[str]:
    """A table of a section's keys, and then those of the sections within it."""
    meanings: dict[str, str] = {}
    sections: list[str] = []
    rows = []
    for kind in (x for x in schema.__mro__ if x.__module__.startswith("graphprompt")):
        docstring = loader.modules_collection[f"{kind.__module__}.{kind.__name__}"].docstring
        listed = (x.value for x in docstring.parsed if x.kind == "attributes") if docstring else ()
        meanings |= {x.name: " ".join(x.description.split()) for own in listed for x in own}
    for name, field in schema.model_fields.items():
        if isinstance(field.default, BaseModel):
            sections += _keys(loader, type(field.default), f"{name}.")
        elif name not in meanings:
            raise ValueError(f"The key {prefix}{name} has no description.")
        else:
            default = json.dumps(field.default).strip('"')
            rows.append(f"| `{prefix}{name}` | `{default}` | {meanings[name]} |\n")
    title = f"### Keys of {prefix[:-1]}" if prefix else "## Config keys"
    summary = (
        (schema.__doc__ or "").partition("\n\n")[0]
        if prefix
        else "A preset overrides these defaults."
    )
    yield f"{title}\n\n{summary}\n\n| Key | Default | Meaning |\n|---|---|---|\n{''.join(rows)}"
    yield from sections


def _tidied(text: str) -> str:
    """Drops the links that would need a web site, and gives a long signature a line an argument."""

    def folded(signature: re.Match) -> str:
        arguments = re.sub(r", (?=\*|\w+(:| =))", ",\n    ", signature[2])
        return f"{signature[1]}(\n    {arguments},\n){signature[3] or ''}"

    text = re.sub(r"\[([\w.*]+)\]\(#[\w.]+\)", r"\1", text)
    text = re.sub(r"<code>(.*?)</code>", r"`\1`", text)
    text = re.sub(r"^(?=.{100})(\w+)\((.*)\)( -> .*)?$", folded, text, flags=re.M)
    return re.sub(r"\n\s*\n", "\n\n", text).strip() + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(reference().encode())
