# DuckDB's own syntax, in the form of basic.yml. The expected values are model-labelled.
adapter: duckdb
tables:
  users:
    columns:
      id: bigint
      email: varchar
      nickname: varchar
      profile: struct(phone varchar, city varchar)
      visits: struct(ip varchar, page varchar)[]
    tagged: [email, profile.phone, visits.ip]
  orders:
    columns: {id: bigint, amount: decimal, status: varchar, ship_to: varchar}
    tagged: [ship_to]

cases:
  quoted:
    sql: select "u"."Email" as "e_mail" from "db"."raw"."users" as u where false union all select 'x'
    tagged: [e_mail]
  schema_qualified_column:
    sql: select raw.users.email as a, db.raw.users.profile.phone as b, raw.users.id from raw.users
    tagged: [a, b]
  exclude:
    sql: select * exclude (email, visits) from raw.users
    tagged: [profile.phone]
  exclude_qualified:
    sql: select * exclude (a.k) from (select status as k from raw.orders) a, (select email as k from raw.users) b
    tagged: [k]
  rename:
    sql: select * rename (ship_to as place) from raw.orders
    tagged: [place]
  star_like:
    sql: select * like 's%' from raw.orders
    tagged: [ship_to]
  star_not_like:
    sql: select * not like 'ship%' from raw.orders
    tagged: []
  from_first:
    sql: from raw.orders select ship_to as s
    tagged: [s]
  from_only:
    sql: from (from raw.orders)
    tagged: [ship_to]
  prefix_alias:
    sql: >
      select e: email, n: nickname from raw.users
    tagged: [e]
  alias_reused:
    sql: select lower(email) as a, a || '!' as b, b > 'm' as c, id + 1 as d from raw.users
    tagged: [a, b, c]
  column_before_table:
    sql: with status as (select * from raw.orders) select status from status
    tagged: []
  whole_row:
    sql: select o, o::varchar as t, to_json(o) as j from raw.orders o
    tagged: [o.ship_to, t, j]
  twin_names:
    sql: select k_1 as second, k as first from (select status as k, ship_to as k from raw.orders)
    tagged: [second]
  column_aliases:
    sql: select * from (select id, email from raw.users) t(a, b)
    tagged: [b]
  cte_column_aliases:
    sql: with t(a, b) as (select email, id from raw.users) select * from t
    tagged: [a]
  positional:
    sql: >
      select #2 as a, #1 as b from (select id, email from raw.users)
    tagged: [a]
  unnamed:
    sql: select lower(email) from raw.users
    unresolved: true
  unnamed_and_clean:
    sql: select lower(nickname), email from raw.users
    tagged: [email]
  columns_pattern:
    sql: select columns('^s') from raw.orders
    tagged: [ship_to]
  columns_pattern_clean:
    sql: select columns('id|amount') from raw.orders
    tagged: []
  columns_function:
    sql: select max(columns(* exclude (id))) from raw.orders
    tagged: [ship_to]
  columns_count:
    sql: select count(columns(*)) from raw.orders
    tagged: []
  columns_renamed:
    sql: select columns('s(.*)') as "x_\1" from raw.orders
    tagged: [x_hip_to]
  columns_list:
    sql: select columns(['id', 'ship_to']) from raw.orders
    tagged: [ship_to]
  columns_lambda:
    sql: select columns(c -> c like '%to' or c = 'id') from raw.orders
    tagged: [ship_to]
  columns_lambda_unknown:
    sql: select columns(c -> len(c) > 3) from raw.orders
    unresolved: true
  columns_unpacked:
    sql: select concat(*columns('^s')) as a, concat(*columns('^st')) as b from raw.orders
    tagged: [a]
  columns_with_other:
    sql: select coalesce(columns('status'), ship_to) from (select status, ship_to from raw.orders)
    tagged: [status]
  struct_literal:
    sql: >
      select {'a': email, 'b': id} as s, struct_pack(c := email, d := id) as t from raw.users
    tagged: [s.a, t.c]
  struct_access:
    sql: select profile['phone'] as a, profile['city'] as b, struct_extract(profile, 'phone') as c from raw.users
    tagged: [a, c]
  struct_insert:
    sql: select struct_insert(profile, e := email, n := id) as s from raw.users
    tagged: [s.phone, s.e]
  struct_by_name:
    sql: >
      select coalesce({'city': '', 'phone': ''}, profile) as s from raw.users
    tagged: [s.phone]
  struct_cast_by_name:
    sql: select profile::struct(city varchar, phone varchar) as s from raw.users
    tagged: [s.phone]
  struct_from_row:
    sql: select row(id, email)::struct(a int, b text) as s from raw.users
    tagged: [s.b]
  unnest_struct:
    sql: select unnest(profile) from raw.users
    tagged: [phone]
  unnest_list:
    sql: select unnest(visits) as v, unnest([email]) as e, unnest(visits).page as p from raw.users
    tagged: [v.ip, e]
  unnest_recursive:
    sql: select unnest(visits, recursive := true) from raw.users
    tagged: [ip]
  unnest_in_from:
    sql: select v.ip, t.v.page from raw.users, unnest(visits) t(v)
    tagged: [ip]
  unnest_alias:
    sql: select x from raw.users, unnest(visits) x
    tagged: [x.ip]
  unnest_ignores_alias:
    sql: select unnest(profile) as p from raw.users
    tagged: [phone]
  spelled_as_in_the_table:
    sql: select EMAIL from raw.users
    tagged: [email]
  unnest_default_name:
    sql: select unnest as e, id from raw.users, unnest([email])
    tagged: [e]
  list_index:
    sql: >
      select visits[1].ip as a, visits[1:2] as b, list_extract(visits, 1).page as c, email[1:3] as d from
      raw.users
    tagged: [a, b.ip, d]
  list_transform:
    sql: >
      select list_transform(visits, v -> v.page) as a, list_transform(visits, lambda v: v.ip) as b from
      raw.users
    tagged: [b]
  lambda_captures:
    sql: select list_transform([1], x -> email) as a, list_transform([id], email -> email) as b from raw.users
    tagged: [a]
  list_filter:
    sql: select list_filter([nickname], x -> x = email) as a, list_filter(visits, v -> true) as b from raw.users
    tagged: [b.ip]
  list_reduce:
    sql: select list_reduce([email], (a, b) -> a || b) as a, list_reduce([id], (a, b) -> a + b) as b from raw.users
    tagged: [a]
  comprehension:
    sql: select [v.page for v in visits if v.ip = ''] as a, [upper(v.ip) for v in visits] as b from raw.users
    tagged: [b]
  json_arrow:
    sql: select lower(email -> 'a') as a, email ->> '$.b' as b, lower(nickname -> 'a') as c from raw.users
    tagged: [a, b]
  map:
    sql: >
      select map {email: 1} as a, map {'k': email} as b, map([id], [nickname]) as c from raw.users
    tagged: [a, b]
  method_call:
    sql: >
      select email.lower().trim() as a, u.nickname.upper() as b, concat(email, 'x').md5() as c,
      profile.city.len() as d from raw.users u
    tagged: [a, c]
  filter_clause:
    sql: >
      select sum(id) filter (where email = '') as a, list(id order by email) as b, first(email order by id) as c
      from raw.users
    tagged: [c]
  arg_max:
    sql: select arg_max(id, email) as a, arg_max(u, id).email as b, arg_min(u, id).nickname as c from raw.users u
    tagged: [b]
  within_group:
    sql: >
      select mode() within group (order by email) as a, percentile_disc(0.5) within group (order by email) as b
      from raw.users
    tagged: [a, b]
  distinct_on:
    sql: select distinct on (email) id from raw.users
    tagged: []
  union_by_name:
    sql: select id from raw.orders union all by name select email, id from raw.users
    tagged: [email]
  values:
    sql: select v.* from raw.users, lateral (values (id, nickname), (1, email)) v(a, b)
    tagged: [b]
  implicit_lateral:
    sql: select x, y from raw.users u, (select u.email as x, nickname as y)
    tagged: [x]
  semi_join:
    sql: select * from (select id from raw.orders) o semi join raw.users u on o.id = u.id
    tagged: []
  anti_join:
    sql: select * from (select id from raw.orders) anti join raw.users using (id)
    tagged: []
  natural_join:
    sql: select * from (select id, status from raw.orders) natural join (select id, email from raw.users)
    tagged: [email]
  asof_join:
    sql: select u.email from raw.orders o asof join raw.users u on o.id >= u.id
    tagged: [email]
  using_stays_in_place:
    sql: >
      select '' as p, '' as q union all select * from (select email, nickname from raw.users) join (select 'x'
      as nickname) using (nickname)
    tagged: [p]
  series:
    sql: select i, u.id from raw.users u, range(3) r(i), generate_series(1, 2)
    tagged: []
  json_each:
    sql: select j.value as v, u.id from raw.users u, json_each(u.email) j
    tagged: [v]
  pivot_statement:
    sql: pivot raw.orders on status in ('a', 'b') using first(ship_to) as p group by id
    tagged: [a_p, b_p]
  pivot_dynamic:
    sql: pivot raw.orders on status using first(ship_to) group by id
    unresolved: true
  pivot_named_after_a_tagged_value:
    sql: pivot raw.orders on ship_to using sum(amount) group by id
    unresolved: true
  pivot_dynamic_clean:
    sql: pivot raw.orders on status using sum(amount)
    tagged: [ship_to]
  pivot_clause:
    sql: select * from raw.orders pivot (max(ship_to) for status in ('a') group by id)
    tagged: [a]
  unpivot_statement:
    sql: unpivot raw.orders on status, ship_to into name k value v
    tagged: [v]
  unpivot_columns:
    sql: from (unpivot raw.orders on columns(* exclude (id, amount)))
    tagged: [value]
  recursive:
    sql: with recursive r(a, b) as (select email, '' from raw.users union select '', a from r) select b from r
    tagged: [b]
  later_cte:
    sql: with a as (select * from b), b as (select email as e from raw.users) select * from a
    tagged: [e]
  query_table:
    sql: select * from query_table('raw.users')
    tagged: [email, profile.phone, visits.ip]
  summarize:
    sql: select * from (summarize raw.users)
    tagged: [min, max, avg, std, q25, q50, q75]
