"""The page's main flows in headless Chromium: the one on PATH, or the one that CHROMIUM names."""

import re
import shutil
import signal

import pytest
from playwright.sync_api import expect

from tests.review.browsing import open_class, pick, press, saved, sizes

pytestmark = pytest.mark.browser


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
    expect(page.locator(".effect")).to_have_text("Labels 3 images as green.")
    page.get_by_role("button", name="Move", exact=True).click()
    saved(page, "Moved 3 images to green")
    expect(tiles).to_have_count(27)
    expect(page.locator(".progress")).to_contain_text("9% confirmed")
    assert rows <= {*tab.get("/api/images", name="green", show="confirmed").json["rows"]}
    page.reload()
    page.get_by_role("button", name="Undo").click()
    expect(tiles).to_have_count(30)


def test_edit_undo_and_redo_from_the_keyboard(page, tab):
    open_class(page, "novel_01")
    press(page, "ArrowRight", "x", " ", "x", "Shift+ArrowRight", "Shift+ArrowRight")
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
    press(page, "j")
    page.get_by_role("combobox").fill("red")
    for side in ("novel_02", "red"):
        expect(page.get_by_role("region", name=side).locator("img")).to_have_count(12)
    expect(page.locator(".effect")).to_contain_text("Merges 30 images into red. Confirms 12")
    page.get_by_role("button", name="Merge", exact=True).click()
    expect(page.locator(".heading p")).to_have_text("60 images · 16 confirmed")
    press(page, "s")
    page.get_by_role("button", name="Also move 4 labelled").click()
    page.get_by_placeholder("novel_03").fill("rose")
    expect(page.locator(".effect")).to_contain_text("4 labels of yours will read rose")
    press(page, "Enter")
    saved(page, "Split red into red and rose")
    rose = {stem[:-2] for stem in tab.look().images if tab[stem][0] == "rose"}
    assert (rose, sizes(tab)["rose"], sizes(tab)["red"]) == ({"red"}, (30, 16), (30, 24))


def test_search_full_size_and_similar_images(page, tab):
    search = page.get_by_placeholder("Search files and classes")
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
    # The viewer has a heading too. Given a list, Playwright waits until only one is left.
    expect(page.locator("h1")).to_have_text(["Most similar to this image"])
    expect(page.locator(".tile").first).to_contain_text("blue12.png")
    press(page, "End")
    expect(page.locator(".reference img")).to_be_in_viewport()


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

    def shows(stem):
        expect(question).to_have_attribute("data-row", str(tab.images[stem]["row"]))

    def after(stem):
        expect(question).not_to_have_attribute("data-row", str(tab.images[stem]["row"]))
        return asked()

    question = page.locator(".question")
    press(page, "q")
    first = asked()
    press(page, "s")
    after(first)
    press(page, "o")
    page.go_back()
    after(first)
    press(page, "b")
    shows(first)
    pick(page, "w", first[:-2])
    saved(page, f"Renamed {tab[first][0]} to {first[:-2]}")
    second = after(first)
    assert {first[:-2], second[:-2]} == {"blue", "yellow"}
    pick(page, "n", second[:-2])
    saved(page, f"Moved 1 image to {second[:-2]}")
    page.get_by_role("button", name="More questions").click()  # the first round was all novel
    third = asked()
    expect(page.locator(".answer").first).to_contain_text(third[:-2])
    press(page, "1")
    saved(page, f"Moved 1 image to {third[:-2]}")
    assert third[:-2] in ("red", "green")
    press(page, "Control+z")
    shows(third)

    press(page, "r")
    page.get_by_role("button", name="Show them").click()
    line = page.locator(".moves article")
    expect(line.locator(".what")).to_have_text(f"{tab[second][0]} → {second[:-2]}, 29")
    line.get_by_role("link", name="Open").click()
    expect(page.locator(".tile")).to_have_count(29)
    page.go_back()
    line.get_by_role("button", name="Accept 29").click()
    expect(line).to_contain_text("Confirmed")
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


