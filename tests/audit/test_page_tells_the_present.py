"""The audit page says what is true now, and an auditor can take all of it away."""

import csv
import re

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from gov_assets.model.config import Waiver
from gov_assets.model.finding import AUTHORIZATION, SOURCE_FRESHNESS, finding
from gov_assets.model.project import Freshness, Relation
from gov_assets.model.table import LiveColumn, LiveTable, Measurement
from tests.audit.audits import NAMED, after, audited, stored_run
from tests.support.factories import PII, SECRET, column, data_test, model, node, source

pytestmark = pytest.mark.slow

OPEN = {"authorize": "*"}
EVENTS = source("events", freshness=Freshness(error_after=3600, loaded_at="at"), **OPEN)
DAILY = model("daily", "select 1 as id from db.raw.events", reads=["events"], **OPEN)
SHOP = (EVENTS, DAILY, node("exposure", "board", reads=["daily"]))
BUILT = {"built": (DAILY.id,)}
STALE = finding("stale-source", EVENTS.id, "raw.events is 5 days old.", "", check=SOURCE_FRESHNESS)
FRESH, OLD = ({"freshness": {EVENTS.id: each}} for each in (Measurement("pass", 1), Measurement("error", 5 * 86400)))


@pytest.mark.parametrize(
    "fault", [STALE, finding("unauthorized-reference", DAILY.id, "daily may not.", "", check=AUTHORIZATION)]
)
def test_a_cause_that_is_gone_leaves_its_tables_waiting(opened, fault):
    live = after(stored_run(2, **BUILT), stored_run(1, findings=(fault,), held={DAILY.id: fault.node}))
    audit = audited(*SHOP, known=FRESH, live=live)
    top = opened(audit).locator(".verdict.mixed")

    expect(top.get_by_role("heading")).to_contain_text("1 table waits for a build")
    expect(top.locator(".incidents")).to_contain_text("is gone")
    assert audit.readers_see[DAILY.id].state == "waiting"


def test_a_source_that_was_not_measured_is_not_taken_for_reloaded():
    live = after(stored_run(2, **BUILT), stored_run(1, findings=(STALE,), held={DAILY.id: EVENTS.id}))

    assert audited(*SHOP, live=live).readers_see[DAILY.id].state == "held"


@pytest.mark.parametrize(
    ("run", "known", "says"),
    [
        ({}, OLD, "raw.events is 5 days old"),
        ({"findings": (replace(STALE, severity="warn"),), "overrides": {EVENTS.id: "Late."}}, FRESH, "was stale"),
    ],
)
def test_a_dashboard_on_a_stale_source_is_named_with_its_age(opened, run, known, says):
    page = opened(audited(*SHOP, known=known, live=after(stored_run(3, **BUILT, **run))))

    expect(page.locator("#affected")).to_contain_text(re.compile(f"board.*built 3 days ago.*{says}"))


def test_runs_that_have_stopped_are_a_warning(opened):
    page = opened(audited(*SHOP, known=FRESH, live=after(*(stored_run(days, **BUILT) for days in (122, 121, 120)))))

    expect(page.locator(".verdict.mixed h2")).to_contain_text("Runs have stopped: the last build was 120 days ago.")


USERS = source("users", columns=[column("email", tag=PII), column("phone", tag=PII), column("pay", tag=SECRET)], **OPEN)
HOOK = "create table db.backup.mails as select email as mail from db.main.staged"
PEOPLE = (
    USERS,
    model(
        "staged",
        "select email, phone, pay from db.raw.users",
        reads=["users"],
        hook_sql=(HOOK,),
        raw_hooks=(HOOK,),
        **OPEN,
    ),
    model(
        "customers",
        "select email as contact, concat(phone, pay) as mixed from db.main.staged",
        reads=["staged"],
        **OPEN,
    ),
)
KEPT = ("customers", "customers__version_20260101_000000", "customers__unpublished_20260101_000000")
COPIES = {"db.backup.mails.mail", "db.main.export.email", *(f"db.main__candidate.{name}.contact" for name in KEPT)}


