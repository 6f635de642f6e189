"""Whether a policy tag restricts anybody, and who may read it. Data Catalog and BigQuery's data policies tell."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import grpc
from google.api_core.client_options import ClientOptions
from google.cloud.bigquery_datapolicies_v1 import DataPolicyServiceClient
from google.cloud.datacatalog_v1 import PolicyTagManagerClient, Taxonomy
from google.protobuf.json_format import MessageToDict

from gov_assets.model.errors import GovError
from gov_assets.model.readers import Grant, Readers, TagAccess
from gov_assets.model.table import MissingTable, UnreadableTable
from gov_assets.model.tags import tag_key
from gov_assets.warehouses.base import Access, attempt
from gov_assets.warehouses.bigquery.calls import RetrySettings, Service
from gov_assets.warehouses.bigquery.client import create_credentials, signing_in
from gov_assets.warehouses.bigquery.iam import tag_grants

Answer = TypeVar("Answer")

EMULATOR_VARIABLE = "DATA_CATALOG_EMULATOR_HOST"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_PAGE_SIZE = 1000


class _Clients(NamedTuple):
    tags: Any
    policies: Any


class _Taxonomy(NamedTuple):
    is_enforced: bool | UnreadableTable
    # By the last part of a tag's name, that of its parent.
    parents: dict[str, str]


class Taxonomies(Service[_Clients]):
    """Each taxonomy and each policy is read once."""

    title = "Data Catalog"

    def __init__(self, access: Access, settings: RetrySettings | None = None) -> None:
        super().__init__(lambda: _connect(access), settings)
        self._options = {"retry": None, "timeout": self._settings.timeout}
        self._taxonomy = _once(self._read_taxonomy, "datacatalog.taxonomies.get")
        self._grants = _once(self._read_grants, "datacatalog.taxonomies.getIamPolicy")
        self._secured = _once(self._read_secured, "bigquery.dataPolicies.list")

    def read(self, tags: Sequence[str]) -> dict[str, TagAccess | UnreadableTable]:
        return {tag: self._read_tag(tag) for tag in tags if tag_key(tag)}

    def _read_tag(self, tag: str) -> TagAccess | UnreadableTable:
        _, project, _, location, _, taxonomy_id, _, tag_id = tag.split("/")
        name = f"projects/{project}/locations/{location.lower()}/taxonomies/{taxonomy_id}"
        taxonomy = self._taxonomy(name)
        if isinstance(taxonomy, UnreadableTable):
            return taxonomy
        if isinstance(taxonomy, MissingTable) or tag_id not in taxonomy.parents:
            return TagAccess(exists=False)
        above = (f"{name}/policyTags/{key}" for key in _upwards(tag_id, taxonomy.parents))
        policies = [self._grants(resource) for resource in (*above, name)]
        hidden = next((policy.reason for policy in policies if isinstance(policy, UnreadableTable)), None)
        grants = tuple(grant for policy in policies if isinstance(policy, list) for grant in policy)
        return TagAccess(is_enforced=taxonomy.is_enforced, readers=Readers(grants, hidden_grants=hidden))

    def _read_taxonomy(self, name: str) -> _Taxonomy:
        taxonomy = self._call(lambda clients: clients.tags.get_taxonomy(name=name, **self._options))
        request = {"parent": name, "page_size": _PAGE_SIZE}
        tags = self._call(lambda clients: list(clients.tags.list_policy_tags(request, **self._options)))
        parents = {_last(tag.name): _last(tag.parent_policy_tag) for tag in tags}
        if Taxonomy.PolicyType.FINE_GRAINED_ACCESS_CONTROL in taxonomy.activated_policy_types:
            return _Taxonomy(True, parents)
        secured = self._secured(name.rpartition("/taxonomies/")[0])
        if isinstance(secured, UnreadableTable):
            return _Taxonomy(secured, parents)
        return _Taxonomy(isinstance(secured, set) and _last(name) in secured, parents)

    def _read_secured(self, location: str) -> set[str]:
        """The ids of the taxonomies that a data policy enforces. One that masks does so too."""
        request = {"parent": location, "page_size": _PAGE_SIZE}
        policies = self._call(lambda clients: list(clients.policies.list_data_policies(request, **self._options)))
        return {_last(policy.policy_tag.partition("/policyTags/")[0]) for policy in policies}

    def _read_grants(self, resource: str) -> list[Grant]:
        request = {"resource": resource, "options": {"requested_policy_version": 3}}
        policy = self._call(lambda clients: clients.tags.get_iam_policy(request, **self._options), is_iam=True)
        return list(tag_grants(MessageToDict(policy).get("bindings", ()), resource))


def _once(read: Callable[[str], Answer], permission: str) -> Callable[[str], Answer | MissingTable | UnreadableTable]:
    return cache(lambda name: attempt(lambda: read(name), permission))


def _last(name: str) -> str:
    return name.rpartition("/")[2]


def _upwards(tag_id: str, parents: dict[str, str]) -> Iterator[str]:
    """Whoever reads a tag reads those below it."""
    while tag_id in parents:
        yield tag_id
        tag_id = parents[tag_id]


def _connect(access: Access) -> _Clients:
    kinds: tuple[Any, ...] = (PolicyTagManagerClient, DataPolicyServiceClient)
    if host := os.environ.get(EMULATOR_VARIABLE):
        if urlsplit(f"//{host}").hostname not in _LOOPBACK:
            raise GovError(f"{EMULATOR_VARIABLE} must be on this machine, such as 127.0.0.1:9060")
        channel = grpc.insecure_channel(host, options=[("grpc.enable_http_proxy", 0)])
        return _Clients(*(kind(transport=kind.get_transport_class("grpc")(channel=channel)) for kind in kinds))
    if urlsplit(access.settings.get("api_endpoint") or "").hostname in _LOOPBACK:
        raise GovError(f"BigQuery is an emulator here, so Data Catalog is not asked. Set {EMULATOR_VARIABLE}")
    with signing_in(access.settings):
        credentials = create_credentials(access.settings, access.folder)
        options = ClientOptions(quota_project_id=access.settings.get("quota_project"))
        return _Clients(*(kind(credentials=credentials, client_options=options) for kind in kinds))
