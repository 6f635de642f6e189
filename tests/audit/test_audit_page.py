"""The HTML page in a browser that has no network."""

import random
import re
from datetime import date

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from gov_assets.explain.column import explain_column
from gov_assets.explain.tagged import Tagged
from gov_assets.model.alert_config import AlertsConfig, Match, Route
from gov_assets.model.config import AccessConfig, Config, Waiver
from gov_assets.model.finding import Waived
from gov_assets.model.project import Freshness, Group, Relation, TestSettings
from gov_assets.model.table import LiveColumn, LiveTable, Measurement, MissingTable
from tests.audit.audits import HOSTILE, NAMED, after, audited, facts_of, hostile_audit, stored_run
from tests.support.factories import PII, SECRET, column, model, node, project, source

pytestmark = pytest.mark.slow


TABS = (
    "Problems",
    "Sensitive columns",
    "Who may read",
    "Denied reads",
    "History",
    "Tables outside dbt",
    "Safeguards",
    "Weak spots",
    "Graph",
)
OPEN = {"authorize": "*"}
VIEW = OPEN | {"materialized": "view"}
LONG = "a_name_that_is_much_too_long_for_a_phone_" * 2
EMAIL = (LiveColumn("email", "STRING"),)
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
    assert found() == copies


def test_a_column_shows_every_input_and_every_tag(opened, shop):
    page = opened(shop, "#view=tags")
    page.get_by_role("link", name="people.mixed").first.click()

    expect(page.locator("section").first.locator("tbody td:first-child")).to_have_text(["pii", "secret"])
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
    expect(row(page, "scores").locator(".pill")).to_have_text(["unknown"])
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

    expect(page.locator("td").nth(2)).to_have_text(
        "Nodes whose name starts with fin_; today that is fin_costs and fin_sales. "
        "Also board, without permission: nothing can stop an exposure."
    )
    expect(page.locator("td").nth(3)).to_contain_text("group:cfo@acme.example, user:dbt@acme.example")
    page.get_by_role("link", name="ledger").click()
    expect(page.locator("aside")).to_contain_text("fin_costs and fin_sales")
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
    press(*["Tab"] * 8, "m", "i", "x", "Tab", "ArrowDown")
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


def test_nothing_sticks_out_on_a_phone(opened):
    failed = stored_run(
        1, failed={"model.shop.ledger": "Parser Error"}, held={"model.shop.fin_costs": "model.shop.ledger"}
    )
    page = opened(audited(*SHOP, live=after(failed, unmanaged={Relation("db", "main", LONG): LiveTable(EMAIL)})))
    sticking_out = """() => [...document.querySelectorAll("header *, main *:not(svg *)")]
        .filter((element) => element.getBoundingClientRect().right > 390).map((element) => element.outerHTML)"""
    views = ["summary", "problems", "tags", "readers", "denied", "history", "unmanaged", "safeguards", "flags"]
    views += ["graph&node=model.shop.people", f"column&node=model.shop.people&column={LONG}"]
    page.set_viewport_size({"width": 390, "height": 800})
    for view in views:
        page.evaluate(GO, f"#view={view}")
        assert page.evaluate(sticking_out) == [], view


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
    const arrows = all("svg path").map((path) => {
        const points = path.getAttribute("d").slice(1).split(/[ CL]/).map(Number);
        return [at(...points.slice(0, 2)), at(...points.slice(-2)), path.classList.contains("flow")];
    });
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
    expect(page.locator("path.denied")).to_have_count(2)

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
    expect(page.locator("aside")).to_contain_text("Nobody, since its meta.authorize is empty.")
    page.locator("svg a", has=page.get_by_text("m_10", exact=True)).click()
    expect(page.locator("aside h2")).to_have_text("m_10")
    page.go_back()
    expect(page.locator("aside h2")).to_have_text("m_5")


def test_users_text_stays_text(opened):
    page = opened(replace(hostile_audit(), selection=(HOSTILE,)))

    assert HOSTILE in page.locator("header p").text_content()
    for name in TABS[:-1]:
        tab(page, name)
        assert HOSTILE in page.locator("tbody").last.text_content()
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


USERS = source("users", columns=["id", column("email", tag=PII)], **OPEN)
COPY = model("copy", "select email from db.raw.users", reads=["users"], **OPEN)


def test_without_a_run_the_page_says_so_and_does_not_look_healthy(opened):
    top = opened(audited(USERS)).locator("main section").first

    expect(top).to_contain_text("No run is known for the target dev")
    expect(top).not_to_have_class(re.compile("good|bad"))