def test_sort_from_the_page(page, tab, tmp_path):
    pick(page, "f", "")
    expect(page.locator("dialog")).to_contain_text("Linked 120 images into 4 folders")
    assert len(list(tmp_path.glob("found-sorted/red/*.png"))) == 30
    page.locator("dialog input[type=text]").fill(str(tmp_path / "second"))
    page.locator("dialog").get_by_role("button", name="Sort").dblclick(delay=100)
    expect(page.locator("dialog .outcome")).to_contain_text("second")
    assert tab.look().state["jobs"]["sort"]["number"] == 2
    page.locator("dialog input[type=text]").fill(str(tmp_path))
    press(page, "Enter", "Escape")
    expect(page.locator(".banner")).to_contain_text(re.compile("Sorting failed.*is not empty"))
    press(page, "i")
    expect(page.locator("dialog")).to_contain_text("sub-folders")


def test_others_edits_appear_and_are_not_overwritten(page, tab, sheet):
    open_class(page, "red")
    press(page, "Control+a", "m")
    tab.move("red10", "owl")
    sheet.save(red11="bat")
    expect(page.locator(".tile")).to_have_count(28)
    expect(page.locator(".banner.news")).to_contain_text("assignments.csv changed 1 image")
    page.get_by_role("combobox").fill("green")
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("changed elsewhere")
    assert [tab.look()[f"red{n}"][0] for n in (10, 11, 12)] == ["owl", "bat", "red"]


def test_a_full_disk_is_shown(page, full_disk):
    open_class(page, "novel_01")
    with full_disk():
        press(page, "Control+a", "c")
        expect(page.get_by_role("alert")).to_contain_text("not saved. The disk is full")
        expect(page.locator("#status")).to_have_text("Not saved")
        expect(page.locator(".tile .confirmed")).to_have_count(0)
        expect(page.locator("#selected")).to_have_text("30 selected")
    press(page, "c")
    saved(page, "Confirmed 30 images")


def test_redo_reaches_the_server_although_the_page_has_not_heard_of_the_undo(page):
    open_class(page, "red")
    pick(page, "n", "rose")
    saved(page, "Renamed red to rose")
    page.route("**/api/state*", lambda route: route.abort())
    press(page, "Control+z", "Control+Shift+z")
    expect(page.locator(".toast span")).to_have_text("Redone: Renamed red to rose", timeout=15_000)


def test_the_command_from_start_to_stop(command, visit, sheet):
    page = visit(command.url)
    open_class(page, "red")
    pick(page, "n", "rose")
    saved(page, "Renamed red to rose")
    press(page, "Control+z")
    expect(page.locator("h1")).to_have_text("red")
    command.send_signal(signal.SIGSTOP)
    press(page, "Control+Shift+z")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("not saved yet.*suspended"))
    expect(page.get_by_role("alert").locator("code")).to_have_text("fg")
    command.send_signal(signal.SIGCONT)
    saved(page, "Redone: Renamed red to rose")
    command.send_signal(signal.SIGTERM)
    assert command.wait(60) == 0
    assert sheet.open().rows["red29"]["label"] == "rose"
    expect(page.get_by_role("alert")).to_contain_text(re.compile("cannot be saved.*not answering"))


def test_history_suspects_and_duplicates(photos, discover_again, tab, page):
    shutil.copy(photos / "red" / "red01.png", photos / "copy.png")
    tab.edit("move", "red10", "red11", to="green")
    tab.edit("confirm", *(f"{colour}2{n}" for colour in ("red", "green") for n in range(10)))
    discover_again(photos)
    expect(page.locator(".sidebar header")).to_contain_text("121 images")
    press(page, "e")
    expect(page.locator("h1")).to_have_text("Labelled green, looks like red")
    press(page, "k")
    expect(page.locator(".heading p")).to_have_text("1 left")
    saved(page, "Kept the label of 1 image")
    press(page, "c")
    expect(page.get_by_text("No suspect labels are left")).to_be_visible()
    assert {tab.look()["red10"], tab["red11"]} == {("red", True), ("green", True)}

    press(page, "p")
    page.locator("figure", has_text="red01.png").get_by_role("button").click()
    saved(page, "Marked 1 image as junk")
    assert (tab.look()["copy"][0], tab["red01"][0]) == ("(junk)", "red")
    press(page, "h")
    line = page.locator("article", has_text="Confirmed 20 images")
    line.get_by_role("button", name="Undo").click()
    expect(line.get_by_role("button", name="Redo")).to_be_visible()
    assert (tab.look()["red20"][1], tab["copy"][0]) == (False, "(junk)")
