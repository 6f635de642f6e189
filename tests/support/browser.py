"""A page in the Chromium on PATH."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

# Without these, Chromium calls Google's servers as it starts.
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def browser_page(**options):
    """`options` are those of Playwright's `new_page`, such as `offline=True`."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("this test needs `chromium` on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=_FLAGS)
        try:
            yield browser.new_page(**{"viewport": {"width": 1440, "height": 900}} | options)
        finally:
            browser.close()
