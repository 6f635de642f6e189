"""The HTML page in a browser that has no network."""

import pytest
from playwright.sync_api import expect

from gov_assets.review.audit.page import as_html
from tests.review.audits import HOSTILE, audited, hostile_audit
from tests.support.browser import browser_page
from tests.support.factories import PII, column, model, source

pytestmark = pytest.mark.slow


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
    def open_page(audit):
        (tmp_path / "audit.html").write_text(as_html(audit), encoding="utf-8")
        browser.goto((tmp_path / "audit.html").as_uri())
        return browser

    yield open_page
    assert browser.troubles == []


def tab(page, name):
    page.get_by_role("navigation").get_by_text(name).click()
    expect(page.locator("nav [aria-current]")).to_have_text(name)


def two_thousand_models():
    """A binary tree below one source. The tag runs down the left edge, and m_5 admits nobody."""
    nodes = [source("users", authorize="*", columns=["id", column("email", tag=PII)])]
    for number in range(1, 2001):
        parent = nodes[number // 2]
        sql = f"select id{', email' * (number.bit_count() == 1)} from {parent.relation_name}"
        nodes.append(model(f"m_{number}", sql, reads=[parent.name], authorize=[] if number == 5 else "*"))
    return nodes


def test_the_page_is_usable_at_two_thousand_models(opened):
    page = opened(audited(*two_thousand_models()))
    boxes, rows = page.locator("svg a"), page.locator("tbody tr")

    page.get_by_role("link", name="No owner").click()
    expect(page.get_by_role("status")).to_have_text("100 of 2,000 shown")
    page.get_by_role("button", name="Show more").click()
    expect(rows).to_have_count(200)
    page.get_by_label("Search").fill("m_1999")
    expect(rows).to_have_count(1)

    tab(page, "Denied edges")
    expect(rows).to_contain_text(["m_10 may not read m_5", "m_11 may not read m_5"])
    page.get_by_role("link", name="Draw them").click()
    expect(boxes).to_have_count(3)
    assert page.locator("path.denied").get_attribute("d").count("M") == 2

    tab(page, "Policy tags")
    expect(rows.filter(has_text="m_2.email").first).to_contain_text("raw.users.email → m_1.email")
    page.get_by_role("link", name="Draw its flow").click()
    expect(boxes).to_have_count(12)

    tab(page, "Graph")
    expect(boxes).to_have_count(2001)
    fitted = page.locator("svg > g").get_attribute("transform")
    page.get_by_label("Zoom in").click()
    expect(page.locator("svg > g")).not_to_have_attribute("transform", fitted)
    page.get_by_label("Find a node").fill("m_5")
    page.keyboard.press("Enter")
    expect(page.locator("aside")).to_contain_text("nobody: it has an empty meta.authorize")
    page.locator("svg a", has=page.get_by_text("m_10", exact=True)).click()
    expect(page.locator("aside h2")).to_have_text("m_10")
    page.go_back()
    expect(page.locator("aside h2")).to_have_text("m_5")


def test_users_text_stays_text(opened):
    page = opened(hostile_audit())

    for name in ("Safeguards", "Flags", "Denied edges", "Policy tags"):
        tab(page, name)
        assert HOSTILE in page.locator("tbody").text_content()
        assert page.locator("img").count() == 0
    page.locator("tbody a").first.click()
    expect(page.locator("aside h2")).to_be_visible()
    assert page.locator("aside h2").text_content() == HOSTILE
    assert page.locator("img").count() == 0


def test_every_view_of_an_empty_project_opens(opened):
    page = opened(audited())

    for name in ("Safeguards", "Flags", "Denied edges", "Policy tags", "Graph"):
        tab(page, name)
        expect(page.get_by_role("status")).to_contain_text("0 of 0")
