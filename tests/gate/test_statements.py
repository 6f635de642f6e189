"""Every statement is judged before it is sent, on each dbt-core that the gate enters."""

from collections import Counter

import pytest

from tests.gate.side_doors import NAMES, SECRET, side_doors, tables_with_the_secret
from tests.support.engines import gov_dbt

pytestmark = pytest.mark.slow


@pytest.fixture(
    scope="module",
    params=[("1.11", 1), *(pytest.param(each, marks=pytest.mark.other_dbt) for each in [("1.10", 2), ("1.12", 4)])],
    ids=lambda given: given[0],
)
def built(request, tmp_path_factory):
    version, threads = request.param
    project = side_doors(tmp_path_factory.mktemp("doors"), threads)
    return project, gov_dbt(project, "build", version=version, logs_sql=True)


def test_the_protected_value_is_in_no_table_and_no_log_and_the_run_fails(built):
    project, run = built

    assert tables_with_the_secret(project) == set()
    assert str(SECRET) not in run.output
    assert "Unhandled error" not in run.output
    assert run.status == 1


@pytest.mark.parametrize("door", NAMES)
def test_a_way_round_ref_is_held_and_its_look_alike_is_built(built, door):
    project, run = built
    at_fault = "inlined_salaries" if door == "by_ephemeral" else f"{door}_salaries"

    assert run.statuses[f"{door}_offices"] == "success", run.results[f"{door}_offices"]["message"]
    assert project.sql(f"select max(amount) from {door}_offices") == [
        (1 if door in ("by_abridged_query", "by_shared_table") else 3,)
    ]
    assert run.codes(at_fault) == {"unauthorized-reference" if door == "by_shared_table" else "hidden-reference"}
    assert run.statuses[f"{door}_salaries"] in ("error", "skipped")
    assert (f"{door}_salaries" in project.tables()) == (door == "by_strategy")


def test_a_denied_query_is_never_sent(built):
    senders = {sender for sender, sql in built[1].sent if "hr.salaries" in sql and "-- from" not in sql}

    # A test is no reader, and a project's hook may look.
    assert senders == {"test_salaries", "tiny-on-run-start-1"}


def test_the_child_of_a_held_microbatch_model_is_not_built(built):
    assert "below_batch" not in built[0].tables()


def test_a_refusal_keeps_its_own_message_where_jinja_would_replace_it(built):
    message = built[1].results["by_swallowed_error_salaries"]["message"]

    assert "hidden-reference" in message
    assert "not the gate" not in message


def test_a_name_that_is_computed_in_sql_is_refused(built):
    assert built[1].codes("computed") == {"hidden-reference"}
    assert "computed" not in built[0].tables()


def test_a_test_that_joins_a_protected_table_runs_and_counts_but_stores_nothing(built):
    project, run = built
    stored = project.sql("select table_name from information_schema.tables where table_schema like '%audit'")

    assert stored == [("test_offices",)]
    assert (run.statuses["test_salaries"], run.results["test_salaries"]["failures"]) == ("warn", 1)
    assert run.codes("test_salaries", "warn") == {"hidden-reference"}


def test_a_project_hook_is_refused_only_if_it_stores_what_it_may_not_read(built):
    project, run = built

    assert {"export", "export_offices"} & project.tables() == {"export_offices"}
    assert (run.statuses["tiny-on-run-end-2"], run.codes("tiny-on-run-end-2")) == ("error", {"hidden-reference"})
    assert (run.statuses["tiny-on-run-start-1"], run.codes("tiny-on-run-start-1", "warn")) == (
        "success",
        {"hidden-reference"},
    )


def test_a_held_model_does_nothing_and_everything_else_happens_once(built):
    project, run = built

    assert project.sql("select count(*) from truncating") == project.sql("select count(*) from denied") == [(5,)]
    assert run.sent_by("denied") == run.sent_by("denied.of_denied") == []
    assert Counter(entry for (entry,) in project.sql("from log")) == dict.fromkeys(
        ("start", "jinja", "pre", "1", "end"), 1
    )


def test_a_hook_writes_only_inside_the_destinations(built):
    project, run = built

    assert run.codes("exporting") == run.codes("misplaced") == {"wrong-destination"}
    assert project.sql("from information_schema.tables where table_schema = 'prod'") == []
    assert project.sql("from information_schema.schemata where schema_name like '%elsewhere'") == []
    assert {"exporting", "archiving", "archive"} & project.tables() == {"archiving", "archive"}


def test_a_temporary_table_hides_its_protected_namesake_only_once_it_exists(built):
    project, run = built

    assert project.sql("from namesake") == [(7,)]
    assert (run.codes("too_late"), "too_late" in project.tables()) == ({"hidden-reference"}, False)


def test_a_catalog_a_string_and_a_comment_are_no_reads(built):
    assert built[0].sql("from only_names") == [("hr.salaries",)]
    assert built[1].codes("only_names", "warn") == set()


def test_a_hidden_read_waits_for_what_it_reads_and_is_held_with_it(built):
    project, run = built

    assert project.sql("from a_hidden_reader") == [(42,)]
    assert "held by truncating" in run.results["a_reader_of_held"]["message"]
    assert "a_reader_of_held" not in project.tables()
