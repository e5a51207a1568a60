"""Times the review page in headless Chromium, on a small discovery and on a large one.

    python -m benchmarks.review_page [COUNT ...]

The discovery is synthetic: 100 classes of 384-wide embeddings, a tenth of them confirmed, and 640 ×
480 JPEGs. No thumbnail is cached at the start. The browser shares the machine with the server, and
draws without a GPU. On a busy machine only the CPU times are meaningful.
"""

import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright

from graphprompt.config import dump_config
from graphprompt.data import Preprocessing
from graphprompt.discovery.project.contents import FileNotes, set_root
from graphprompt.discovery.project.folder import OutputFolder, digest
from graphprompt.discovery.project.migration import open_store
from graphprompt.discovery.project.record import Record
from graphprompt.discovery.project.sheets import Sheets
from graphprompt.discovery.project.state import NONE
from graphprompt.discovery.settings import discovery_config
from graphprompt.runtime.tables import markdown

_CLASSES = 100
_WIDTH = 384

_ALL_IN_VIEW_LOADED = """selector => {
  const inView = [...document.querySelectorAll(`${selector} img`)].filter(image => {
    const box = image.getBoundingClientRect();
    return box.width && box.bottom > 0 && box.top < innerHeight;
  });
  return inView.length && inView.every(image => image.naturalWidth);
}"""
_SAVED = """() => document.getElementById("status").textContent === "Saved" """
_EDITS = 20
_FRAMES = 300
# 20 pixels a frame is two screens a second.
_SCROLL = """async frames => {
  for (const grid = document.querySelector(".grid"); frames--; grid.scrollTop += 20)
    await new Promise(requestAnimationFrame);
}"""


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    """Starts the Chromium on PATH, or the one that CHROMIUM names."""
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not program:
        raise RuntimeError("Install Chromium, or set CHROMIUM to its path.")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]  # Playwright turns off background networking
        yield playwright.chromium.launch(executable_path=program, args=flags)


@contextlib.contextmanager
def reviewing(folder: Path) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Runs `graphprompt review`, and yields the process and the address that it prints."""
    command = [sys.executable, "-m", "graphprompt", "review", str(folder), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            addresses = (re.search(r"http://\S+", line) for line in process.stdout or ())
            yield process, next(filter(None, addresses))[0]
        finally:
            process.kill()


def write_discovery(home: Path, count: int) -> Path:
    """Writes a result without clustering. A class's images all show one picture."""
    random, folder = np.random.default_rng(0), OutputFolder(home / "found")
    classes = np.arange(count) % _CLASSES
    names = [f"{'novel' if k % 2 else 'class'}_{k:02}" for k in range(_CLASSES)]
    paths = [f"{row:07}.jpg" for row in range(count)]
    pictures = []
    for _ in names:
        blotches = Image.fromarray(random.integers(0, 255, (30, 40, 3), np.uint8))
        blotches.resize((640, 480)).save(picture := io.BytesIO(), "JPEG")
        pictures.append(picture.getvalue())
    (home / "images").mkdir()
    for row, path in enumerate(paths):
        # The appended bytes make each file's content distinct, so each needs its own thumbnail.
        (home / "images" / path).write_bytes(pictures[classes[row]] + path.encode())
    centres = random.standard_normal((_CLASSES, _WIDTH), np.float32)
    points = centres[classes] + random.standard_normal((count, _WIDTH), np.float32)
    folder.write_array(folder.embeddings, points)
    folder.write_record(Record())
    with (store := open_store(folder)).locked():
        draft = store.state.draft()
        draft.add_images(paths)
        fields, entries = draft.images, np.array([*map(draft.entry, names)])[classes]
        fields["row"], fields["suggestion"], fields["clustered"] = range(count), entries, entries
        fields["content"] = FileNotes(folder).contents(home / "images", paths)
        fields["was_labelled"] = (classes % 2 == 0) & (random.random(count) < 0.2)
        fields["given"] = np.where(fields["was_labelled"], entries, NONE)
        fields["confidence"] = random.random(count)
        draft.facts.embeddings = digest(points.data)
        set_root(draft, folder, home / "images")
        store.save(draft)
        Sheets(store).write()
    config = dump_config(discovery_config([]))
    record = Record(
        kept="frozen",
        class_names=tuple(names),
        source=str(home / "images"),
        config=config,
        centers=centres.tolist(),
        preprocessing=Preprocessing(224).to_dict(),
        fingerprint="made up",
    )
    folder.write_record(record)
    return folder.path


