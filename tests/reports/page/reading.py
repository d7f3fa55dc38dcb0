"""What a reader of the page sees and does."""

import base64
import io

from PIL import Image
from playwright.sync_api import expect

PHONE = {"width": 360, "height": 720}


def names(page):
    return page.locator(".name:visible")


def opened(page):
    return page.locator(".model[open] .name")


def row(page, name):
    return page.locator(".model").filter(has=page.locator(".name").get_by_text(name, exact=True))


def unfold(page, name):
    """Returns the model's evidence."""
    model = row(page, name)
    if model.get_attribute("open") is None:
        model.locator(".name").click()
    return model.locator(".evidence")


def unfold_all(page):
    while page.locator("details:not([open]), details:not(:has(> :nth-child(2)))").count():
        page.locator("details").evaluate_all("all => all.forEach((one) => one.open = true)")


def tile(page, title):
    return page.locator(".tile", has_text=title)


def jpeg(width=8, height=6):
    file = io.BytesIO()
    Image.new("RGB", (width, height)).save(file, "JPEG")
    return base64.b64encode(file.getvalue()).decode()


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def copied(page, button):
    """What the button puts on the clipboard, as pasting it shows."""
    button.click()
    expect(page.locator(".copy:focus")).to_have_count(1)
    page.evaluate("document.body.append(Object.assign(document.createElement('textarea'), {id: 'pad'}))")
    page.locator("#pad").press("Control+v")
    return page.locator("#pad").evaluate("pad => (pad.remove(), pad.value)")
