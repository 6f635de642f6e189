"""Which type names mean the same, by warehouse."""


def _aliases(**spellings: str) -> dict[str, str]:
    return {alias.strip(): name for name, aliases in spellings.items() for alias in aliases.split(",")}


_COMMON = _aliases(
    boolean="bool, logical",
    smallint="int2, int16, short",
    integer="int, int4, int32, signed",
    bigint="int8, int64, long",
    real="float4",
    double="float8, float64, double precision",
    decimal="numeric, dec",
    varchar="string, text, character varying, char varying, nvarchar",
    char="character, bpchar, nchar",
    blob="bytea, bytes, binary, varbinary",
    timestamp="timestamp without time zone, datetime",
    timestamptz="timestamp with time zone",
    time="time without time zone",
    timetz="time with time zone",
    struct="record",
    array="list",
)
_BY_ADAPTER = {
    "bigquery": _aliases(
        int64="int, integer, smallint, bigint, tinyint, byteint",
        float64="float",
        bool="boolean",
        numeric="decimal",
        bignumeric="bigdecimal",
        string="text",
        struct="record",
    ),
    "duckdb": _COMMON
    | _aliases(
        tinyint="int1",
        hugeint="int128",
        utinyint="uint8",
        usmallint="uint16",
        uinteger="uint32",
        ubigint="uint64",
        uhugeint="uint128",
        real="float",
        varchar="char, character, bpchar, nchar",
        timestamp="timestamp_us",
        bit="bitstring",
        uuid="guid",
    ),
    "snowflake": _COMMON
    | _aliases(
        decimal="number, int, integer, bigint, smallint, tinyint, byteint",
        double="float, float4, real",
        varchar="char, character, nchar, nvarchar2",
        timestamp="timestamp_ntz, timestampntz",
        timestamptz="timestamp_tz",
        timestamp_ltz="timestampltz, timestamp with local time zone",
    ),
}
_OTHER = _COMMON | _aliases(double="float", integer="serial", bigint="bigserial")
# Parameters that the warehouse fills in where none are written.
_DEFAULTS = {("duckdb", "decimal"): ("18", "3"), ("snowflake", "decimal"): ("38", "0")}
# Parameters that say no more than the bare name.
_IMPLIED = {
    ("bigquery", "numeric"): ("38", "9"),
    ("snowflake", "varchar"): ("16777216",),
    ("snowflake", "timestamp"): ("9",),
    ("postgres", "timestamp"): ("6",),
    ("postgres", "timestamptz"): ("6",),
}
_DUCKDB_TIMESTAMPS = {"0": "timestamp_s", "3": "timestamp_ms", "6": "timestamp", "9": "timestamp_ns"}
DECIMALS = frozenset({"decimal", "numeric", "bignumeric"})


def canonical_type(name: str, parameters: tuple[str, ...], adapter: str) -> tuple[str, tuple[str, ...]]:
    name = _BY_ADAPTER.get(adapter, _OTHER).get(name, name)
    if name in DECIMALS and len(parameters) == 1:
        parameters = (*parameters, "0")
    if adapter == "duckdb" and name == "varchar":
        # DuckDB accepts a length and forgets it.
        return name, ()
    if adapter == "duckdb" and name == "timestamp" and parameters and parameters[0] in _DUCKDB_TIMESTAMPS:
        return _DUCKDB_TIMESTAMPS[parameters[0]], ()
    if parameters == _IMPLIED.get((adapter, name)):
        return name, ()
    return name, parameters or _DEFAULTS.get((adapter, name), ())