class Cost(NamedTuple):
    """Wall-clock milliseconds, and CPU milliseconds of the server and the browser together."""

    clock: float
    cpu: float


def _now() -> np.ndarray:
    seconds = 0.0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if not process.name().startswith("node"):  # Playwright's driver
                seconds += sum(process.cpu_times()[:4])  # with its children that have ended
    return 1000 * np.array([time.perf_counter(), seconds])


def measure(page: Page, folder: Path) -> dict[str, Cost]:
    """Returns the cost of each step."""
    costs = {}

    def timed(step: str, act: Callable[[], object], shown: str) -> None:
        began = _now()
        act()
        page.wait_for_function(_ALL_IN_VIEW_LOADED, arg=shown, polling=50, timeout=0)
        costs[step] = Cost(*(_now() - began))

    page.screenshot()  # waits for the browser to start up, which is not timed
    began = _now()
    with reviewing(folder) as (_, address):
        costs["the command prints its address"] = Cost(*(_now() - began))
        timed("first screen, with all its thumbnails", lambda: page.goto(address), ".card")
        timed("the grid of all images", lambda: page.keyboard.press("a"), ".tile")
        began = _now()
        page.evaluate(_SCROLL, _FRAMES)
        costs["a frame while scrolling"] = Cost(*(_now() - began) / _FRAMES)
        timed("jumping to the last image", lambda: page.keyboard.press("End"), ".tile.cursor")
        page.keyboard.press("Shift+PageUp")
        timed("confirming a screenful", lambda: page.keyboard.press("c"), "main:has(.toast) .tile")
        costs["saving an edit, the median of 20"] = _edits(page)
        page.keyboard.press("Control+a")
        began = _now()
        _save(page, "c")
        costs["saving an edit of every image"] = Cost(*(_now() - began))
        costs["saving an edit after that"] = _edits(page, "w")
        _save(page, "Control+z", times=_EDITS + 1)
        timed("choosing 20 questions", lambda: page.keyboard.press("q"), ".question")
        page.goto("about:blank")
    return costs


def _save(page: Page, key: str, times: int = 1) -> None:
    """Presses a key, and waits until the page has the new state and says so."""
    for _ in range(times):
        with page.expect_response(lambda answer: answer.request.method == "POST") as saved:
            page.keyboard.press(key)
        assert saved.value.ok
        page.wait_for_function(_SAVED, timeout=0)


def _edits(page: Page, key: str = "x") -> Cost:
    costs = []
    page.keyboard.press("Home")
    for _ in range(_EDITS):
        page.keyboard.press("ArrowRight")
        began = _now()
        _save(page, key)
        costs.append(_now() - began)
    return Cost(*np.median(costs, axis=0))


def main() -> None:
    counts, columns = [int(word) for word in sys.argv[1:]] or [1000, 100_000], []
    with chromium() as browser:
        for count in counts:
            with tempfile.TemporaryDirectory() as home:
                page = browser.new_page(viewport={"width": 1366, "height": 768})
                columns.append(measure(page, write_discovery(Path(home), count)))
    rows = [
        [
            step,
            *(f"{costs[step].cpu:,.0f} ({costs[step].clock:,.0f})" for costs in columns),
            f"{columns[-1][step].cpu / columns[0][step].cpu:.1f}",
        ]
        for step in columns[0]
    ]
    sizes = (f"{count:,} images" for count in counts)
    print(markdown(["CPU ms (on the clock)", *sizes, "CPU ratio"], rows))
    print(f"load average: {psutil.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
