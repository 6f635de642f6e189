"""The HTML page in a browser that has no network."""

import random
import re

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from gov_assets.model.config import AccessConfig
from gov_assets.model.project import Freshness, TestSettings
from gov_assets.model.table import Measurement
from gov_assets.review.audit.page import as_html
from gov_assets.review.explain.column import explain_column
from gov_assets.review.tagged import Tagged
from tests.review.audits import HOSTILE, NAMED, audited, facts_of, hostile_audit
from tests.support.browser import browser_page
from tests.support.factories import PII, SECRET, column, model, node, project, source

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
    def open_page(audit, address=""):
        (tmp_path / "audit.html").write_text(as_html(audit), encoding="utf-8")
        browser.goto((tmp_path / "audit.html").as_uri() + address)
        return browser

    yield open_page
    assert browser.troubles == []


TABS = ("Problems", "Sensitive columns", "Who may read", "Denied reads", "Safeguards", "Weak spots", "Graph")
OPEN = {"authorize": "*"}
VIEW = OPEN | {"materialized": "view"}
LONG = "a_name_that_is_much_too_long_for_a_phone_" * 2
SHOP = (
    source(
        "users",
        columns=["id", column("email", tag=PII), column("phone", tag=PII), column("pay", tag=SECRET)],
        freshness=Freshness(error_after=3600, loaded_at="at"),
        **OPEN,
    ),
    source("clock", freshness=Freshness(error_after=3600, loaded_at="current_timestamp"), **OPEN),
    model("staged", "select id, email as address, phone, pay from db.raw.users", reads=["users"], **VIEW),
    model(
        "people",
        f"select address as {LONG}, concat(address, phone, pay) as mixed, md5(address) as digest from db.main.staged",
        reads=["staged"],
        columns=[column("digest", meta={"declassified": "It is salted."})],
        **VIEW,
    ),
    model("scores", reads=["staged"], language="python", **OPEN),
    model("ledger", "select 1 as id", authorize=[{"name": "fin_.*"}], grants={"select": ["group:cfo@acme.example"]}),
    model("fin_costs", "select id from db.main.ledger", reads=["ledger"], **OPEN),
    model("fin_sales", "select 1 as sum", contracted=True, columns=[column("id", "int")], **OPEN),
    node("exposure", "board", reads=["ledger"]),
    node("test", "few_gaps", reads=["ledger"], test=TestSettings(attached_to="model.shop.ledger", error_if=">1000")),
)


@pytest.fixture(scope="module")
def shop():
    return audited(*SHOP)


def tab(page, name):
    page.get_by_role("navigation").get_by_text(name).click()
    expect(page.locator("nav [aria-current]")).to_have_text(name)


def row(page, text):
    return page.locator("tbody tr", has_text=text)


def test_a_broken_contract_and_a_stale_source_are_on_top(opened):
    known = {"freshness": {"source.shop.raw.users": Measurement("error", 5 * 86400)}}
    top = opened(audited(*SHOP, known=known)).locator("main section").first

    expect(top.get_by_role("heading")).to_contain_text("4 tables would not be built")
    expect(row(top, "raw.users is 5 days old")).to_contain_text("stops the build")
    expect(row(top, "fin_sales would lack the column id")).to_contain_text("stops the build")


def test_the_summary_says_what_was_not_evaluated_and_when_and_has_the_remedies(opened, shop):
    page = opened(shop)

    expect(page.locator("header")).to_contain_text(f"{shop.made_at:%Y-%m-%d %H:%M} UTC. It covers the whole project.")
    gaps = page.locator("main section").nth(1).get_by_role("listitem")
    expect(gaps.filter(has_text="Whether the sources are fresh")).to_contain_text("raw.users")
    expect(gaps.filter(has_text="Whether dbt's tests pass")).to_contain_text("ledger")
    expect(row(page, "so it always looks fresh")).to_contain_text("What to do: Set loaded_at_field")


def test_a_search_finds_renamed_copies_and_is_kept_in_the_address(opened, shop):
    page = opened(shop, "#view=tags")
    copies = {"raw.users.email", "staged.address", f"people.{LONG}", "people.mixed", "people.digest", "scores"}

    def found():
        return set(page.locator("tbody td:first-child a").all_text_contents())

    page.get_by_label("Search").fill("email")
    assert found() == copies
    page.get_by_label("Search").fill("Address")
    page.get_by_label("Tag").select_option("pii")
    page.reload()
    expect(page.get_by_label("Search")).to_have_value("Address")
    expect(page.get_by_label("Tag")).to_have_value("pii")
    assert found() == copies - {"raw.users.email"}


