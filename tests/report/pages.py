"""Reads a report back: its sections, figures, text and every address it names."""

import base64
import io
from html.parser import HTMLParser

import numpy as np
from PIL import Image

_VOID = {"meta", "link", "img"}


class Node:
    def __init__(self, tag, attributes=()):
        self.tag, self.attributes, self.children = tag, dict(attributes), []

    def all(self, tag=None, kind=None):
        found = []
        for child in self.children:
            if isinstance(child, Node):
                kinds = child.attributes.get("class", "").split()
                found += [child] * (tag in (None, child.tag) and kind in (None, *kinds))
                found += child.all(tag, kind)
        return found

    @property
    def text(self):
        return "".join(c if isinstance(c, str) else c.text for c in self.children)

    @property
    def figures(self):
        return {figure.all("h3")[0].text: figure for figure in self.all("figure")}

    @property
    def sections(self):
        return {section.all("h2")[0].text: section for section in self.all("section")}

    @property
    def rows(self):
        return [
            [cell.text for cell in row.children if isinstance(cell, Node)] for row in self.all("tr")
        ]

    @property
    def pixels(self):
        encoded = self.attributes["src"].partition(",")[2]
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))))


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Node("page")]

    def handle_starttag(self, tag, attributes):
        self.open[-1].children.append(node := Node(tag, attributes))
        self.open += [] if tag in _VOID else [node]

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parse(html):
    parser = _Parser()
    parser.feed(html)
    (page,) = parser.open
    return page


def read(file):
    """Also checks what holds for every report."""
    page = parse(file.read_text())
    assert not page.all("script")
    for node in page.all():
        for name, value in node.attributes.items():
            assert not name.startswith("on")
            assert name not in ("src", "href") or value.startswith(("data:", "#"))
            assert name not in ("d", "cx", "cy", "x", "y") or "nan" not in value
    assert all(figure.all("figcaption")[0].all("p")[0].text for figure in page.all("figure"))
    return page
