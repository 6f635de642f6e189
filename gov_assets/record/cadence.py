"""Whether builds have stopped coming. A schedule that nobody runs any more leaves no failed run to say so."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise

_RUNS_COMPARED = 15
# The least silence that counts: on a schedule, for builds that anything else starts, and with too few to compare.
_ON_A_SCHEDULE, _OTHERWISE, _WITHOUT_A_PATTERN = timedelta(hours=1), timedelta(days=4), timedelta(days=8)


def have_stopped(builds: Sequence[datetime], scheduled: Sequence[datetime], now: datetime) -> bool:
    """Whether it has been silent for over twice the longest recent pause. `scheduled` are among `builds`."""
    if not builds:
        return False
    times, least = (scheduled, _ON_A_SCHEDULE) if len(scheduled) > 2 else (builds, _OTHERWISE)
    pauses = [later - earlier for earlier, later in pairwise(times[-_RUNS_COMPARED:])]
    limit = max(2 * max(pauses), least) if len(pauses) > 1 else _WITHOUT_A_PATTERN
    return now - builds[-1] > limit
