from types import SimpleNamespace

import pytest

from gov_assets.warehouses.bigquery.calls import Pace


def test_calls_that_come_at_once_are_spread_over_the_quota(monkeypatch):
    waits = []
    monkeypatch.setattr(
        "gov_assets.warehouses.bigquery.calls.time", SimpleNamespace(monotonic=lambda: 100.0, sleep=waits.append)
    )
    pace = Pace(per_second=4)
    for _ in range(5):
        pace.wait()
    assert waits == pytest.approx([0, 0.25, 0.5, 0.75, 1])
