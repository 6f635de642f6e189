"""The gate enters only a dbt whose methods its wrappers fit."""

import pytest
from dbt.task.base import BaseRunner
from dbt.task.runnable import GraphRunnableTask

from gov_assets.engine.core import patches


def call_runner(self, runner, span=None):
    return runner.run_with_hooks(span)


def safe_run_with_more(self, manifest, attempt):
    return self.compile_and_execute(manifest, attempt)


def safe_run_with_another(self, context):
    return self.compile_and_execute(context)


def test_an_added_argument_that_is_passed_on_is_no_obstacle(monkeypatch):
    monkeypatch.setattr(GraphRunnableTask, "call_runner", call_runner)

    assert patches.obstacle() is None


@pytest.mark.parametrize(
    ("method", "words"),
    [(safe_run_with_more, "now takes (self, manifest, attempt)"), (safe_run_with_another, "context")],
)
def test_an_argument_that_breaks_a_wrapper_is_an_obstacle(monkeypatch, method, words):
    monkeypatch.setattr(BaseRunner, "safe_run", method)

    assert words in patches.obstacle()
