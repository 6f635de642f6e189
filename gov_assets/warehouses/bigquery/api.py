"""The few BigQuery calls in use, on raw resources."""

import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

from google.cloud.bigquery import Client, DatasetReference, QueryJobConfig, Table, TableReference

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.warehouses.base import DeniedError, UnansweredError
from gov_assets.warehouses.bigquery.calls import ChangedError, Service
from gov_assets.warehouses.bigquery.schema import Resource, is_leaf, is_protected, set_tag, tag_of, tags_of, walk_fields

_EDIT_ATTEMPTS = 5
_PAGE_SIZE = 1000
_PASSING_FAILURES = ("backendError", "internalError", "rateLimitExceeded", "jobBackendError", "jobInternalError")
# Between two looks at a running job, in seconds.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 3
# The client's own retries last ten minutes. Its signatures do not admit None, which switches them off.
_NO_RETRY: Resource = {"retry": None}


class BigQueryApi(Service[Client]):
    title = "BigQuery"

    @property
    def project(self) -> str:
        """The one that runs the queries, and so the one that a name without a project is in."""
        return str(self._call(lambda client: client.project))

    def get_table(self, relation: Relation) -> Resource:
        reference = _reference(relation)
        table = self._call(lambda client: client.get_table(reference, timeout=self._settings.timeout, **_NO_RETRY))
        return table.to_api_repr()

    def get_routine(self, relation: Relation) -> Resource:
        return self._get(f"{DatasetReference(relation.database, relation.schema).path}/routines/{relation.table}")

    def dataset_location(self, project: str, dataset: str) -> str | None:
        reference = DatasetReference(project, dataset)
        found = self._call(lambda client: client.get_dataset(reference, timeout=self._settings.timeout, **_NO_RETRY))
        return str(found.location) if found.location else None

    def list_tables(self, project: str, dataset: str) -> dict[str, int]:
        """Creation times by table name."""
        return {name: int(table.get("creationTime", 0)) for name, table in self.listing(project, dataset).items()}

    def listing(self, project: str, dataset: str) -> dict[str, Resource]:
        """Each table's entry in the dataset's list, by its name."""
        reference = DatasetReference(project, dataset)
        options = {"page_size": _PAGE_SIZE, "timeout": self._settings.timeout, **_NO_RETRY}
        tables = self._call(lambda client: list[Any](client.list_tables(reference, **options)))
        return {table.table_id: table.to_api_repr() for table in tables}

    def dataset_access(self, project: str, dataset: str) -> list[Resource] | None:
        """None if the answer leaves it out. Only version 3 has the conditions."""
        return self._get(DatasetReference(project, dataset).path, accessPolicyVersion=3).get("access")

    def table_bindings(self, relation: Relation) -> list[Resource]:
        options = {"timeout": self._settings.timeout, **_NO_RETRY}
        policy = self._call(lambda client: client.get_iam_policy(_reference(relation), **options), is_iam=True)
        return list(policy.bindings)

    def row_policies(self, relation: Relation) -> list[str]:
        names, token = list[str](), dict[str, str]()
        while True:
            page = self._get(f"{_reference(relation).path}/rowAccessPolicies", pageSize=_PAGE_SIZE, **token)
            names += [policy["rowAccessPolicyReference"]["policyId"] for policy in page.get("rowAccessPolicies", ())]
            if not page.get("nextPageToken"):
                return names
            token = {"pageToken": page["nextPageToken"]}

    def dry_run(self, sql: str) -> list[Resource]:
        """The fields of a query's result."""
        options = {"timeout": self._settings.timeout, "job_retry": None, **_NO_RETRY}
        job = self._call(lambda client: client.query(sql, QueryJobConfig(dry_run=True), **options))
        if not job.schema:
            raise GovError("BigQuery's dry run gave no columns")
        return [field.to_api_repr() for field in job.schema]

    def edit_table(self, relation: Relation, edit: Callable[[Resource], None]) -> tuple[Resource, Resource]:
        """Lets `edit` change a copy of the resource and patches what differs. Returns the table before and after.

        When somebody else changed the table meanwhile, it is read and edited again, so neither change is lost.
        """
        first = current = self.get_table(relation)
        for _ in range(_EDIT_ATTEMPTS):
            wanted = deepcopy(current)
            edit(wanted)
            changed = [key for key in wanted if wanted[key] != current.get(key)]
            try:
                return first, self._patch(wanted, changed) if changed else current
            except ChangedError:
                current = self.get_table(relation)
        raise GovError(f"{relation} changed {_EDIT_ATTEMPTS} times while it was being updated; try again")

    def add_tags(self, relation: Relation, tags: Mapping[str, str]) -> tuple[str, ...]:
        """Sets each tag whose leaf field has none, and returns those fields. One with a data policy can take no tag."""
        wanted = {path.lower(): tag for path, tag in tags.items()}

        def add_missing(table: Resource) -> None:
            for path, field in walk_fields(table):
                if path.lower() in wanted and is_leaf(field) and not tag_of(field) and not is_protected(field):
                    set_tag(field, wanted[path.lower()])

        before, after = self.edit_table(relation, add_missing)
        gained = {path.lower() for path in tags_of(after).keys() - tags_of(before).keys()}
        return tuple(path for path in tags if path.lower() in gained)

    def _patch(self, resource: Resource, keys: list[str]) -> Resource:
        table = Table.from_api_repr(resource)
        options = {"timeout": self._settings.timeout, **_NO_RETRY}
        return self._call(lambda client: client.update_table(table, keys, **options)).to_api_repr()

    def request(self, method: str, path: str, body: Resource | None = None, etag: str | None = None) -> Resource:
        options = {"data": body, "headers": {"If-Match": etag} if etag else None, "timeout": self._settings.timeout}
        return dict(self._call(lambda client: client._connection.api_request(method, path, **options)) or {})

    def run_job(self, configuration: Resource, location: str | None = None) -> Resource:
        """Waits for its end. A job that has failed for a passing reason is run again, which needs a new id."""
        for attempt in range(self._settings.retries + 1):
            time.sleep(attempt * self._settings.pause)
            job = self._run_job(configuration, location)
            failure = job["status"].get("errorResult")
            if not failure:
                return job
            if failure.get("reason") not in _PASSING_FAILURES:
                break
        kind = DeniedError if failure.get("reason") == "accessDenied" else GovError
        raise kind(f"BigQuery's job failed: {' '.join(str(failure.get('message')).split())}")

    def _run_job(self, configuration: Resource, location: str | None) -> Resource:
        """The job's id is ours, so a request that is sent again starts no second job."""
        client = self._call(lambda client: client)
        location = location or client.location
        reference = {"projectId": client.project, "jobId": f"gov_assets_{uuid.uuid4().hex}", "location": location}
        job, jobs = Resource(), f"/projects/{client.project}/jobs"
        with suppress(ChangedError):
            job = self.request("POST", jobs, {"jobReference": reference, "configuration": configuration})
        where, pause = {"location": job.get("jobReference", reference).get("location") or ""}, _FIRST_PAUSE
        while job.get("status", {}).get("state") != "DONE":
            time.sleep(pause := min(1.5 * pause, _LONGEST_PAUSE))
            try:
                job = self._get(f"{jobs}/{reference['jobId']}", **where)
            except GovError as error:
                raise UnansweredError(str(error)) from None
        return job

    def query(self, sql: str, most_bytes: int | None) -> list[tuple[Any, ...]]:
        config = QueryJobConfig(maximum_bytes_billed=most_bytes) if most_bytes else QueryJobConfig()
        options = {"timeout": self._settings.timeout, "job_retry": None, **_NO_RETRY}
        job = self._call(lambda client: client.query(sql, config, **options))
        return self._call(lambda _: [tuple(row.values()) for row in job.result(job_retry=None, **_NO_RETRY)])

    def _get(self, path: str, **parameters: object) -> Resource:
        """For what the client has no method or no argument for."""
        options = {"query_params": parameters, "timeout": self._settings.timeout}
        return dict(self._call(lambda client: client._connection.api_request("GET", path, **options)))


def _reference(relation: Relation) -> TableReference:
    return TableReference(DatasetReference(relation.database, relation.schema), relation.table)
