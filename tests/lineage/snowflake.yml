# Snowflake's own syntax, in the form of basic.yml. The expected values are model-labelled.
adapter: snowflake
tables:
  users:
    columns:
      id: bigint
      email: varchar
      nickname: varchar
      payload: variant
    tagged: [email, payload]
  orders:
    columns: {id: bigint, amount: decimal, status: varchar, ship_to: varchar}
    tagged: [ship_to]

cases:
  variant_path:
    sql: select payload:a.b::string as a, payload['c'] as c, nickname:email as n from raw.users
    tagged: [a, c]
  flatten:
    sql: select f.value:x::string as v, f.index as i, u.id from raw.users u, lateral flatten(input => u.payload) f
    tagged: [v]
  flatten_unqualified:
    sql: select value as v, id from raw.users, table(flatten(payload))
    tagged: [v]
  flatten_twice:
    sql: select b.value as v from raw.users, lateral flatten(payload) a, lateral flatten(a.value) b
    tagged: [v]
  split_to_table:
    sql: select s.value as v, id from raw.users, lateral split_to_table(email, '@') s
    tagged: [v]
  object:
    sql: >
      select object_construct('e', email) as a, object_construct(*) as b, object_construct('n', id) as c from
      raw.users
    tagged: [a, b]
  object_key:
    sql: select object_construct(email, 1) as a, object_construct('email', 1) as b from raw.users
    tagged: [a]
  row_hash:
    sql: select hash(*) as a, hash(* exclude ship_to) as b from raw.orders
    tagged: [a]
  exclude_and_rename:
    sql: select * exclude id rename ship_to as place from raw.orders
    tagged: [place]
  ilike:
    sql: select * ilike '%STAT%' from raw.orders
    tagged: []
  alias_reused:
    sql: select iff(id > 0, email, null) as a, nvl(a, '') as b, decode(id, 1, nickname) as c from raw.users
    tagged: [a, b]
  listagg:
    sql: >
      select listagg(nickname, ',') within group (order by email) as a, array_agg(email) within group (order by
      id) as b from raw.users
    tagged: [b]
  positional:
    sql: select $2 as a, t.$1 as b from (select id, email from raw.users) t
    tagged: [a]
  identifier:
    sql: select identifier('email') as e from raw.users
    tagged: [e]
  table_named_as_column:
    sql: with status as (select * from raw.orders) select status from status
    tagged: []
  recursive_without_keyword:
    sql: with r (a, b) as (select email, '' from raw.users union all select '', a from r) select b from r
    tagged: [b]
  date_spine:
    sql: select dateadd(day, seq4(), '2024-01-01') as d, id from table(generator(rowcount => 9)), raw.users
    tagged: []
  pivot:
    sql: >
      select * from (select id, status, ship_to from raw.orders) pivot (max(ship_to) for status in ('a', 'b')) p
      (k, a, b)
    tagged: [a, b]
  pivot_any:
    sql: select * from raw.orders pivot (max(ship_to) for status in (any))
    unresolved: true
  unpivot:
    sql: select * from raw.orders unpivot (v for k in (status, ship_to))
    tagged: [v]
  minus:
    sql: select status from raw.orders minus select email from raw.users
    tagged: []
  match_recognize:
    sql: select * from raw.users match_recognize (measures max(email) as m pattern (a) define a as true)
    unresolved: true
  array_of_all_columns:
    sql: select array_construct(*) as a, id from raw.users
    tagged: [a]
  names_that_differ_in_case:
    sql: with t as (select email as "contact", nickname as contact from raw.users) select t."contact" a, contact b from t
    tagged: [a]
  presence:
    sql: select email is not null as has_email, sum(case when email is not null then 1 end) as n from raw.users
    tagged: []
  presence_and_value:
    sql: select iff(email is null, nickname, email) as a, (email like 'a%') is true as b from raw.users
    tagged: [a, b]
