"""The page's main flows in headless Chromium: the one on PATH, or the one that CHROMIUM names."""

import errno
import logging
import re
import signal
import threading

import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

from benchmarks.review_page import chromium
from graphprompt.discovery.output import OutputFolder

pytestmark = pytest.mark.browser

expect.set_options(timeout=60_000)

# A toast lasts six seconds, which a busy machine could miss. No other timer is as long.
_KEEP_TOASTS = """{
  const later = setTimeout;
  window.setTimeout = (act, delay, ...rest) => delay !== 6000 && later(act, delay, ...rest);
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens an address. No page may raise an error, break its policy, or ask another server."""
    context, faults = browser.new_context(viewport={"width": 1366, "height": 768}), []
    context.set_default_timeout(60_000)
    context.add_init_script(_KEEP_TOASTS)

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


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def pick(page, key, text):
    """Opens a dialog with a key, and answers it."""
    press(page, key)
    page.locator("dialog input:focus").press_sequentially(text)
    press(page, "Enter")


def open_class(page, name, size=30):
    pick(page, "g", name)
    expect(page.locator("h1")).to_have_text(name)
    expect(page.locator(".tile")).to_have_count(size)


def saved(page, text):
    expect(page.locator(".toast span")).to_have_text(text)
    expect(page.locator("#status")).to_have_text("Saved")


def sizes(tab):
    return {c["name"]: (c["size"], c["confirmed"]) for c in tab.look().state["classes"]}


def test_select_and_move_with_the_mouse(page, tab):
    expect(page.get_by_role("region", name="Novel").locator(".card")).to_have_count(2)
    page.locator(".card[data-name=novel_01]").click()
    tiles = page.locator(".tile")
    expect(tiles.first.locator("img")).to_have_js_property("naturalWidth", 40)
    tiles.nth(1).click()
    tiles.nth(4).click(modifiers=["Shift"])
    tiles.nth(2).click()
    expect(page.locator("#selected")).to_have_text("3 selected")
    page.get_by_role("button", name="Clear").click()
    tiles.nth(4).drag_to(tiles.nth(3))
    tiles.nth(1).click()
    expect(page.locator("#selected")).to_have_text("3 selected")
    rows = {int(tiles.nth(place).get_attribute("data-row")) for place in (1, 3, 4)}
    page.get_by_role("button", name="Move to").click()
    page.get_by_role("combobox").fill("GR")
    page.locator("dialog").get_by_role("option", name="green").click()
    saved(page, "Moved 3 images to green")
    expect(tiles).to_have_count(27)
    expect(page.locator(".progress")).to_contain_text("9% confirmed")
    assert rows <= {*tab.get("/api/images", name="green", show="confirmed").json["rows"]}
    page.reload()
    page.get_by_role("button", name="Undo").click()
    expect(tiles).to_have_count(30)


def test_edit_undo_and_redo_from_the_keyboard(page, tab):
    open_class(page, "novel_01")
    press(page, "ArrowRight", "x", "x", "Shift+ArrowRight", "Shift+ArrowRight")
    expect(page.locator(".tile")).to_have_count(28)
    pick(page, "m", "owl")
    saved(page, "Moved 3 images to owl")
    expect(page.locator(".tile")).to_have_count(25)
    press(page, "Control+a", "c")
    saved(page, "Confirmed 25 images")
    press(page, "Home", " ", "End", " ", "w")
    saved(page, "Withdrew the label of 2 images")
    press(page, "u")
    expect(page.locator(".tile")).to_have_count(2)
    press(page, "Control+z")
    expect(page.get_by_text("Nothing left to confirm here")).to_be_visible()
    press(page, "Control+z", "Control+z", "Control+Shift+z")
    saved(page, "Redone: Moved 3 images to owl")
    assert (sizes(tab)["novel_01"], sizes(tab)["owl"]) == ((25, 0), (3, 3))
    assert tab.state["junk"]["size"] == 2


def test_name_merge_and_split(page, tab):
    name = '<img src="x" onerror="alert(1)"> & #1/2'
    open_class(page, "novel_01")
    press(page, "n")
    expect(page.locator("dialog").get_by_role("option")).to_have_count(3)
    press(page, "Enter")  # the similar classes are offered, but none is chosen yet
    page.get_by_role("combobox").fill(name)
    press(page, "Enter")
    expect(page.locator("h1")).to_have_text(name)
    assert sizes(tab)[name] == (30, 12)
    press(page, ".")
    expect(page.locator("h1")).to_have_text("novel_02")
    pick(page, "j", "red")
    expect(page.locator(".heading p")).to_have_text("60 images · 16 confirmed")
    pick(page, "s", "rose")
    saved(page, "Split red into rose and novel_03")
    rose = {stem[:-2] for stem in tab.look().images if tab[stem][0] == "rose"}
    assert (len(rose), sizes(tab)["rose"], sizes(tab)["novel_03"]) == (1, (30, 12), (30, 12))


