"""governance.yml."""

import re
from collections.abc import Mapping
from datetime import date
from typing import Literal

from gov_assets.model.alert_config import AlertsConfig
from gov_assets.model.errors import suggestion
from gov_assets.model.metadata_config import MetadataConfig
from gov_assets.model.section import Section

_CRON = re.compile(r"@\w+|\S+(\s+\S+){4}")


class AccessConfig(Section, frozen=True):
    # Who may read everything.
    always: tuple[str, ...] = ()
    # Who may read the columns with a tag or a mark, by its name.
    tags: Mapping[str, tuple[str, ...]] = {}


class AuthorizationConfig(Section, frozen=True):
    default: Literal["deny", "allow"] = "deny"
    # Whether an installed package may read its own nodes that have no rule.
    packages: Literal["deny", "allow"] = "deny"


class ContractsConfig(Section, frozen=True):
    # The severity of a break in what no model or exposure uses.
    unused_breaks: Literal["error", "warn"] = "error"


class PolicyTagsConfig(Section, frozen=True):
    names: Mapping[str, str] = {}
    precedence: tuple[str, ...] = ()
    repair: bool = False
    # Keys of a column's `meta` that mark it, and flow like a tag.
    from_meta: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for key in self.from_meta:
            if not key.strip() or "=" in key or key in ("declassified", "policy_tags"):
                raise ValueError(f"from_meta lists '{key}', which cannot mark a column. List keys such as contains_pii")
        for name in self.precedence:
            if name not in self.names and "/" not in name:
                raise ValueError(f"precedence lists '{name}', which is not in names.{suggestion(name, self.names)}")


class Destination(Section, frozen=True):
    database: str = ".*"
    schema: str = ".*"

    def __post_init__(self) -> None:
        for pattern in (self.database, self.schema):
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"'{pattern}' is no regular expression: {error}") from None


class Waiver(Section, frozen=True):
    code: str
    node: str
    reason: str
    expires: date
    related: str | None = None
    column: str | None = None
    # The findings that it accepts, as `gov waive` names them. None for all that match otherwise.
    only: tuple[str, ...] | None = None
    # For `failed-test`: the test counts as a warning while it fails on no more rows than this.
    max_rows: int | None = None

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("a waiver needs a reason")
        if self.max_rows is not None and self.code != "failed-test":
            raise ValueError("max_rows is only for a waiver of failed-test")
        if self.max_rows is not None and self.max_rows < 1:
            raise ValueError("max_rows has to be 1 or more")


class ScheduleConfig(Section, frozen=True):
    cron: str = "0 5 * * *"
    timezone: str = "UTC"
    checks_cron: str = "0 */6 * * *"

    def __post_init__(self) -> None:
        for cron in (self.cron, self.checks_cron):
            if not _CRON.fullmatch(cron.strip()):
                raise ValueError(f"'{cron}' is no cron expression. It needs five fields, such as '0 5 * * *'")
        if self.timezone != "UTC":
            import zoneinfo

            if self.timezone not in zoneinfo.available_timezones():
                raise ValueError(f"'{self.timezone}' is no time zone. Write one such as Europe/Paris")


class TestsConfig(Section, frozen=True):
    __test__ = False

    remember_failures: bool = True


class CodeownersConfig(Section, frozen=True):
    # GitHub teams by dbt group, and the teams that own the gate's own files.
    groups: Mapping[str, str | tuple[str, ...]] = {}
    governance: str | tuple[str, ...] = ()


class Config(Section, frozen=True):
    version: Literal[1] = 1
    mode: Literal["enforce", "warn"] = "enforce"
    publish: Literal["tested", "in_place"] = "tested"
    # Files, relative to governance.yml, or modules.
    rules: tuple[str, ...] = ()
    # Manifests of other dbt projects, relative to governance.yml.
    upstream: tuple[str, ...] = ()
    authorization: AuthorizationConfig = AuthorizationConfig()
    contracts: ContractsConfig = ContractsConfig()
    policy_tags: PolicyTagsConfig = PolicyTagsConfig()
    # None switches `access_parity` off.
    access: AccessConfig | None = None
    destinations: Mapping[str, tuple[Destination, ...]] = {}
    severity: Mapping[str, Literal["error", "warn", "off"]] = {}
    waivers: tuple[Waiver, ...] = ()
    schedule: ScheduleConfig = ScheduleConfig()
    tests: TestsConfig = TestsConfig()
    codeowners: CodeownersConfig = CodeownersConfig()
    # These two hold secrets, so their `${NAME}` stays as written until it is used.
    alerts: AlertsConfig = AlertsConfig()
    metadata: MetadataConfig = MetadataConfig()
