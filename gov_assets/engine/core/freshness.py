"""Measures how fresh a source is."""

import contextlib
from typing import Any

from dbt.task.freshness import FreshnessRunner

from gov_assets.engine.core.session import Session
from gov_assets.model.table import Measurement


def measure(session: Session, source_id: str) -> Measurement:
    """With dbt's own code, and without the hooks that `dbt source freshness` runs."""
    source = session.manifest.sources[source_id]
    try:
        result = FreshnessRunner(session.config, session.adapter, source, 1, 1).execute(source, session.manifest)
    except Exception as error:
        return Measurement("unmeasured", reason=session.cause(error))
    status: Any = str(result.status)
    # dbt gives the year 1 for a null, whether or not there are rows.
    has_rows = _has_rows(session, source) if result.max_loaded_at.year == 1 and source.loaded_at_field else None
    return Measurement(status, result.age, result.max_loaded_at.isoformat(), has_rows=has_rows)


def _has_rows(session: Session, source: Any) -> bool | None:
    sql = f"select count(*) from {source.relation_name} where {source.freshness.filter or '1 = 1'}"
    with contextlib.suppress(Exception), session.adapter.connection_named(source.unique_id):
        return bool(session.adapter.execute(sql, fetch=True)[1][0][0])
    return None
