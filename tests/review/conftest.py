"""A small discovery of coloured images, and ways to reach its server."""

import contextlib
import csv
import logging
import shutil
import sqlite3
import threading
import time

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from werkzeug.serving import make_server

from benchmarks.discover_memory import write_model
from benchmarks.review_page import chromium, reviewing
from graphprompt.discovery import discover
from graphprompt.review.folder import DiscoveryFolder
from graphprompt.review.routes import create_app
from graphprompt.review.workspace import Workspace
from tests.review.browsing import KEEP_TOASTS

COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 220, 30),
    "blue": (30, 30, 220),
    "yellow": (230, 230, 30),
}


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """30 images of each colour. Four reds and four greens are labelled; the rest are not."""
    home, random = tmp_path_factory.mktemp("review"), np.random.default_rng(0)
    for name, colour in COLOURS.items():
        for number in range(30):
            folder = name if name in ("red", "green") and number < 4 else "unlabelled"
            (home / "photos" / folder).mkdir(parents=True, exist_ok=True)
            pixels = colour + random.integers(-20, 20, (32, 40, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(
                home / "photos" / folder / f"{name}{number:02}.png"
            )
    (home / "model").mkdir()
    write_model(home / "model")
    _discover(home, home / "photos", home / "found")
    return home


def _discover(model, photos, out, classes=4, overrides=(), **options):
    overrides = [f"model.name={model / 'model'}", "data.image_size=32", *overrides]
    with pytest.MonkeyPatch.context() as patch:  # the report has its own tests, and is slow
        patch.setattr("graphprompt.discovery.report.write_discovery_report", lambda *_, **__: None)
        return discover(
            photos, classes=classes, train=False, out=out, overrides=overrides, **options
        )


@pytest.fixture
def found(original, tmp_path):
    """A copy of the discovery, to change. Its images are shared."""
    return shutil.copytree(original / "found", tmp_path / "found")


@pytest.fixture
def discover_again(original, found):
    def again(photos=original / "photos", out=found, **options):
        return _discover(original, photos, out, **options)

    return again


@pytest.fixture
def photos(original, tmp_path):
    """A copy of the images, which lies beside `found` as the originals did."""
    return shutil.copytree(original / "photos", tmp_path / "photos")


class Tab:
    """What the page does, without a browser. Images are named by their files' stems."""

    def __init__(self, app):
        self.client = app.test_client()
        self.look()

    def get(self, path, **query):
        return self.client.get(path, query_string={"token": "secret", **query})

    def post(self, path, **body):
        return self.client.post(f"{path}?token=secret", json=body)

    def look(self):
        self.state = self.get("/api/state").json
        images = self.get("/api/details", row=list(range(self.state["total"]))).json["images"]
        self.images = {image["path"].split("/")[-1].split(".")[0]: image for image in images}
        return self

    def rows(self, *names):
        return [self.images[name]["row"] for name in names]

    def steps(self, *steps):
        answer = self.post("/api/edits", seen=self.state["version"], steps=steps)
        self.look()
        return answer

    def edit(self, do, *names, **step):
        return self.steps({"do": do, "rows": self.rows(*names), **step})

    def move(self, name, label):
        answer = self.edit("move", name, to=label)
        assert answer.status_code == 200, answer.text
        return answer.json["edit"]

    def rename(self, name, to, *confirmed):
        """As the dialogs for naming and merging do."""
        move = {"do": "move", "rows": self.rows(*confirmed), "to": to}
        answer = self.steps({"do": "rename", "name": name, "to": to}, move)
        assert answer.status_code == 200, answer.text
        return answer.json["edit"]

    def undo(self, number=None, verb="undo"):
        answer = self.post(f"/api/{verb}", edit=number)
        self.look()
        return answer

    def regroup(self, **asked):
        """Returns the error, if there is one."""
        assert self.post("/api/regroup", **asked).status_code == 200
        while (status := self.get("/api/state").json["jobs"]["regroup"])["running"]:
            time.sleep(0.02)
        self.look()
        return status.get("error")

    @property
    def marks(self):
        return {name: self[name] for name in self.images}

    def __getitem__(self, name):
        return self.images[name]["label"], self.images[name]["confirmed"]


@pytest.fixture
def open_tab(found):
    """`open_tab()` starts a server on the discovery; `open_tab(tab)` shares that tab's."""

    def opened(beside=None, folder=found):
        if beside:
            return Tab(beside.client.application)
        return Tab(create_app(Workspace(DiscoveryFolder(folder)), "secret"))

    return opened


@pytest.fixture
def tab(open_tab):
    return open_tab()


@pytest.fixture
def sheet(found):
    return Sheet(found / "assignments.csv")


class Sheet:
    """A spreadsheet program: it saves what it read when it was opened, with the user's changes."""

    def __init__(self, file):
        self.file = file
        self.open()

    def open(self):
        with open(self.file, newline="", encoding="utf-8-sig") as stream:
            self.rows = {row["path"].split("/")[-1][:-4]: row for row in csv.DictReader(stream)}
        return self

    def replace_all(self, old, new):
        self.rows = {
            name: {column: cell.replace(old, new) for column, cell in row.items()}
            for name, row in self.rows.items()
        }
        self.save()

    def save(self, **labels):
        for name, label in labels.items():
            self.rows[name]["label"] = label
        with open(self.file, "w", newline="", encoding="utf-8") as stream:
            writer = csv.DictWriter(stream, list(next(iter(self.rows.values()))))
            writer.writeheader()
            writer.writerows(self.rows.values())


@pytest.fixture
def command(found):
    """`graphprompt review` in a process of its own, with the address that it prints as `url`."""
    with reviewing(found) as (process, url):
        process.url = url
        yield process


@pytest.fixture
def full_disk(monkeypatch):
    """Within `with full_disk():`, SQLite finds no room for the log of an edit."""

    def connect(*arguments, connect=sqlite3.connect, **options):
        database = connect(*arguments, **options)
        database.executescript("""
            CREATE TEMP TRIGGER fill AFTER INSERT ON log BEGIN
                UPDATE log SET notes = zeroblob(1000000) WHERE number = new.number;
            END;
            PRAGMA max_page_count = 100;
        """)
        return database

    @contextlib.contextmanager
    def full():
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", connect)
            yield

    return full


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens an address. No page may raise an error, break its policy, or ask another server."""
    context, faults = browser.new_context(viewport={"width": 1366, "height": 768}), []
    context.set_default_timeout(60_000)
    context.add_init_script(KEEP_TOASTS)

    def opened(url):
        page, home = context.new_page(), url.partition("?")[0]
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        page.on("request", lambda asked: asked.url.startswith(home) or faults.append(asked.url))
        page.goto(url)
        expect(page.locator(".card").first).to_be_visible()
        return page

    yield opened
    context.close()
    assert faults == []


@pytest.fixture
def page(tab, visit):
    """On the same server as `tab`, through which a test sees what was saved."""
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = make_server("127.0.0.1", 0, tab.client.application, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.05,)).start()
    try:
        yield visit(f"http://127.0.0.1:{server.port}/?token=secret")
    finally:
        server.shutdown()
