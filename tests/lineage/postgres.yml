# PostgreSQL's own syntax, in the form of basic.yml. The expected values are model-labelled.
adapter: postgres
tables:
  users:
    columns:
      id: bigint
      email: varchar
      nickname: varchar
      payload: jsonb
      phones: text[]
    tagged: [email, payload, phones]
  orders:
    columns: {id: bigint, amount: decimal, status: varchar, ship_to: varchar}
    tagged: [ship_to]

cases:
  lateral:
    sql: >
      select l.s, l.id from raw.users u left join lateral (select o.id, u.email as s from raw.orders o limit 1)
      l on true
    tagged: [s]
  lateral_function:
    sql: select e.v ->> 'a' as a, u.id from raw.users u cross join lateral jsonb_array_elements(u.payload) e(v)
    tagged: [a]
  function_as_value:
    sql: select e ->> 'a' as a, nickname from raw.users, jsonb_array_elements(payload) e
    tagged: [a]
  function_columns:
    sql: select j.key as k, value as v, id from raw.users, jsonb_each(payload) j
    tagged: [k, v]
  record:
    sql: select r.* from raw.users, jsonb_to_record(payload) as r(a int, b text)
    tagged: [a, b]
  unnest:
    sql: select p, id from raw.users, unnest(phones) p
    tagged: [p]
  unnest_ordinality:
    sql: select t.* from raw.users, unnest(phones, array[id]) with ordinality t(p, i, n)
    tagged: [p]
  unnest_in_select:
    sql: select unnest(phones), id from raw.users
    tagged: [unnest]
  whole_row:
    sql: select row_to_json(o) as a, (o).status as b, (o.*)::text as c, jsonb_agg(o) over () as d from raw.orders o
    tagged: [a, c, d]
  default_names:
    sql: select lower(email), nickname::text, email::text from raw.users
    tagged: [lower, email]
  operators:
    sql: >
      select payload #>> '{a}' as a, email ~* 'x' as b, 'x' = any(phones) as c, phones[1] as d from raw.users
    tagged: [a, b, c, d]
  filter_clause:
    sql: select array_agg(id order by email) filter (where email > '') as a from raw.users
    tagged: []
  distinct_on:
    sql: select distinct on (email) id from raw.users order by email
    tagged: []
  series:
    sql: select d::date as day, id from generate_series(1, 3) d, raw.users
    tagged: []
  table_statement:
    sql: table raw.orders
    tagged: [ship_to]
  values:
    sql: select v.k, v.x from raw.users cross join lateral (values ('e', email), ('n', nickname)) v(k, x)
    tagged: [x]