@pytest.mark.parametrize(
    ("table", "truth"),
    [
        (MissingTable(), "The table does not exist."),
        (LiveTable((LiveColumn("id", "INT64"),)), "The live table has no such column."),
        (LiveTable(EMAIL), "an earlier build may have copied it."),
    ],
)
def test_a_held_model_would_copy_the_value_and_has_not(opened, table, truth):
    page = opened(audited(USERS, COPY, live=after(tables={COPY.id: table})), "#view=tags")

    expect(row(page, "copy.email")).to_contain_text("would be copied here without its tag; the build is stopped.")
    expect(row(page, "copy.email")).to_contain_text(truth)
    assert "was copied" not in page.locator("main").inner_text()


def test_see_why_names_the_table_that_a_held_one_reads(opened):
    middle = model("middle", "select 1 as n from db.main.copy", reads=["copy"], **OPEN)
    last = model("last", "select n from db.main.middle", reads=["middle"], **OPEN)
    unrelated = model("unrelated", "select 1 as sum", contracted=True, columns=[column("id", "int")])
    page = opened(audited(USERS, COPY, middle, last, unrelated), "#view=graph&node=model.shop.last")
    page.get_by_role("link", name="See why").click()

    expect(page.locator("main section")).to_contain_text("because it reads middle, which depends on copy.")
    expect(page.locator("tbody tr")).to_contain_text(["Sensitive data is copied without its tag"])
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="middle").click()
    expect(page.locator("aside")).to_contain_text("would not be built because it reads copy.")


def test_a_selection_counts_the_denied_reads_that_it_lists(opened):
    vault, snoop = model("vault", "select 1 as id"), model("snoop", "select id from db.main.vault", reads=["vault"])
    page = opened(audited(vault, snoop, chosen={vault.id}))

    expect(row(page, "snoop may not read vault")).to_be_visible()
    page.get_by_role("link", name="1 Reads without permission").click()
    expect(page.locator("tbody tr")).to_contain_text(["snoop may not read vault"])


SALES = {"groups": {"sales": Group("sales", "Sales", ("sales@acme.io",))}}
TO_OWNER = AlertsConfig(routes=(Route("owner", Match(group="sales")),))
TO_URL = AlertsConfig(routes=(Route("json://127.0.0.1", Match(group="sales")),))


def owned(alerts, node=None):
    return audited(node or model("a", group="sales", **OPEN), config=Config(alerts=alerts), **SALES)


@pytest.mark.parametrize(
    ("before", "remedy", "followed"),
    [
        (
            lambda: audited(model("a", access="public", **OPEN)),
            "Remove access: public",
            lambda: audited(model("a", **OPEN)),
        ),
        (lambda: owned(AlertsConfig()), "the group's own URL", lambda: owned(TO_URL)),
        (lambda: owned(TO_OWNER), "set alerts.email", lambda: owned(replace(TO_OWNER, email="mailtos://127.0.0.1"))),
        (
            lambda: owned(TO_URL, source("a", meta={"owner": "Sales"} | OPEN)),
            "Set meta.group",
            lambda: owned(TO_URL, source("a", meta={"owner": "Sales", "group": "sales"} | OPEN)),
        ),
        (
            lambda: audited(model("a", grants={"select": ["x"]}), adapter="duckdb"),
            "Remove grants",
            lambda: audited(model("a"), adapter="duckdb"),
        ),
    ],
)
def test_following_a_remedy_ends_the_complaint(opened, before, remedy, followed):
    expect(opened(before(), "#view=safeguards&outcome=nothing").locator(".remedy")).to_contain_text(remedy)

    page = opened(followed(), "#view=safeguards&outcome=nothing")
    expect(page.get_by_role("status")).to_have_text("0 of 0 shown")
    if "grants" in remedy:
        tab(page, "Summary")
        assert "Set grants" not in page.locator("main").inner_text()


# What could mislead: a line that touches a box on its way, a line without an arrowhead, a name that cannot be read.
MISLEADING = """() => {
    const all = (selector) => [...document.querySelectorAll(selector)];
    const boxes = all("svg rect").map((rect) => rect.getBBox());
    const crossing = all("svg path").filter((path) => {
        for (let at = 2; at < path.getTotalLength() - 2; at += 12) {
            const { x, y } = path.getPointAtLength(at);
            if (boxes.some((b) => x > b.x && x < b.x + b.width && y > b.y - 3 && y < b.y + b.height + 3)) return true;
        }
    });
    const headless = all("svg path").filter((path) =>
        !document.querySelector(`marker${getComputedStyle(path).markerEnd.match(/#[\\w-]+/)} polygon`));
    const tiny = all("svg text").filter((text) => text.getBoundingClientRect().height < 9);
    return [crossing.length, headless.length, tiny.length, all("svg path").length];
}"""