def test_a_column_shows_every_input_and_every_tag(opened, shop):
    page = opened(shop, "#view=tags")
    page.get_by_role("link", name="people.mixed").first.click()

    expect(page.locator("section tbody td:first-child")).to_have_text(["pii", "secret"])
    expect(page.locator(".chain")).to_have_text(
        [
            "raw.users.email → staged.address → people.mixed",
            "raw.users.phone → staged.phone → people.mixed",
            "raw.users.pay → staged.pay → people.mixed",
        ]
    )


def test_a_declassified_column_has_its_reason_and_a_python_model_is_unknown(opened, shop):
    page = opened(shop, "#view=tags")

    expect(row(page, "people.digest")).to_contain_text("Declassified: It is salted.")
    expect(row(page, "scores").locator(".pill")).to_have_text(["unknown", "unknown"])
    row(page, "scores").get_by_role("link", name="scores").first.click()
    expect(page.locator("aside")).to_contain_text("Any of its columns may hold the value")


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("raw.clock", "always looks fresh"),
        ("few_gaps", "holds nothing until 1,001 or more rows fail"),
        ("against board", "It keeps reading the table, and nobody is told"),
    ],
)
def test_a_safeguard_that_does_not_block_says_what_happens(opened, shop, name, truth):
    found = row(opened(shop, "#view=safeguards"), name)

    expect(found.locator(".pill")).to_have_text("does nothing")
    expect(found).to_contain_text(re.compile(f"{truth}.*What to do"))


def test_readers_are_named_and_so_are_people_where_access_is_on(opened):
    config = replace(NAMED, access=AccessConfig(always=("user:dbt@acme.example",)))
    page = opened(audited(*SHOP, config=config), "#view=readers&q=ledger")

    expect(page.locator("td").nth(2)).to_have_text("fin_costs, fin_sales")
    expect(page.locator("td").nth(3)).to_contain_text("group:cfo@acme.example, user:dbt@acme.example")
    page.get_by_role("link", name="ledger").click()
    expect(page.locator("aside")).to_contain_text("fin_costs, fin_sales")
    assert "fin_.*" not in page.locator("aside").inner_text()


def test_a_selection_is_marked_as_partial_on_every_view(opened):
    page = opened(replace(audited(*SHOP, chosen={"model.shop.people"}), selection=("people",)), "#view=tags&q=email")

    assert page.title().startswith("Partial audit")
    expect(page.locator("header")).to_contain_text("Partial: it covers only --select people")
    expect(page.locator("tbody tr")).to_have_count(3)


def test_the_keyboard_never_loses_its_place(opened, shop):
    page = opened(shop)
    focused = page.locator(":focus")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("Tab", "Tab", "Tab", "Enter")
    expect(page.get_by_label("Protection")).to_be_visible()
    expect(focused).to_have_text("Sensitive columns")
    press(*["Tab"] * 6, "m", "i", "x", "Tab", "ArrowDown")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_label("Tag")).to_be_focused()
    press("Tab", "Tab", "Tab", "Enter")
    expect(page.get_by_role("heading", name="people.mixed")).to_be_focused()

    page.locator("svg").focus()
    before = page.locator("svg > g").get_attribute("transform")
    press("ArrowRight")
    assert page.locator("svg > g").get_attribute("transform") != before
    press("Tab", "Tab", "Enter")
    expect(page.get_by_role("heading", name="staged.address")).to_be_focused()


def test_nothing_sticks_out_on_a_phone(opened, shop):
    page = opened(shop)
    sticking_out = """() => [...document.querySelectorAll("header *, main *:not(svg *)")]
        .filter((element) => element.getBoundingClientRect().right > 390).map((element) => element.outerHTML)"""
    views = ["summary", "problems", "tags", "readers", "denied", "safeguards", "flags"]
    views += ["graph&node=model.shop.people", f"column&node=model.shop.people&column={LONG}"]
    page.set_viewport_size({"width": 390, "height": 800})
    try:
        for view in views:
            page.evaluate(GO, f"#view={view}")
            assert page.evaluate(sticking_out) == [], view
    finally:
        page.set_viewport_size({"width": 1440, "height": 900})


GO = """(hash) => new Promise((done) => {
    addEventListener("hashchange", () => setTimeout(done), { once: true });
    location.hash = hash;
})"""
# The arrows are read from the drawing itself, by the boxes at which each curve starts and ends.
DRAWN = """() => {
    const all = (selector) => [...document.querySelectorAll(selector)];
    const at = (x, y) => all("svg rect").find((rect) => {
        const box = rect.getBBox();
        return Math.abs(box.y + box.height / 2 - y) < 1 && x >= box.x && x <= box.x + box.width;
    }).previousSibling.textContent;
    const arrows = all("svg path").flatMap((path) => path.getAttribute("d").split("M").slice(1).map((curve) => {
        const points = curve.split(/[ C]/).map(Number);
        return [at(points[0], points[1]), at(points[6], points[7]), path.classList.contains("flow")];
    }));
    const texts = (selector) => all(selector).map((element) => element.textContent);
    return [arrows, texts(".chain"), texts("#gaps a")];
}"""


