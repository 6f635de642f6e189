"""Which of PostgreSQL's types, and those of common extensions, are text-like."""

_TEXT = frozenset({"text", "varchar", "bpchar", "citext", "json", "jsonb"})
_OTHER = frozenset(
    """
    bool int2 int4 int8 smallserial serial bigserial serial2 serial4 serial8 float4 float8 numeric money
    date time timetz timestamp timestamptz interval uuid bytea bit varbit char name xml jsonpath tsvector tsquery
    inet cidr macaddr macaddr8 point line lseg box path polygon circle
    int4range int8range numrange daterange tsrange tstzrange
    int4multirange int8multirange nummultirange datemultirange tsmultirange tstzmultirange
    oid xid xid8 cid tid pg_lsn pg_snapshot txid_snapshot regclass regconfig regproc regprocedure regrole regtype
    hstore ltree cube lo geometry geography raster vector halfvec sparsevec
    """.split()  # noqa: SIM905
)


def is_text_like(name: str) -> bool | None:
    """None for a name that is not built in. `char` is the one-byte "char": the parser turns CHAR into `bpchar`."""
    element = name.removeprefix("_")
    return True if element in _TEXT else False if element in _OTHER else None
