"""A page's parts, and the file that holds it. All text reaches HTML through escaping templates."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jinja2
from etils import epath
from markupsafe import Markup

from graphprompt.runtime.errors import UserError
from graphprompt.runtime.files import as_path, is_special, write_whole

_OPENING = b'<!doctype html>\n<meta charset="utf-8">\n<meta name="generator" content="graphprompt'
_WHOLE, _REDUCED = b' report">', b' report, reduced">'

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("graphprompt.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Figure(NamedTuple):
    """One chart, table or gallery.

    `caption` says how to read it. `size` is "small", "half" or "full".
    """

    title: str
    caption: str
    body: Markup
    size: str = "full"


class Section(NamedTuple):
    """Figures under one heading. `compared` sections also appear when runs stand side by side."""

    title: str
    figures: Sequence[Figure]
    intro: str = ""
    compared: bool = False


class Page(NamedTuple):
    """The content of a report.

    `reduced` says that figures are missing because the data or the model could not be read.
    """

    title: str
    sections: Sequence[Section]
    cards: Sequence[tuple[str, str]] = ()
    notices: Sequence[str] = ()
    reduced: bool = False


def part(name: str, **values: Any) -> Markup:
    """Calls a macro of parts.html."""
    return getattr(_TEMPLATES.get_template("parts.html").module, name)(**values)


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> Markup:
    """A table whose first column names its rows."""
    return part("table", rows=list(rows), header=header)


def counted(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def destination(file: str | os.PathLike[str]) -> epath.Path:
    """Returns the path to write to, or refuses it if it holds anything but an earlier report."""
    path = as_path(file)
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give --out a file, such as report.html.")
    if not _is_replaceable(path):
        raise UserError(f"{path} is not an earlier report. Move it, or choose another --out.")
    return path


def write_page(file: str | os.PathLike[str], page: Page) -> epath.Path:
    path, notices = destination(file), list(page.notices)
    if page.reduced:  # an earlier page may hold figures that can never be drawn again
        earlier = path.with_name(f"{path.stem}.earlier{path.suffix}")
        if _opening(path).startswith(_OPENING + _WHOLE):
            write_whole(destination(earlier), path.read_bytes())
        if _opening(earlier).startswith(_OPENING):
            notices.append(f"An earlier report with all its figures is kept as {earlier.name}.")
    sections = [section for section in page.sections if section.figures or section.intro]
    html = _TEMPLATES.get_template("page.html").render(
        page=page._replace(sections=sections, notices=notices)
    )
    opening = _OPENING + (_REDUCED if page.reduced else _WHOLE) + b"\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, opening + html.encode(errors="backslashreplace"))  # names may be bytes
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error}. Choose another --out.") from None
    return path


def _is_replaceable(path: epath.Path) -> bool:
    if not path.exists():
        return True
    if is_special(path):
        return False
    opening = _opening(path)
    return not opening or opening.startswith(_OPENING)


def _opening(path: epath.Path) -> bytes:
    if not path.exists():
        return b""
    with path.open("rb") as file:
        return file.read(len(_OPENING + _REDUCED))