def random_project(seed):
    """Copies, renames, mixtures, structs, joins and declassified columns, with a Python model among them."""
    rng = random.Random(seed)
    leaves = {"users": ["id", "email", "phone", "pay"]}
    nodes = [SHOP[0]]
    for name in (f"m{number}" for number in range(7)):
        left, right = rng.choices(nodes, k=2)
        known = [f"{alias}.{leaf}" for alias, read in (("l", left), ("r", right)) for leaf in leaves[read.name]]
        shapes = rng.choices(["{} as c{n}", "concat({}, {}) as c{n}", "struct({} as x, {} as y) as c{n}"], k=3)
        selected = [shape.format(*rng.choices(known, k=2), n=n) for n, shape in enumerate(shapes)]
        leaves[name] = [f"c{n}{'.x' * shape.startswith('struct')}" for n, shape in enumerate(shapes)]
        sql = f"select {', '.join(selected)} from {left.relation_name} l, {right.relation_name} r"
        declared = rng.choice([[], [column("c0", meta={"declassified": "why"})], [column(leaves[name][1], tag=SECRET)]])
        reads = {left.name: None, right.name: None}
        nodes.append(model(name, sql, reads=reads, columns=declared, materialized=rng.choice(["table", "view"])))
    return [*nodes, model("script", reads=[rng.choice(nodes).name], language="python")]


@pytest.mark.parametrize("seed", range(4))
def test_each_columns_graph_has_the_paths_of_gov_explain(opened, seed):
    nodes = random_project(seed)
    shop, audit = project(*nodes), audited(*nodes)
    tags, page = Tagged(shop, facts_of(shop)), opened(audit)
    columns = sorted({(item.node, item.column) for item in audit.inventory if item.column})

    def name(field):
        return f"{shop.label(field.node)}.{field.column}"

    assert len(columns) > 10
    for node_id, path in columns:
        page.evaluate(GO, f"#view=column&node={node_id}&column={path}")
        arrows, chains, gaps = page.evaluate(DRAWN)
        story = explain_column(tags, shop.nodes[node_id], path)

        steps = {(name(step.source), name(step.into), step.copied) for step in (*story.comes_from, *story.flows)}
        assert sorted(map(tuple, arrows)) == sorted(steps)
        assert gaps == list(map(shop.label, story.unknown))
        if not story.declassified:
            assert chains == [" → ".join(map(name, way)) for tag in story.tags for way in tag.chains if len(way) > 1]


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

    tab(page, "Denied reads")
    expect(rows).to_contain_text(["m_10 may not read m_5", "m_11 may not read m_5"])
    page.get_by_role("link", name="Draw them").click()
    expect(boxes).to_have_count(3)
    assert page.locator("path.denied").get_attribute("d").count("M") == 2

    tab(page, "Sensitive columns")
    page.get_by_role("link", name="Draw its flow").click()
    expect(boxes).to_have_count(12)

    tab(page, "Graph")
    expect(boxes).to_have_count(2001)
    fitted = page.locator("svg > g").get_attribute("transform")
    page.get_by_label("Zoom in").click()
    expect(page.locator("svg > g")).not_to_have_attribute("transform", fitted)
    page.get_by_label("Find a table").fill("m_5")
    page.keyboard.press("Enter")
    expect(page.locator("aside")).to_contain_text("None in this project")
    page.locator("svg a", has=page.get_by_text("m_10", exact=True)).click()
    expect(page.locator("aside h2")).to_have_text("m_10")
    page.go_back()
    expect(page.locator("aside h2")).to_have_text("m_5")


def test_users_text_stays_text(opened):
    page = opened(replace(hostile_audit(), selection=(HOSTILE,)))

    assert HOSTILE in page.locator("header p").text_content()
    for name in TABS[:-1]:
        tab(page, name)
        assert HOSTILE in page.locator("tbody").text_content()
        assert page.locator("img").count() == 0
    tab(page, "Who may read")
    page.locator("tbody a").first.click()
    expect(page.locator("aside h2")).to_be_visible()
    assert page.locator("aside h2").text_content() == page.locator("aside p.message").text_content() == HOSTILE
    assert page.locator("img").count() == 0


def test_every_view_of_an_empty_project_opens(opened):
    page = opened(audited(), "#view=column&node=constructor")

    expect(page.get_by_role("heading", level=2)).to_have_text("This audit has no such column")
    for name in TABS:
        tab(page, name)
        expect(page.get_by_role("status")).to_contain_text("0 of 0")
