"""A small dbt project of our own, built in scratch schemas of the user's warehouse."""

import contextlib
import json
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from gov_assets.dbt.invoke import Dbt, Invocation
from gov_assets.dbt.profile import PROFILES_FILE
from gov_assets.engine.client import work_on_tables
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node
from gov_assets.settings.files import load_yaml
from gov_assets.warehouses.base import Access, Warehouse
from gov_assets.warehouses.candidates import CANDIDATE
from gov_assets.warehouses.kinds import PROBES, kind_of
from gov_assets.workspace.workspace import Workspace

KINDS = {"a_table": "table", "a_view": "view", "an_increment": "incremental"}
# Its post-hook gives it a row policy.
HOOKED = "a_hooked_table"

_NAME = "gov_doctor"
_KEEPS = {"table": {"keep_versions": 1}}
_NO_STEP = {"step": 0, "id": 0}
_FINDINGS = "governance.json"
# dbt takes these relative to the project, which here is another folder.
_FILE_KEYS = ("path", "keyfile", "private_key_path", "sslcert", "sslkey", "sslrootcert")
_ROW = """
select cast({{ var('id') }} as {{ dbt.type_int() }}) as id, cast('x' as {{ dbt.type_string() }}) as secret,
  current_date as day_built
{%- if is_incremental() %} from (select count(*) as n from {{ this }}) as so_far {% endif %}
"""
_MACROS = """
{% macro named(name) %}{{ return(api.Relation.create(target.database, target.schema, name)) }}{% endmacro %}

{% macro look() %}
  {% set seen = {} %}
  {% for name in var('names') if execute and adapter.get_relation(target.database, target.schema, name) %}
    {% set rows = run_query('select id from ' ~ named(name) ~ ' order by id') %}
    {% do seen.update({name: rows.columns[0].values() | map('int') | list}) %}
  {% endfor %}
  {% if seen | length == var('names') | length %}{% set table = named('a_table') %}
    {% do seen.update(facts=[FACTS]) %}
  {% endif %}
  {% do log('gov_doctor saw ' ~ tojson(seen), info=true) %}
{% endmacro %}

{% macro clean_up() %}
  {% for schema in (target.schema ~ 'CANDIDATE', target.schema) %}
    {% do adapter.drop_schema(api.Relation.create(target.database, schema)) %}
  {% endfor %}
{% endmacro %}
"""


class TrialBuild(NamedTuple):
    # dbt's message for each model, test or hook that did not succeed, and the gate's findings.
    problems: Mapping[str, str]
    findings: list[dict[str, Any]]
    # The ids that a reader finds in each model. A null is 0.
    rows: Mapping[str, list[int]]
    # Whether each of the warehouse's own facts holds.
    facts: list[bool]

    def found(self, code: str, name: str = "") -> list[str]:
        return [item["message"] for item in self.findings if item["code"] == code and item["node"].endswith(name)]


