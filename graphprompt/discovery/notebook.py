"""A small gallery of a discovery, for notebooks."""

from typing import TYPE_CHECKING

import numpy as np
from markupsafe import Markup

from graphprompt.data import Examples
from graphprompt.data.images import FileImages
from graphprompt.report.pictures import Tile, tiles

if TYPE_CHECKING:
    from graphprompt.discovery.result import Discovery

_MOST_CLASSES, _TILES = 20, 8
_ROW = Markup('<tr><th>{}</th><td>{:,}</td><td style="text-align:left">{}</td></tr>')
_PICTURE = Markup('<img src="{0}" alt="{1}" title="{1}" width="56" style="display:inline">')


def gallery(found: "Discovery") -> str:
    """Returns an HTML table of the largest classes, each with images in order of confidence."""
    labels, order = np.array(found.labels, object), np.argsort(-found.confidence, kind="stable")
    members = {name: order[labels[order] == name] for name in found.class_names}
    largest = sorted(members, key=lambda name: -len(members[name]))[:_MOST_CLASSES]
    shown = {name: members[name][:: len(members[name]) // _TILES or 1][:_TILES] for name in largest}
    files = found.root and FileImages(found.root, found.paths)
    examples = Examples(files, np.full(len(labels), -1), found.paths) if files else None
    pictures = tiles(examples, (row for rows in shown.values() for row in rows))
    body = Markup().join(
        _ROW.format(name, len(members[name]), Markup(" ").join(_tile(pictures[r]) for r in rows))
        for name, rows in shown.items()
    )
    rest = f"; the largest {len(largest)} classes" if len(largest) < len(members) else ""
    return str(Markup("<table><caption>{}{}</caption>{}</table>").format(repr(found), rest, body))


def _tile(tile: Tile) -> str:
    return _PICTURE.format(tile.source, tile.name) if tile.source else f"{tile.name};"
