"""In the browser, a slip does no harm, and the user keeps their place."""

import re

import pytest
from playwright.sync_api import expect

from tests.review.browsing import open_class, press, saved, sizes

pytestmark = pytest.mark.browser


def stem(tab, element):
    row = int(
        re.search(r"\d+", element.get_attribute("data-row") or element.get_attribute("aria-label"))[
            0
        ]
    )
    return next(name for name, image in tab.images.items() if image["row"] == row)


def test_naming_needs_its_button_and_leaves_out_what_does_not_belong(page, tab):
    (card := page.locator(".card[data-name=novel_01]")).hover()
    card.get_by_text("Name…").dblclick(delay=150)
    options = page.locator("dialog").get_by_role("option")
    expect(options).to_have_count(3)
    expect(page.get_by_role("button", name="Name", exact=True)).to_be_disabled()
    options.first.dblclick()
    (sample := page.get_by_role("region", name="novel_01").get_by_role("button").first).click()
    stray = stem(tab, sample)
    page.get_by_role("combobox").fill("sky")
    page.get_by_label("Confirm all 29").check()
    assert tab.look().state["undo"] is None
    press(page, "Enter")
    saved(page, "Renamed novel_01 to sky")
    assert (sizes(tab)["sky"], tab[stray]) == ((29, 29), ("novel_03", False))

    open_class(page, "red")
    press(page, "n")
    expect(page.get_by_role("combobox")).to_have_value("red")
    page.get_by_role("combobox").fill("rose")
    expect(page.locator(".effect")).to_contain_text("4 labels of yours will read rose")
    tab.rename("red", "ruby")
    press(page, "Enter")
    expect(page.locator("dialog").get_by_role("alert")).to_contain_text("renamed elsewhere")
    expect(page.get_by_role("combobox")).to_have_value("rose")


def test_a_split_leaves_given_labels_unless_the_user_moves_them(page, tab):
    yellows = [f"yellow{number:02}" for number in range(30)]
    tab.edit("suggest", *yellows, to="red")
    tab.edit("confirm", *yellows[:6])
    page.reload()
    expect(page.locator(".card")).to_have_count(3)
    open_class(page, "red", 48)
    press(page, "s")
    left, right = page.locator(".half").first, page.locator(".half").last
    expect(page.locator(".effect")).to_contain_text("Your labels stay as they are")
    sent = stem(tab, right.get_by_role("button").first)
    right.get_by_role("button").first.click()
    left.locator(f"[data-row='{tab.images['red00']['row']}']").click()
    expect(page.locator(".effect")).to_contain_text("1 label of yours will read novel_03")
    page.get_by_role("button", name="Split", exact=True).click()
    saved(page, "Split red into red and novel_03")
    assert [tab.look()[name] for name in (sent, "red01", "red02", "red03")] == [("red", True)] * 4
    assert (tab["red00"], sizes(tab)["novel_03"][0]) == (("novel_03", True), 26)


def test_a_move_takes_the_name_as_typed_and_says_what_it_overwrites(page, tab):
    tab.move("red29", "(junk)")
    page.goto(f"{page.url}#search=red")
    expect(page.locator(".tile .badge.junk")).to_have_count(1)
    expect(page.locator(".tile .badge.confirmed")).to_have_count(4)
    press(page, "Control+a", "m")
    page.get_by_role("combobox").fill("ree")
    expect(page.locator(".effect")).to_have_text(
        "Labels 25 images as the new class ree. "
        "Leaves 4 images that you labelled and 1 image marked as junk."
    )
    press(page, "Tab")
    expect(page.locator(".effect")).to_contain_text("Labels 25 images as green.")
    page.get_by_role("combobox").fill("GREEN")
    press(page, "Enter")
    saved(page, "Moved 25 images to green")
    assert (tab.look()["red00"][0], tab["red29"][0]) == ("red", "(junk)")


def test_keys_act_only_on_what_the_user_has_chosen_and_can_see(page, tab):
    open_class(page, "novel_01")
    press(page, "ArrowRight", "x")
    saved(page, "Marked 1 image as junk")
    press(page, "x")
    saved(page, re.compile("Select some images first"))
    expect(page.locator(".tile")).to_have_count(29)  # or the two clicks could meet two images
    page.locator(".tile").nth(3).click()
    page.locator(".tile").nth(3).click(delay=1, position={"x": 20, "y": 20})
    press(page, "x")
    expect(page.locator("#selected")).to_have_count(0)

    press(page, "a")
    expect(page.locator(".heading p")).to_have_text("119 images")
    press(page, "+", "+")
    for key in (" ", "Shift+ArrowRight"):
        press(page, "Escape", "Home")
        page.locator(".grid").evaluate("grid => (grid.scrollTop = 1500)")
        expect(page.locator(".tile.cursor")).to_have_count(0)
        press(page, "x", key)
        expect(page.locator("#selected")).to_have_text("1 selected")
        expect(page.locator(".tile[aria-selected=true]")).to_be_in_viewport()
    assert tab.look().state["junk"]["size"] == 1


def test_back_returns_to_the_same_place(page):
    press(page, "a")
    expect(page.locator(".heading p")).to_have_text("120 images")
    press(page, "+", "+", "u")
    expect(page.locator(".heading p")).to_have_text("112 images")
    press(page, "PageDown", "PageDown", "PageDown", " ")
    grid, chosen = page.locator(".grid"), page.locator(".tile[aria-selected=true]")
    row, top = chosen.get_attribute("data-row"), grid.evaluate("grid => grid.scrollTop")
    press(page, "l")
    expect(page.locator("h1")).to_have_text("Most similar to this image")
    page.go_back()
    expect(chosen).to_have_attribute("data-row", row)
    expect(grid).to_have_js_property("scrollTop", top)
    assert top > 0


def test_zoom_order_narrow_windows_and_other_keyboards(page, tab):
    tab.edit("suggest", "blue00", to="red")
    page.get_by_role("button", name="Largest first").click()
    known = page.get_by_role("region", name="Known").locator(".card")
    expect(known.first).to_have_attribute("data-name", "red")

    page.locator("body").dispatch_event("keydown", {"key": "ф", "code": "KeyA"})
    expect(page.locator(".heading p")).to_have_text("120 images")
    press(page, "Enter")
    picture = page.locator(".viewer img")
    width = picture.bounding_box()["width"]
    press(page, "z")
    expect(page.locator(".zoom.near")).to_be_visible()
    assert picture.bounding_box()["width"] == pytest.approx(3 * width)

    page.locator(".grip").hover()
    page.mouse.down()
    page.mouse.move(400, 300)
    page.mouse.up()
    expect(page.locator(".sidebar")).to_have_css("width", "400px")
    page.set_viewport_size({"width": 600, "height": 700})
    expect(page.get_by_role("button", name="Regroup")).to_be_in_viewport(ratio=1)
