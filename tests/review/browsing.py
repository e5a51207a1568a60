"""What the tests in a browser have in common."""

from playwright.sync_api import expect

expect.set_options(timeout=60_000)

# A toast lasts six seconds, which a busy machine could miss. No other timer is as long.
KEEP_TOASTS = """{
  const later = setTimeout;
  window.setTimeout = (act, delay, ...rest) => delay !== 6000 && later(act, delay, ...rest);
}"""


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