@pytest.mark.parametrize(("width", "models"), [(1440, 12), (390, 12), (390, 45)])
def test_no_edge_of_the_graph_can_be_misread(opened, browser, width, models):
    """The larger graph has a layer that is folded. Both have a cycle, through a read without ref()."""
    rng, nodes = random.Random(models), [model("m0", "select id from db.main.m9", **OPEN)]
    for number in range(1, models):
        reads = {nodes[min(number - 1, 9)].name, rng.choice(nodes[:9]).name}
        nodes.append(model(f"m{number}", "select 1 as id", reads=sorted(reads), **OPEN))
    audit = audited(*nodes)
    browser.set_viewport_size({"width": width, "height": 800})

    assert any(edge.hidden for edge in audit.edges)
    assert opened(audit, "#view=graph").evaluate(MISLEADING) == [0, 0, 0, len(audit.edges)]


def test_back_returns_to_the_same_place_in_a_list(opened):
    page = opened(audited(*(model(f"m{number:03}") for number in range(150))), "#view=readers")
    page.get_by_role("button", name="Show more").click()
    link = page.get_by_role("link", name="m130")
    link.scroll_into_view_if_needed()
    place = link.bounding_box()
    link.click()
    expect(page.locator("aside h2")).to_have_text("m130")
    page.go_back()

    expect(link).to_be_focused()
    assert (link.bounding_box(), page.evaluate("scrollY") > 2000) == (place, True)
    page.go_forward()
    expect(page.locator("aside h2")).to_be_in_viewport()
    page.go_back()
    expect(link).to_be_in_viewport()


@pytest.mark.parametrize("query", ["customers email", "the customer's e-mails", "EMAIL dim_customers"])
def test_a_search_finds_a_column_by_its_table_and_an_earlier_name(opened, query):
    staged = model("staged", "select email as address from db.raw.users", reads=["users"], **VIEW)
    customers = model("dim_customers", "select address as contact from db.main.staged", reads=["staged"], **VIEW)
    page = opened(audited(USERS, staged, customers), "#view=tags")

    page.get_by_label("Search").fill(query)
    expect(page.locator("tbody td:first-child")).to_have_text(
        ["dim_customers.contact", "staged.address", "raw.users.email"]
    )
    tab(page, "Graph")
    page.get_by_label("Find a table").fill(query)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="dim_customers.contact")).to_be_visible()


def test_a_value_is_followed_into_a_hooks_copy_an_exposure_and_a_table_outside_dbt(opened):
    hook = "create table db.backup.mails as select email as mail from db.main.copy"
    hooked = replace(COPY, columns=(column("email", tag=PII),), hook_sql=(hook,), raw_hooks=(hook,))
    waiver = Waiver("untagged-copy", "copy", "for the auditors", date(2999, 3, 31))
    nodes, live = (
        (USERS, hooked, node("exposure", "board", reads=["copy"])),
        after(unmanaged={Relation("db", "main", "old"): LiveTable(EMAIL)}),
    )
    page = opened(audited(*nodes, config=replace(NAMED, waivers=(waiver,)), live=live), "#view=tags&q=users+email")

    found = {"raw.users.email", "copy.email", "db.backup.mails.mail", "board", "db.main.old.email"}
    assert set(page.locator("tbody td:first-child").all_text_contents()) == found
    page.get_by_role("link", name="raw.users.email").first.click()
    expect(row(page, "db.backup.mails")).to_contain_text("A waiver allows it: for the auditors (until 2999-03-31).")
    assert set(page.locator("svg a title").all_text_contents()) == found
    stopped = row(opened(audited(*nodes), "#view=tags"), "db.backup.mails")
    expect(stopped).to_contain_text("would copy the value here. The build is stopped.")


def test_the_history_has_each_hold_waiver_and_override_of_a_period(opened):
    waived = Waived(
        code="x",
        check="",
        severity="error",
        node=COPY.id,
        message="m",
        reason="until the rewrite",
        expires="2999-01-01",
    )
    runs = [
        stored_run(100, waived=(waived,), held={"model.shop.gone": "model.shop.gone"}),
        stored_run(20, waived=(waived,), by="release-bot", overrides={USERS.id: "the loader is being moved"}),
        stored_run(2, waived=(waived,), built=(COPY.id,)),
    ]
    page, day = opened(audited(USERS, COPY, live=after(*runs)), "#view=history"), f"{runs[1].time:%Y-%m-%d}"
    kinds = page.locator("tbody .pill")

    expect(kinds).to_have_text(["waiver", "override", "held"])
    expect(row(page, "override")).to_contain_text(
        re.compile(f"{day}.*raw.users.*release-bot.*the loader is being moved")
    )
    expect(row(page, "waiver")).to_contain_text(re.compile(r"3 runs.*until the rewrite \(until 2999-01-01\)"))
    page.get_by_label("Period").select_option("Last 7 days")
    expect(kinds).to_have_text(["waiver"])
    page.get_by_label("From").fill(day)
    page.locator("#to").fill(day)
    page.reload()
    expect(page.locator("#extent")).to_contain_text("1 run in this period")
    expect(page.locator("tbody td:nth-child(4)")).to_have_text(["release-bot", "release-bot"])
    page.get_by_label("Kind of event").select_option("Overrides")
    expect(kinds).to_have_text(["override"])
