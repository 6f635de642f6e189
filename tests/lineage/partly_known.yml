# Sources whose YAML lists only some columns, in the form of basic.yml. The expected values are model-labelled.
tables:
  users:
    columns: {id: null, email: null}
    tagged: [email, profile.phone]
  orders:
    columns: {ship_to: null}
    tagged: [ship_to]
  events:
    columns: {}
    tagged: []

cases:
  star:
    sql: select * from raw.users
    tagged: [email, profile.phone]
  later_names:
    sql: with a as (select * from raw.users) select age, email as e, profile.city, profile.phone from a
    tagged: [e, phone]
  join_of_stars:
    sql: select * from raw.users join raw.events using (id)
    tagged: [email, profile.phone]
  unqualified_in_join:
    sql: select kind, ship_to as s from raw.events, raw.orders
    tagged: [s]
  except_unknown:
    sql: select * except (age, email), 1 as n from raw.users
    tagged: [profile.phone]
  replace_unknown:
    sql: select * replace (ship_to as note) from raw.orders
    tagged: [ship_to, note]
  whole_row:
    sql: select to_json_string(u) as a, to_json_string(e) as b from raw.users u, raw.events e
    tagged: [a]
  latest_row:
    sql: select r.* from (select array_agg(o limit 1)[offset(0)] r from raw.orders o group by id)
    tagged: [ship_to]
  outer_name:
    sql: select (select max(email) from raw.events) as e from raw.users
    tagged: [e]
  outer_alias:
    sql: with u as (select email, items from raw.users) select email as v, (select v from unnest(items)) as w from u
    tagged: [v]
  subquery_beside:
    sql: select s.email as e from raw.users, (select email from raw.events) s
    tagged: []
  alias_is_no_column:
    sql: select email as name, name as company from raw.users
    tagged: [name]
  unnest_beside:
    sql: select age, part from raw.users, unnest(split(email, '@')) part
    tagged: [part]
  unnest_of_tagged_beside:
    sql: select age, a from raw.users, unnest(email) a
    tagged: [a]
  unnest_unknown:
    sql: select sku, i.qty from raw.orders, unnest(items) i
    tagged: []
  unnest_unknown_star:
    sql: select i.* from raw.orders, unnest(items) i
    tagged: []
  pivot:
    sql: select * from raw.orders pivot (max(ship_to) for status in ('a'))
    tagged: [a]
  same_star_twice:
    sql: select *, 'a' as k from raw.orders where x union all select *, ship_to from raw.orders
    tagged: [ship_to, k]
  union_by_name:
    sql: select * from raw.events full union all by name select * from raw.orders
    tagged: [ship_to]
  union_clean_second:
    sql: select * from raw.orders union all select * from raw.events
    tagged: [ship_to]
  union_tagged_second:
    sql: select * from raw.events union all select * from raw.orders
    unresolved: true
  union_under_names:
    sql: select a, b from raw.events union all select * from raw.orders
    unresolved: true
  union_under_star:
    sql: select * from raw.events union all select id, email from raw.users
    unresolved: true
  union_only_counted:
    sql: select count(*) as n from (select * from raw.events union all select * from raw.orders)
    tagged: []
  union_only_filtered:
    sql: select id from raw.events where id in (select * from raw.events union all select * from raw.orders)
    tagged: []
  table_outside_dbt:
    sql: select x.*, o.ship_to as s from other.things x, raw.orders o
    tagged: [s]