class Trial:
    def __init__(self, workspace: Workspace, folder: Path, tag: str | None) -> None:
        self.kind = kind_of(workspace.target.adapter)
        self.schema = f"{_NAME}_{secrets.token_hex(4)}"
        self._folder = folder
        self._dbt = Dbt(None, folder, folder, _NAME, "trial", {}, folder / "cache")
        self._write(self._files(tag) | {PROFILES_FILE: self._profile(workspace)})

    def _write(self, files: Mapping[str, object]) -> None:
        for name, content in files.items():
            (self._folder / name).parent.mkdir(exist_ok=True)
            (self._folder / name).write_text(content if isinstance(content, str) else yaml.safe_dump(content), "utf-8")

    def _profile(self, workspace: Workspace) -> object:
        """As the user wrote it, so that a secret in a variable stays there."""
        target = workspace.target
        output = dict(load_yaml(workspace.dbt.profiles_dir / PROFILES_FILE)[target.profile]["outputs"][target.name])
        for key in (key for key in _FILE_KEYS if target.settings.get(key)):
            path = str(target.settings[key])
            if path.startswith(":memory:"):
                output[key] = str(self._folder / "trial.duckdb")
            elif ":" not in path[2:]:
                output[key] = str(file := workspace.root / Path(path).expanduser())
                if not file.parent.is_dir():
                    raise GovError(f"the `{key}` of the target {target.name} is in a folder that does not exist.")
        output["dataset" if "dataset" in output else "schema"] = self.schema
        return {_NAME: {"outputs": {"trial": output}}}

    def _files(self, tag: str | None) -> dict[str, object]:
        probe = PROBES[self.kind.adapter]
        secret = {"name": "secret", "description": "Made up."} | ({"policy_tags": [tag]} if tag else {})
        models: list[dict[str, object]] = [
            {
                "name": name,
                "config": {
                    "materialized": kind,
                    **({} if kind == "view" else probe.config),
                    "meta": _KEEPS.get(kind, {}),
                },
                "columns": [{"name": "id", "data_tests": ["not_null"]}, *([secret] if name != "a_view" else [])],
            }
            for name, kind in KINDS.items()
        ]
        own_policy = [sql.replace("TABLE", "{{ this }}") for sql in probe.row_policy if "TABLE" in sql]
        tested = [{"name": "id", "data_tests": ["not_null"]}]
        models.append({"name": HOOKED, "config": {"materialized": "table", "post_hook": own_policy}, "columns": tested})
        by_hand = [sql.replace("TABLE", "{{ named(var('secured')) }}") for sql in probe.row_policy]
        hooks = [f"{{% if var('step') == 2 %}}{sql}{{% endif %}}" for sql in by_hand]
        variables = {"names": list(KINDS), "secured": self.secured}
        project = {
            "name": _NAME,
            "profile": _NAME,
            "vars": variables,
            "on-run-start": hooks,
            "on-run-end": "{{ look() }}",
        }
        return {f"models/{name}.sql": _ROW for name in KINDS} | {
            f"models/{HOOKED}.sql": "select 1 as id",
            "dbt_project.yml": project | {"models": {"+persist_docs": {"columns": self.kind.has_policy_tags}}},
            "models/schema.yml": {"models": models},
            "macros/trial.sql": _MACROS.replace("FACTS", ", ".join(probe.facts.values())).replace(
                "CANDIDATE", CANDIDATE
            ),
            "governance.yml": {"authorization": {"default": "allow"}},
        }

    @property
    def secured(self) -> str:
        """The model that gets a row policy by hand. Only a swap in a transaction carries one over to a new table."""
        return "a_table" if self.kind.drops_views_with_table else "an_increment"

    @property
    def warehouse(self) -> Warehouse:
        assert self.kind.open
        return self.kind.open(Access(self._dbt.target.settings, self._folder))

    def node(self, name: str, suffix: str = "") -> Node:
        settings = self._dbt.target.settings
        database = str(settings.get("database") or settings.get("project") or settings.get("dbname") or "")
        return Node(id=name, kind="model", name=name, package=_NAME, database=database, schema=self.schema + suffix)

    def build(self, step: int, new_id: int | None) -> TrialBuild:
        variables = json.dumps({"step": step, "id": "null" if new_id is None else new_id})
        # On Snowflake, the policy that it uses is only made in the second step.
        without = ("--exclude", HOOKED) if step == 1 else ()
        with self._dbt.run("build", "--vars", variables, *without, environ=_WITHOUT_PROJECTS_SETTINGS) as run:
            seen = _seen(run)
            if not run.path(_FINDINGS).exists() or not run.path("run_results.json").exists():
                raise run.failure()
            results, findings = (json.loads(run.path(name).read_bytes()) for name in ("run_results.json", _FINDINGS))
        failed = (result for result in results["results"] if result["status"] in ("error", "fail"))
        problems = {
            r["unique_id"].split(".")[2]: " ".join(self._dbt.scrubbed(str(r["message"])).split()) for r in failed
        }
        return TrialBuild(problems, findings["findings"], seen, seen.pop("facts", []))

    def roll_back(self, name: str) -> list[int] | None:
        """Returns the ids that a reader finds afterwards."""
        workspace = Workspace(self._folder, self._folder, "trial", _NAME, variables=_NO_STEP)
        list(work_on_tables(workspace, "roll_back", nodes=(f"model.{_NAME}.{name}",)))
        with self._dbt.run("run-operation", "look", "--vars", json.dumps(_NO_STEP)) as run:
            return _seen(run).get(name)

    def clean_up(self) -> None:
        with self._dbt.run("run-operation", "clean_up", "--vars", json.dumps(_NO_STEP)) as run:
            if run.finish() != 0:
                raise run.failure()


def _seen(run: Invocation) -> dict[str, Any]:
    said = (event.message.partition("gov_doctor saw ")[2] for event in run.events())
    return dict(json.loads([text for text in ("{}", *said) if text][-1]))


# What the user's environment says about their own project must not choose or defer the trial's models.
_WITHOUT_PROJECTS_SETTINGS = {
    f"DBT_{engine}{name}": "false"
    for engine in ("", "ENGINE_")
    for name in ("DEFER", "FAIL_FAST", "FULL_REFRESH", "EMPTY", "WARN_ERROR", "STORE_FAILURES")
}


@contextlib.contextmanager
def scratch_trial(workspace: Workspace, tag: str | None) -> Iterator[Trial]:
    """The folder holds a copy of the target's settings, and only this user can open it."""
    with tempfile.TemporaryDirectory(prefix="gov-doctor-") as folder, workspace.exclusive():
        try:
            trial = Trial(workspace, Path(folder), tag)
        except OSError as error:
            raise GovError(f"the trial project could not be written: {error.strerror}") from None
        yield trial