@pytest.fixture(scope="module")
def people():
    tables = {Relation("db", "main__candidate", name): LiveTable((LiveColumn("contact", "STRING"),)) for name in KEPT}
    tables[Relation("db", "main", "export")] = LiveTable((LiveColumn("email", "STRING"),))
    codes = (("untagged-copy", "staged"), ("missing-policy-tag", "staged"), ("missing-policy-tag", "customers"))
    waivers = tuple(Waiver(code, name, "known", stored_run(-99).time.date()) for code, name in codes)
    return audited(*PEOPLE, config=replace(NAMED, waivers=waivers), live=after(unmanaged=tables))


def test_the_search_the_column_and_the_flow_all_have_every_copy(opened, people):
    page = opened(people, "#view=tags&q=customers+email")
    found = set(page.locator("tbody td:first-child").all_text_contents())
    assert found == COPIES | {"raw.users.email", "staged.email", "customers.contact"}

    page.get_by_role("link", name="customers.contact", exact=True).first.click()
    expect(page.locator("#elsewhere tr", has_text="__version_")).to_contain_text("an earlier version of customers")
    assert set(page.locator("#elsewhere td:first-child").all_text_contents()) == COPIES

    boxes = opened(people, "#view=graph&show=tag:pii").locator("svg a title").all_text_contents()
    assert set(boxes) >= {name.rpartition(".")[0] for name in COPIES}


def test_the_number_of_unprotected_columns_is_the_same_everywhere(opened, people):
    page = opened(people)
    link = page.get_by_role("link", name="Nothing protects")
    number = re.search(r"\d+", link.text_content())[0]

    expect(page.locator(".tiles a", has_text="not protected").locator("b")).to_have_text(number)
    link.click()
    expect(page.get_by_role("status")).to_have_text(f"{number} of {number} shown")
    expect(page.locator("tbody")).to_contain_text("db.backup.mails")


def test_a_slip_in_the_sql_is_called_one(opened):
    sql = "-- Who they are.\n\nselct id, email\nfrom db.raw.users"
    page = opened(audited(USERS, model("slip", sql, reads=["users"], **OPEN)))

    expect(page.locator(".verdict tbody tr")).to_contain_text(re.compile("models/slip.sql:3.*SQL does not parse"))


def test_the_printout_and_the_download_have_the_whole_period(opened):
    long = "The first sentence. " + "And more. " * 20 + "The last word."
    faults = tuple(finding("x", f"model.shop.m{number}", long, "") for number in range(150))
    runs = (stored_run(40, findings=faults[:1]), stored_run(2, findings=faults, overrides={EVENTS.id: '=1+1, "so"'}))
    page = opened(audited(*SHOP, live=after(*runs)), "#view=history")
    page.get_by_label("Period").select_option("Last 7 days")

    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    rows = list(csv.DictReader(download.value.path().read_text(encoding="utf-8").splitlines()))
    assert ({row["run"] for row in rows}, len(rows)) == ({"run2"}, 151)
    assert [row["reason"] for row in rows if row["kind"] == "override"] == ['\'=1+1, "so"']

    page.evaluate("addEventListener('beforeprint', () => { window.printed = main.cloneNode(true); })")
    page.pdf()
    printed = page.evaluate("['tbody tr', 'details'].map((kind) => printed.querySelectorAll(kind).length)")
    assert (printed, page.evaluate("printed.textContent").count("The last word.")) == ([151, 0], 150)
    expect(page.locator("tbody tr")).to_have_count(100)


def test_a_published_table_that_is_gone_is_a_warning():
    audit = audited(*SHOP, known=FRESH, live=after(stored_run(0, **BUILT), has_table={DAILY.id: False}))

    assert (audit.production.health, audit.production.notes, len(audit.production.exposures)) == ("warning", (), 1)
    assert "the warehouse has no table of its name now" in audit.readers_see[DAILY.id].why


def test_a_table_whose_tests_a_stopped_run_never_finished_is_not_current():
    test, live = data_test("unique_id", "daily"), after(stored_run(0, **BUILT))
    live.past.remembered.add(test.id)

    audit = audited(*SHOP, test, known=FRESH, live=live)

    assert (audit.production.health, audit.readers_see[DAILY.id].state) == ("warning", "unknown")
