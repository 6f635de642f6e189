"""The audit page in a browser that has no network."""

import pytest

from gov_assets.audit.page import as_html
from tests.support.browser import browser_page


@pytest.fixture(scope="module")
def browser():
    with browser_page(offline=True) as page:
        page.troubles = []
        page.on("pageerror", lambda error: page.troubles.append(error))
        page.on("console", lambda message: page.troubles.append(message.text))
        page.on("request", lambda request: request.is_navigation_request() or page.troubles.append(request.url))
        yield page


@pytest.fixture
def opened(browser, tmp_path):
    """Opens an audit, or the HTML that `gov audit` has printed."""

    def open_page(audit, address=""):
        file = tmp_path / f"audit{len(list(tmp_path.glob('audit*.html')))}.html"
        file.write_text(audit if isinstance(audit, str) else as_html(audit), encoding="utf-8")
        browser.goto(file.as_uri() + address)
        return browser

    browser.set_viewport_size({"width": 1440, "height": 900})
    browser.troubles.clear()
    yield open_page
    assert browser.troubles == []
