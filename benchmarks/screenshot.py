"""Picture a report: the top of its overview, and below it the conversations that its answer leads to."""

import argparse
import io
from pathlib import Path

from PIL import Image

from benchmarks.browser import chromium

WIDTH, CHAT_HEIGHT, GAP = 1280, 950, 15


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()

    with chromium() as browser:
        page = browser.new_page(viewport={"width": WIDTH, "height": CHAT_HEIGHT})
        page.goto(args.report.resolve().as_uri())
        height = GAP + page.locator(".cards > .card").first.evaluate("card => card.getBoundingClientRect().bottom")
        shots = [page.screenshot(full_page=True, clip={"x": 0, "y": 0, "width": WIDTH, "height": height})]
        page.locator(".button.primary").dispatch_event("click")
        page.locator(".chat.open").wait_for()
        shots.append(page.screenshot())

    top, bottom = (Image.open(io.BytesIO(shot)) for shot in shots)
    picture = Image.new("RGB", (WIDTH, top.height + bottom.height))
    picture.paste(top)
    picture.paste(bottom, (0, top.height))
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(args.picture, optimize=True)


if __name__ == "__main__":
    main()
