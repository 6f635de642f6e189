"""One round of alerting: load the memory, take in runs, send what is due. The sensor and `gov build` share it."""

import logging
import os
import time
from collections.abc import Callable, Set

from dagster import AssetKey, DagsterInstance

from gov_assets.alerts.alert import Outcome
from gov_assets.alerts.collect import alerting_problem, collect, finished, unfinished_run
from gov_assets.alerts.dispatch import Dispatch
from gov_assets.alerts.memory import STATE_VERSION, AlertState, Memory, Position
from gov_assets.alerts.packing import pack, unpack
from gov_assets.alerts.transport import Transport
from gov_assets.model.alert_config import AlertsConfig
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.model.run import RunReport
from gov_assets.orchestration.alerting.runs import ended_runs, outcome_of
from gov_assets.orchestration.alerting.store import AlertStore, Busy, InstanceStore
from gov_assets.orchestration.storage.private import has_value_store

# A new sensor looks this far back: enough for the runs that began with it, and no replay of history.
_LOOK_BACK = 24 * 3600
_MAX_POSITIONS = 20
_COMMAND_SECONDS = 300


class Round:
    def __init__(
        self,
        instance: DagsterInstance,
        store: AlertStore,
        config: AlertsConfig,
        project: str,
        log: logging.Logger,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._instance, self._store, self._project, self._log, self._clock = instance, store, project, log, clock
        self._stored = store.read()
        self._incidents: list[str] = []
        self._memory = Memory(self._load(), config, os.environ)
        self._dispatch = Dispatch(self._memory, Transport(project, config, os.environ, log), self._save, clock)
        self._memory.review(clock())
        for incident in self._incidents:
            self._memory.observe(Outcome(None, clock(), (alerting_problem(project, incident),)), clock())

    @property
    def sent(self) -> int:
        return self._dispatch.sent

    def take_run(self, run_id: str, ended_at: float, asset_keys: Set[AssetKey] = frozenset()) -> None:
        if run_id not in self._memory.state.runs:
            outcome = outcome_of(self._instance, run_id, ended_at, self._project, asset_keys)
            if outcome:
                self._memory.observe(outcome, self._clock())

    def take_reports(self, run_id: str, reports: list[RunReport]) -> None:
        """Of one step of a run that goes on, and whose other steps may come here too."""
        run = self._instance.get_run_by_id(run_id)
        alerts, evaluated = collect(reports)
        if run and all(report.complete for report in reports):
            evaluated |= finished(run.job_name, reports)
        elif run:
            alerts.append(unfinished_run(self._project, run.job_name, reports, cancelled=False))
        state = self._memory.state
        state.runs = [each for each in state.runs if each != run_id]
        self._memory.observe(Outcome(run_id, self._clock(), tuple(alerts), evaluated), self._clock())

    def take_new_runs(self, reader: str, asset_keys: Set[AssetKey], seconds: float) -> None:
        """The runs that have ended since `reader` last looked, as many as there is time for."""
        stop, now = time.monotonic() + seconds, self._clock()
        positions = self._memory.state.positions
        if reader not in positions:
            positions[reader] = Position(since=now - _LOOK_BACK)
            if len(positions) > _MAX_POSITIONS:
                del positions[next(iter(positions))]
        for index, (run_id, ended_at) in enumerate(ended_runs(self._instance, positions[reader], now)):
            if index and time.monotonic() > stop:
                break
            self.take_run(run_id, ended_at, asset_keys)

    def send(self, seconds: float, *, back_off: bool = True) -> list[str]:
        """Returns the problems."""
        self._save()
        for warning in self._memory.warnings:
            self._log.warning("%s.", warning)
        self._dispatch.run(seconds, back_off=back_off)
        return [*self._incidents, *self._dispatch.problems()]

    def _load(self) -> AlertState:
        if not self._stored:
            return AlertState()
        try:
            return unpack(self._stored, AlertState, STATE_VERSION)
        except GovError as error:
            place = self._store.set_aside(self._stored)
            self._incidents.append(
                f"The memory of alerts cannot be read: {error}. It is kept {place}. "
                "Alerting goes on from the runs of the last day, so open faults may be sent again."
            )
            return AlertState()

    def _save(self) -> None:
        text = pack(self._memory.state)
        if text != self._stored:
            self._store.write(text)
            self._stored = text


def mark_start(store: AlertStore, reader: str, now: float) -> None:
    """Notes when a new sensor began, for the case that its settings are broken for longer than it looks back."""
    if not store.read():
        store.write(pack(AlertState(positions={reader: Position(since=now - _LOOK_BACK)})))


def deliver_run(instance: DagsterInstance, run_id: str, config: Config, project: str) -> list[str]:
    """Sends a finished run's alerts, and those that still wait from earlier runs. Returns the problems."""
    record = instance.get_run_record_by_id(run_id)
    ended_at = record.end_time if record and record.end_time else time.time()
    return _deliver(instance, run_id, config, project, lambda alerting: alerting.take_run(run_id, ended_at))


def deliver_reports(
    instance: DagsterInstance, run_id: str, config: Config, project: str, reports: list[RunReport]
) -> list[str]:
    """For a step that has no sensor to leave them to."""
    return _deliver(instance, run_id, config, project, lambda alerting: alerting.take_reports(run_id, reports))


def _deliver(
    instance: DagsterInstance, run_id: str, config: Config, project: str, take: Callable[[Round], None]
) -> list[str]:
    if not has_value_store(instance):
        return ["This Dagster instance keeps its memory of alerts in the sensor, which will deliver this run."]
    store = InstanceStore(instance, project)
    try:
        with store.leased(wait=True):
            alerting = Round(instance, store, config.alerts, project, logging.getLogger("gov_assets.alerts"))
            take(alerting)
            # There may be no later tick, so a receiver that was down is tried now.
            return alerting.send(_COMMAND_SECONDS, back_off=False)
    except Busy as error:
        return [f"The alerts of run {run_id} may not have been sent: {error}."]
