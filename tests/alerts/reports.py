"""Small run reports, and what alerting makes of them."""

import logging

import msgspec

from gov_assets.alerts.alert import Message, Notice, Outcome
from gov_assets.alerts.collect import collect
from gov_assets.alerts.transport import Transport
from gov_assets.checks.catalog import CODES
from gov_assets.model.alert_config import AlertsConfig
from gov_assets.model.finding import finding as plain_finding
from gov_assets.model.run import NodeSummary, RunReport, TestResult

ORDERS, USERS, RAW = "model.shop.orders", "model.shop.users", "source.shop.raw.events"
NODES = {
    ORDERS: NodeSummary(
        label="orders",
        group="sales",
        owner_name="Sales analytics",
        owner_emails=("sales@example.com",),
        tags=("daily",),
        downstream=("revenue",),
        downstream_count=3,
    ),
    USERS: NodeSummary(label="users", group="crm", owner_emails=("crm@example.com",)),
    RAW: NodeSummary(label="raw.events"),
}


def settings(**keys):
    return msgspec.convert(keys, AlertsConfig)


def result(status="warn", name="positive", nodes=(ORDERS,), **fields):
    return TestResult(**{"id": f"test.shop.{name}", "failures": 7} | fields, name=name, status=status, nodes=nodes)


def report(*tests, **fields):
    return RunReport(**{"project": "shop", "target": "prod", "nodes": NODES} | fields, tests=tests)


def outcome(run_id, ended_at, *reports):
    alerts, evaluated = collect(reports)
    return Outcome(run_id, ended_at, tuple(alerts), evaluated)


def message(run_report, change="new"):
    return Message(run_id="run-1", notices=tuple(Notice(change, alert) for alert in collect([run_report])[0]))


def transport(config, **environ):
    return Transport("shop", config, environ, logging.getLogger("alerts"))


def finding(code, *arguments, **keywords):
    return plain_finding(code, *arguments, check=CODES[code].check, **keywords)
