"""Small projects in memory: `project(source("users"), model("a", "select 1", reads=["users"]))`."""

from msgspec.structs import replace

from gov_assets.model.project import Column, Node, Project, TestSettings

PII = "projects/acme/locations/us/taxonomies/1/policyTags/1"
SECRET = "projects/acme/locations/us/taxonomies/1/policyTags/2"


def column(name, data_type=None, tag=None, **fields):
    return Column(name, data_type, **({"policy_tags": [tag]} if tag else {}), **fields)


def node(kind, name, reads=(), authorize=None, columns=(), **fields):
    """`reads` are names, which `project` turns into ids. A column may be given by its name alone."""
    defaults = {
        "id": f"{kind}.shop.{name}",
        "package": "shop",
        "fqn": ("shop", name),
        "database": "db",
        "schema": "main",
        "alias": name,
        "path": f"models/{name}.sql",
        "meta": {} if authorize is None else {"authorize": authorize},
    }
    columns = tuple(column(entry) if isinstance(entry, str) else entry for entry in columns)
    fields = defaults | fields
    fields.setdefault("relation_name", f"{fields['database']}.{fields['schema']}.{fields['alias']}")
    return Node(kind=kind, name=name, parents=tuple(reads), columns=columns, **fields)


def model(name, sql=None, **fields):
    defaults = {"materialized": "table", "compiled_sql": sql, "raw_sql": sql or "", "persists_column_docs": True}
    return node("model", name, **(defaults | fields))


def source(name, **fields):
    defaults = {"id": f"source.shop.raw.{name}", "source_name": "raw", "schema": "raw", "path": "models/sources.yml"}
    return node("source", name, **(defaults | fields))


def data_test(name, on, *others, severity="error", column=None, **fields):
    settings = TestSettings(severity=severity, attached_to=f"model.shop.{on}", column=column)
    return node("test", name, reads=[on, *others], test=settings, **fields)


def project(*nodes, adapter="bigquery", **fields):
    ids = {entry.name: entry.id for entry in nodes}
    linked = [replace(entry, parents=tuple(ids.get(name, name) for name in entry.parents)) for entry in nodes]
    return Project(name="shop", adapter=adapter, nodes={entry.id: entry for entry in linked}, **fields)
