"""Headless Chromium, for the report's tests, its benchmark and its screenshot."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")  # The lightest first.


def find_chromium() -> str | None:
    return next(filter(None, map(shutil.which, _PROGRAMS)), None)


@contextmanager
def chromium() -> Iterator[Browser]:
    if not (program := find_chromium()):
        raise OSError("This needs Chromium on the PATH. On Debian: apt-get install chromium-headless-shell")
    flags = ["--disable-gpu"]  # Else a machine without one emulates it, which is slower than drawing directly.
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=flags) as browser:
        yield browser
