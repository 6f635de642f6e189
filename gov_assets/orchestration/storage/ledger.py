"""The ledger as a run needs it. A copy is kept in the instance, so that no run reads all the runs before it."""

import contextlib
from datetime import UTC, datetime, timedelta

from dagster import DagsterInstance
from msgspec import Struct

from gov_assets.alerts.packing import pack, unpack
from gov_assets.model.errors import GovError
from gov_assets.orchestration.storage import private
from gov_assets.orchestration.storage.history import runs_in
from gov_assets.orchestration.storage.run_log import stored_reports
from gov_assets.record.ledger import LEDGER_VERSION, Ledger

# A database can show a run's end late, so the newest runs are read again next time.
_SETTLED_AFTER = timedelta(seconds=60)
# The most runs to read where there is no copy yet, and where the instance cannot keep one.
_FIRST_TIME, _EVERY_TIME = 1000, 100


class _Copy(Struct):
    """The ledger of the runs that ended before `until`. Any run's copy is right, so two may be written at once."""

    ledger: Ledger
    until: datetime | None = None
    version: int = LEDGER_VERSION


def ledger_so_far(instance: DagsterInstance, project: str, target: str, run_id: str) -> Ledger:
    """With what the running run, `run_id`, has stored by now. That comes last."""
    key, can_keep = f"gov_assets/ledger/{project}/{target}", private.has_value_store(instance)
    copy, now = _Copy(Ledger()), datetime.now(UTC).replace(microsecond=0)
    if can_keep and (text := private.get_value(instance, key)):
        with contextlib.suppress(GovError):
            copy = unpack(text, _Copy, LEDGER_VERSION)
    limit = None if copy.until else _FIRST_TIME if can_keep else _EVERY_TIME
    until, recent = max(now - _SETTLED_AFTER, copy.until or now - _SETTLED_AFTER), []
    # Trouble with earlier runs must not cost this run its report. They are tried again next time.
    try:
        for run in runs_in([instance], project, copy.until, limit, leave_out=run_id):
            for report in (report for report in run.reports if report.target == target):
                if run.time and run.time < until:
                    copy.ledger.add(report, run.last_active or run.time)
                else:
                    recent.append((report, run.last_active or run.time or now))
    except GovError:
        can_keep = False
    if can_keep:
        private.set_value(instance, key, pack(_Copy(copy.ledger, until)))
    # An earlier step of this run may have built something, too.
    own, _ = stored_reports(instance, run_id, project)
    recent += [(report, now) for _, report in own if report.target == target and report.complete]
    for report, time in recent:
        copy.ledger.add(report, time)
    return copy.ledger