def test_search_full_size_and_similar_images(page, tab):
    search = page.get_by_placeholder("Search file names")
    press(page, "/")
    search.press_sequentially("blue1")
    expect(page.locator(".tile")).to_have_count(10)
    press(page, "Enter", "Enter", "ArrowRight")
    expect(page.locator(".viewer h1")).to_have_text("unlabelled/blue11.png")
    press(page, "c")
    expect(page.locator(".viewer h1")).to_have_text("unlabelled/blue12.png")
    saved(page, "Confirmed 1 image")
    assert tab.look()["blue11"][1]
    press(page, "l")
    expect(page.locator("h1")).to_have_text("Most like the first image")
    expect(page.locator(".tile").first).to_contain_text("blue12.png")


def test_only_what_is_in_view_is_drawn(page):
    press(page, "a")
    tiles = page.locator(".tile")
    expect(page.locator(".heading p")).to_have_text("120 images")
    press(page, "+", "+", "+", "End")
    expect(page.locator(".tile.cursor")).to_be_in_viewport()
    assert 4 <= tiles.count() <= 30


def test_questions_and_regrouping(page, tab):
    def asked():
        row = int(page.locator(".question").get_attribute("data-row"))
        return next(name for name, image in tab.images.items() if image["row"] == row)

    press(page, "q")
    named = {"red", "green"}
    for number in range(1, 9):
        expect(page.locator(".heading p")).to_contain_text(f"Question {number} of")
        stem = asked()
        if (colour := stem[:-2]) in named:
            expect(page.locator(".answer").first).to_contain_text(colour)
            press(page, "1")
        else:
            pick(page, "n", colour)
            named.add(colour)
        saved(page, f"Moved 1 image to {colour}")
    expect(page.locator(".heading p")).to_contain_text("Question 9 of")
    press(page, "Control+z")
    expect(page.locator(".heading p")).to_contain_text("Question 8 of")
    assert asked() == stem
    press(page, "r")
    page.get_by_role("button", name="Show them").click()
    expect(page.locator(".tile").first).to_contain_text("was novel_0")
    expect(page.locator(".toast")).to_have_count(0)
    assert all(tab.look()[name][0] == name[:-2] for name in ("blue29", "yellow29", "red29"))


def test_asking_for_more_and_fewer_classes(page):
    cards = page.locator(".card")
    expect(cards).to_have_count(4)
    for button, count in ("More classes", 5), ("Fewer classes", 4), ("Fewer classes", 3):
        page.get_by_role("button", name=button).click()
        expect(cards).to_have_count(count)
    page.get_by_role("button", name="Estimate").click()
    expect(cards).to_have_count(4)
    expect(page.get_by_role("button", name="Estimate")).to_be_disabled()


def test_sort_from_the_page(page, tmp_path):
    pick(page, "f", "")
    expect(page.locator("dialog")).to_contain_text("Linked 120 images into 4 folders")
    assert len(list(tmp_path.glob("found-sorted/red/*.png"))) == 30
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("is not empty")
    press(page, "Escape", "i")
    expect(page.locator("dialog")).to_contain_text("sub-folders")


def test_others_edits_appear_and_are_not_overwritten(page, tab, sheet):
    open_class(page, "red")
    press(page, "Control+a", "m")
    tab.move("red10", "owl")
    sheet.save(red11="bat")
    expect(page.locator(".tile")).to_have_count(28)
    page.get_by_role("combobox").fill("green")
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("changed elsewhere")
    assert [tab.look()[f"red{n}"][0] for n in (10, 11, 12)] == ["owl", "bat", "red"]


def test_a_full_disk_is_shown(page, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    open_class(page, "novel_01")
    with monkeypatch.context() as patch:
        patch.setattr(OutputFolder, "write", fail)
        press(page, "Control+a", "c")
        expect(page.get_by_role("alert")).to_contain_text("not saved. The disk is full")
        expect(page.locator("#status")).to_have_text("Not saved")
        expect(page.locator(".tile .confirmed")).to_have_count(0)
        expect(page.locator("#selected")).to_have_text("30 selected")
    press(page, "c")
    saved(page, "Confirmed 30 images")


def test_the_command_from_start_to_stop(command, visit, sheet):
    page = visit(command.url)
    open_class(page, "red")
    pick(page, "n", "rose")
    saved(page, "Renamed red to rose")
    command.send_signal(signal.SIGTERM)
    assert command.wait(60) == 0
    assert sheet.open().rows["red29"]["label"] == "rose"
    expect(page.get_by_role("alert")).to_contain_text(re.compile("cannot be saved.*not answering"))
