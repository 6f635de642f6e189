"""Where the emulator's tables behave otherwise than BigQuery's. Each correction names its page in Google's docs."""

import threading

from local_bigquery.catalog import metadata, names, row_access, tables
from local_bigquery.engine import database
from local_bigquery.jobs import copy, query, runner
from local_bigquery.models import Table
from sqlglot import exp

_LAYOUT = ("schema", "timePartitioning", "rangePartitioning", "clustering", "tableConstraints")
_OPTIONS = ("description", "labels", "expirationTime", "requirePartitionFilter")
_run_statement, _forget, _table_of_policy = query._statement, tables.forget, row_access.table
_look_up = tables._lookup
_one_at_a_time = threading.RLock()
_changed_by_dml = set()


def run_copy(cursor, config, upload):
    """A copy or a clone has its source's schema, tags and row policies, and loses those of its destination.

    See "Create table clones: Access control" and "Using row-level security with other BigQuery features: Copy jobs".
    """
    source, to = tables.reference((config.sourceTables or [config.sourceTable])[0]), config.destinationTable
    if config.writeDisposition == "WRITE_APPEND" or "$" in source[2] + to.tableId:
        return copy.run(cursor, config, upload)
    destination = tables.reference(to)
    with _one_at_a_time:
        is_new, policies = not tables.exists(*destination), row_access.list_(*source)
        kept = tables.defaults(*destination) if is_new else tables.load(*destination).without(*_LAYOUT)
        brought = tables.load(*source).only(*_LAYOUT, *(_OPTIONS if is_new else ()))
        statistics = copy.run(cursor, config, upload)
        tables.record(*destination, kept.replace(**brought.dump(), lastModifiedTime=metadata.now()))
        row_access.delete(*destination)
        for policy in policies:
            row_access.save(*destination, policy)
    return statistics


def run_statement(cursor, tree, context, destination, config, dry_run, isolated):
    """DML changes `lastModifiedTime`, and replacing a table drops its row policies.

    See "REST Resource: tables" and "Use row-level security".
    """
    statistics = _run_statement(cursor, tree, context, destination, config, dry_run, isolated)
    is_replace = isinstance(tree, exp.Create) and tree.args.get("replace") and tree.args.get("kind") == "TABLE"
    is_dml = isinstance(tree, exp.Insert | exp.Update | exp.Delete | exp.Merge | exp.TruncateTable)
    if (is_replace or is_dml) and not dry_run:
        target = names.reference(tree.find(exp.Table), context.project_id, context.dataset_id or "")
        _changed_by_dml.update([tuple(target)] * is_dml)
        if is_replace:
            row_access.delete(*target)
        elif metadata.load(Table, *target):
            tables.annotate(target, Table(lastModifiedTime=metadata.now()))
    return statistics


def look_up(*table):
    """`numRows` leaves out deleted rows. See "REST Resource: tables"."""
    found = _look_up(*table)
    if found and found[0] == "TABLE" and table in _changed_by_dml:
        return found[0], database.fetch(f"SELECT count(*) FROM {tables.name(*table)}")[0][0]
    return found


def forget(*table):
    """Row policies go with their table."""
    row_access.delete(*table)
    _forget(*table)


def in_one_step(function):
    """An etag or an existing name is checked in the same step as the write, and nobody sees half of a copy."""

    def locked(*arguments, **keywords):
        with _one_at_a_time:
            return function(*arguments, **keywords)

    return locked


def correct() -> None:
    runner.HANDLERS["copy"], query._statement, tables.forget = run_copy, run_statement, forget
    tables._lookup = look_up
    tables.create, tables.update, tables.get = map(in_one_step, (tables.create, tables.update, tables.get))
    # The emulator cannot merge into a filtered table, and the filter TRUE hides nothing.
    predicate = row_access.predicate
    row_access.predicate = lambda *table: None if (found := predicate(*table)) == "(true)" else found
    # dbt quotes each part of a name.
    row_access.table = lambda name, *rest: _table_of_policy(name.replace("`", ""), *rest)
