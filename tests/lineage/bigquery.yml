# BigQuery's query syntax, in the form of basic.yml. The expected values are model-labelled.
tables:
  users:
    columns:
      id: int64
      email: string
      nickname: string
      country: string
      profile: struct<phone string, city string>
      aliases: array<string>
      created_at: timestamp
    tagged: [email, profile.phone, aliases]
  orders:
    columns: {id: int64, user_id: int64, amount: numeric, status: string, ship_to: string}
    tagged: [ship_to]
  carts:
    columns:
      id: int64
      items: array<struct<sku string, note string, gift struct<recipient string, wrap string>>>
      payload: json
    tagged: [items.note, items.gift.recipient, payload]

cases:
  # Stars and names
  qualified_star:
    sql: select o.*, u.country from raw.orders o join raw.users u on u.id = o.user_id
    tagged: [ship_to]
  qualified_star_except:
    sql: select u.* except (id, email, aliases), o.id from raw.users u, raw.orders o
    tagged: [profile.phone]
  star_replace_keeps_tag:
    sql: select * replace (upper(ship_to) as ship_to) from raw.orders
    tagged: [ship_to]
  star_replace_swaps:
    sql: select * replace (status as ship_to, ship_to as status) from raw.orders
    tagged: [status]
  except_then_readd:
    sql: select * except (ship_to), status as ship_to from raw.orders
    tagged: []
  struct_star:
    sql: select profile.* from raw.users
    tagged: [phone]
  struct_star_except:
    sql: select u.profile.* except (phone) from raw.users u
    tagged: []
  struct_star_replace:
    sql: select profile.* replace (email as city) from raw.users
    tagged: [phone, city]
  expression_star:
    sql: select struct(email as a, id as b).* from raw.users
    tagged: [a]
  backticks:
    sql: select `u`.`email` as `order` from `db`.`raw`.`users` as `u`
    tagged: [order]
  one_pair_of_backticks:
    sql: select users.email as e from `db.raw.users`
    tagged: [e]
  trailing_comma:
    sql: select id, email as e, from raw.users
    tagged: [e]
  implicit_field_name:
    sql: select u.profile.phone, (profile).city from raw.users u
    tagged: [phone]
  distinct:
    sql: select distinct email as e, country from raw.users
    tagged: [e]
  swapped_names:
    sql: with a as (select email as nickname, nickname as email from raw.users) select * from a
    tagged: [nickname]
  alias_reused:
    sql: select lower(email) as e, concat(e, '!') as shout, length(country) as n from raw.users
    tagged: [e, shout]
  column_before_alias:
    sql: select email as country, country as place from raw.users
    tagged: [country]
  pseudo_columns:
    sql: with a as (select id, email from raw.users) select id, _partitiontime as p, current_date as d from a
    tagged: []
  unknown_column:
    sql: with a as (select id, email from raw.users) select mystery from a
    unresolved: true
  unknown_column_beside_clean:
    sql: with a as (select id from raw.users) select mystery from a
    tagged: []
  time_travel:
    sql: select email as e from raw.users for system_time as of timestamp '2024-01-01'
    tagged: [e]
  tablesample:
    sql: select ship_to as s from raw.orders tablesample system (10 percent)
    tagged: [s]
  comments_and_strings:
    sql: select 'email' as a, "email" as b, /* email */ id from raw.users -- email
    tagged: []
  temp_function:
    sql: create temp function f(x string) as (lower(x)); select f(email) as e, f(country) as c from raw.users;
    tagged: [e]
  temp_table:
    sql: create temp table t as select id, email as e from raw.users; select * from t
    tagged: [e]
  script_variable:
    sql: declare x default (select max(email) from raw.users); select x as y
    tagged: [y]
  privacy_clause:
    sql: select with aggregation_threshold options (threshold = 5) country, max(email) as m from raw.users group by 1
    tagged: [m]
  match_recognize:
    sql: select * from raw.users match_recognize (order by id measures max(email) as m pattern (a+) define a as true)
    unresolved: true
  no_sql:
    sql: selec email frm raw.users
    unresolved: true
  names_that_are_keywords_elsewhere:
    sql: >
      select returning, drop.xor as x from (select email as returning, struct(email as xor) as drop from
      raw.users) group by 1, offset
    tagged: [returning, x]
  raw_bytes:
    sql: select regexp_contains(cast(email as bytes), rb'\d') as a, country like some ('x') as b from raw.users
    tagged: [a]
  # CTEs
  nested_cte:
    sql: with a as (with b as (select email as x from raw.users) select x as y from b) select y as z from a
    tagged: [z]
  inner_cte_shadows:
    sql: >
      with a as (select email as x from raw.users) select x from (with a as (select status as x from raw.orders)
      select x from a)
    tagged: []
  inner_cte_reads_outer:
    sql: >
      with a as (select email as x from raw.users) select y from (with a as (select x as y from a) select y from
      a)
    tagged: [y]
  inner_cte_ends:
    sql: >
      with a as (select email as x from raw.users), b as (with a as (select 1 as x) select x from a) select a.x,
      b.x as y from a, b
    tagged: [x]
  cte_name_case:
    sql: with Base as (select email as x from raw.users) select BASE.X as y from base
    tagged: [y]
  unused_cte:
    sql: with a as (select email from raw.users) select status from raw.orders
    tagged: []
  cte_named_as_table:
    sql: with users as (select status as email from raw.orders) select email from raw.users
    tagged: [email]
  recursive:
    sql: >
      with recursive r as (select id, email as path, 1 as n from raw.users union all select id, concat(path,
      '/'), n + 1 from r where n < 3) select * from r
    tagged: [path]
  recursive_rotates:
    sql: >
      with recursive r as (select email as a, '' as b, '' as c, '' as d from raw.users union all select a, a, b,
      d from r) select * from r
    tagged: [a, b, c]
  recursive_step_adds:
    sql: >
      with recursive r as (select 1 as id, '' as v union all select u.id, u.email from r join raw.users u on
      u.id = r.id + 1) select * from r
    tagged: [v]
  recursive_in_parentheses:
    sql: >
      with recursive r as ((select email as a, '' as b from raw.users) union all (select '', a from r)) select b
      from r
    tagged: [b]
  recursive_forward:
    sql: with recursive a as (select * from b), b as (select ship_to as s from raw.orders) select * from a
    tagged: [s]
  # Set operations
  union_three:
    sql: select 'a' as x, 'b' as y union all select 'c', 'd' union distinct select status, ship_to from raw.orders
    tagged: [y]
  union_ignores_names:
    sql: select status as a, status as b from raw.orders union all select email as b, country as a from raw.users
    tagged: [a]
  union_by_name:
    sql: >
      select status as a, status as b from raw.orders union all by name select email as b, country as a from
      raw.users
    tagged: [b]
  union_corresponding:
    sql: >
      select 1 as id, status as a from raw.orders union all corresponding select email as b, country as a from
      raw.users
    tagged: []
  full_union_by_name:
    sql: select id from raw.orders full outer union all by name select email, id from raw.users
    tagged: [email]
  left_union_by_name:
    sql: select id, status as a from raw.orders left union all by name select email, nickname as a from raw.users
    tagged: []
  inner_union_by_name:
    sql: select id, ship_to from raw.orders inner union all by name select email, id from raw.users
    tagged: []
  union_by_name_on:
    sql: >
      select id, ship_to as a from raw.orders full union all by name on (a) select email as id, country as a
      from raw.users
    tagged: [a]
  intersect:
    sql: select status as s from raw.orders intersect distinct select email from raw.users
    tagged: [s]
  except_only_filters:
    sql: select status as s from raw.orders except distinct select email from raw.users
    tagged: []
  except_keeps_left:
    sql: select ship_to as s from raw.orders except distinct select nickname from raw.users
    tagged: [s]
  union_nested:
    sql: (select 1 as a, '' as b) union all ((select 2, '') union all (select id, email from raw.users)) order by 1
    tagged: [b]
  union_of_stars:
    sql: select * from raw.orders union all select * from raw.orders
    tagged: [ship_to]
  union_star_second:
    sql: select 1 as a, 2 as b, 3 as c, '' as d, '' as e union all select * from raw.orders
    tagged: [e]
  union_star_first:
    sql: select * from raw.orders union all select 1, 2, 3, email, '' from raw.users
    tagged: [status, ship_to]
  union_structs_by_position:
    sql: select struct('' as x, '' as y) as s union all select struct(email as y, country as x) from raw.users
    tagged: [s.x]
  union_null_struct:
    sql: select null as p union all select profile from raw.users
    tagged: [p.phone]
  union_of_unequal_arms:
    sql: select 1 as a union all select id, email from raw.users
    unresolved: true
  # Joins
  using_star:
    sql: select * from (select id, email from raw.users) join (select id, status from raw.orders) using (id)
    tagged: [email]
  using_inner_equals_both:
    sql: select k from (select status as k from raw.orders) join (select email as k from raw.users) using (k)
    tagged: [k]
  using_left:
    sql: >
      select * from (select status as k from raw.orders) left join (select email as k, id from raw.users) using
      (k)
    tagged: []
  using_right:
    sql: select k from (select status as k from raw.orders) right join (select email as k from raw.users) using (k)
    tagged: [k]
  using_full:
    sql: select k from (select status as k from raw.orders) full join (select email as k from raw.users) using (k)
    tagged: [k]
  using_qualified:
    sql: >
      select a.k as x, b.k as y from (select status as k from raw.orders) a full join (select email as k from
      raw.users) b using (k)
    tagged: [y]
  using_comes_first:
    sql: >
      select '' as p, '' as q union all select * from (select email, country from raw.users) join (select 'x' as
      country) using (country)
    tagged: [q]
  parenthesized_join:
    sql: select u.email as e, o.status from (raw.users u join raw.orders o on true) left join raw.carts c on true
    tagged: [e]
  self_join:
    sql: select a.nickname as x, b.email as y from raw.users a join raw.users b on a.email = b.email
    tagged: [y]
  unqualified_in_join:
    sql: select email as e, status from raw.users u join raw.orders o on u.id = o.user_id
    tagged: [e]
  subquery_beside_namesake:
    sql: select s.x from raw.users, (select status as x from raw.orders) s
    tagged: []
  # Subqueries
  correlated_value:
    sql: select (select u.email from raw.orders o limit 1) as e from raw.users u
    tagged: [e]
  correlated_unqualified:
    sql: select (select max(email) from raw.orders) as e from raw.users
    tagged: [e]
  correlated_filter:
    sql: select (select max(amount) from raw.orders o where o.ship_to = u.email) as m from raw.users u
    tagged: []
  inner_name_wins:
    sql: select (select email from (select 'x' as email)) as e from raw.users
    tagged: []
  exists:
    sql: select exists (select email from raw.users u where u.email = o.ship_to) as known from raw.orders o
    tagged: []
  in_subquery_as_value:
    sql: select status in (select email from raw.users) as known from raw.orders
    tagged: [known]
  in_subquery_as_filter:
    sql: select id from raw.orders where ship_to in (select email from raw.users)
    tagged: []
  in_unnest:
    sql: select 'x' in unnest(aliases) as has_x from raw.users
    tagged: [has_x]
  array_subquery:
    sql: select array(select lower(a) from unnest(aliases) a) as names from raw.users
    tagged: [names]
  array_as_struct:
    sql: select array(select as struct o.id, o.ship_to from raw.orders o) as os from raw.users
    tagged: [os.ship_to]
  scalar_as_struct:
    sql: select (select as struct email as a, id as b) as s from raw.users
    tagged: [s.a]
  scalar_as_struct_except:
    sql: select (select as struct u.* except (email, aliases)) as s from raw.users u
    tagged: [s.profile.phone]
  scalar_as_struct_star:
    sql: select (select as struct email as a, id as b).* from raw.users
    tagged: [a]
  as_value:
    sql: select as value struct(email as a, id as b) from raw.users
    tagged: [a]
  as_value_row:
    sql: select t.ship_to as s, status from (select as value o from raw.orders o) t
    tagged: [s]
  as_value_scalar:
    sql: select t as e from (select as value email from raw.users) t
    tagged: [e]
  as_struct_union:
    sql: select array(select as struct '' as a, '' as b union all select as struct '', email) as s from raw.users
    tagged: [s.b]
  count_of_subquery:
    sql: select (select count(*) from unnest(aliases)) as n from raw.users
    tagged: []
  with_expression:
    sql: >
      select with(a as lower(email), b as country, concat(a, '!')) as x, with(a as email, b as country, b) as y
      from raw.users
    tagged: [x]
  # Structs and arrays
  struct_implicit_names:
    sql: select struct(id, email, profile.city) as s from raw.users
    tagged: [s.email]
  struct_nested:
    sql: select struct(struct(profile as p) as a) as s from raw.users
    tagged: [s.a.p.phone]
  struct_typed:
    sql: select struct<a int64, b string>(id, email) as s from raw.users
    tagged: [s.b]
  struct_cast:
    sql: select cast(profile as struct<city string, phone string>) as s from raw.users
    tagged: [s.city]
  struct_tuple:
    sql: select s.b as x, s.a as y from (select cast((id, email) as struct<a int64, b string>) as s from raw.users)
    tagged: [x]
  struct_unnamed:
    sql: select struct(id, lower(email)) as s from raw.users
    tagged: [s._field_2]
  struct_in_if:
    sql: select if(id > 0, profile, null) as p from raw.users
    tagged: [p.phone]
  struct_in_if_on_tag:
    sql: select if(email = '', struct(id as a), null) as p from raw.users
    tagged: [p.a]
  struct_in_case:
    sql: select case when id = 1 then struct(country as a, nickname as b) else profile end as p from raw.users
    tagged: [p.a]
  struct_in_coalesce:
    sql: select coalesce(profile, struct('', email)) as p, ifnull(profile, null).city as c from raw.users
    tagged: [p.phone, p.city]
  struct_compared:
    sql: select profile = profile as same, profile is null as missing from raw.users
    tagged: [same]
  struct_by_position:
    sql: select profile[offset(0)] as p from raw.users
    unresolved: true
  array_literal:
    sql: select [nickname, email] as a, [country] as b from raw.users
    tagged: [a]
  array_of_structs:
    sql: select [struct('e' as k, email as v), struct('n', nickname), ('c', country)] as kv from raw.users
    tagged: [kv.v]
  array_typed:
    sql: select array<struct<k string, v string>>[('e', email)] as kv from raw.users
    tagged: [kv.v]
  array_index:
    sql: select aliases[safe_offset(0)] as a, aliases[ordinal(1)] as b, ['x'][offset(id)] as c from raw.users
    tagged: [a, b]
  array_index_field:
    sql: select items[offset(0)].sku as s, items[0].note as n, items[0].gift.recipient as r from raw.carts
    tagged: [n, r]
  array_index_star:
    sql: select items[safe_offset(0)].* except (note) from raw.carts
    tagged: [gift.recipient]
  array_copy:
    sql: select items as things from raw.carts
    tagged: [things.note, things.gift.recipient]
  array_functions:
    sql: >
      select array_concat(items, items) as a, array_reverse(items)[0].sku as b, (items || items)[0].sku as c
      from raw.carts
    tagged: [a.note, a.gift.recipient]
  array_first:
    sql: select array_first(items).sku as a, array_last(items).note as b from raw.carts
    tagged: [b]
  array_to_string:
    sql: select array_to_string(aliases, ',') as a, array_length(aliases) as n from raw.users
    tagged: [a, n]
  array_agg_struct:
    sql: select user_id, array_agg(struct(id, ship_to) order by amount limit 3) as os from raw.orders group by 1
    tagged: [os.ship_to]
  array_concat_agg:
    sql: select array_concat_agg(items) as a from raw.carts
    tagged: [a.note, a.gift.recipient]
  unnest_structs:
    sql: select i.sku, i.note, i.gift.wrap from raw.carts, unnest(items) i
    tagged: [note]
  unnest_unqualified:
    sql: select sku, note as n, gift.recipient from raw.carts cross join unnest(items)
    tagged: [n, recipient]
  unnest_star:
    sql: select * except (items, payload) from raw.carts left join unnest(items) i
    tagged: [note, gift.recipient]
  unnest_element:
    sql: select i from raw.carts c, unnest(c.items) i
    tagged: [i.note, i.gift.recipient]
  unnest_scalar_star:
    sql: select * from (select id, aliases as l from raw.users), unnest(l) a with offset n
    tagged: [l, a]
  unnest_offset:
    sql: select n, offset from raw.users, unnest(aliases) a with offset as n, unnest(aliases) b with offset
    tagged: []
  unnest_implicit:
    sql: select a, i.sku, i.note from raw.users u, u.aliases a, raw.carts c left join c.items i
    tagged: [a, note]
  unnest_implicit_on:
    sql: select a from raw.users u left join u.aliases a on a != ''
    tagged: [a]
  unnest_implicit_offset:
    sql: select a, n from raw.users u, u.aliases as a with offset as n
    tagged: [a]
  unnest_implicit_in_subquery:
    sql: select (select max(note) from c.items) as n, (select max(i.sku) from c.items i) as s from raw.carts c
    tagged: [n]
  unnest_column_path:
    sql: select r from (select struct(aliases as l) as s from raw.users), s.l r
    tagged: [r]
  unnest_literal_structs:
    sql: select k, v from raw.users, unnest([struct('e' as k, email as v), struct('c', country)])
    tagged: [v]
  unnest_split:
    sql: select id, part from raw.users, unnest(split(email, '@')) as part
    tagged: [part]
  unnest_json:
    sql: select json_value(e, '$.a') as a, id from raw.carts, unnest(json_query_array(payload)) e
    tagged: [a]
  unnest_key_value:
    sql: >
      select (select note from unnest(items) where sku = 'x') as a, (select sku from unnest(items) where note =
      'x') as b from raw.carts
    tagged: [a]
  unnest_unknown_structs:
    sql: select part.a, id from raw.users, unnest(lib.parts(email)) part
    tagged: [a]
  unnest_unknown_fields:
    sql: select * from (select email from raw.users), unnest(lib.parts(email))
    unresolved: true
  date_spine:
    sql: select d, u.id from unnest(generate_date_array('2024-01-01', current_date())) d cross join raw.users u
    tagged: []
  json_access:
    sql: select payload.a.b as x, payload['a'] as y, string(payload.c) as z, json_object('k', id) as w from raw.carts
    tagged: [x, y, z]
  # Whole rows
  row_as_column:
    sql: select o from raw.orders o
    tagged: [o.ship_to]
  row_by_table_name:
    sql: select to_json(orders) as j from raw.orders
    tagged: [j]
  row_of_cte:
    sql: with a as (select id, status from raw.orders) select to_json_string(a) as j from a
    tagged: []
  row_hash:
    sql: select farm_fingerprint(format('%T', o)) as h from raw.orders o
    tagged: [h]
  row_in_struct:
    sql: select struct(o as whole).whole.status as s, struct(o as whole).whole.ship_to as t from raw.orders o
    tagged: [t]
  table_name_hides_column:
    sql: with status as (select * from raw.orders) select status from status
    tagged: [status.ship_to]
  latest_row:
    sql: >
      select latest.* from (select array_agg(o order by id desc limit 1)[offset(0)] as latest from raw.orders o
      group by user_id)
    tagged: [ship_to]
  latest_row_named_unique:
    sql: >
      select unique.* from (select array_agg(original order by id desc limit 1)[offset(0)] unique from raw.users
      original group by email)
    tagged: [email, profile.phone, aliases]
  latest_row_as_value:
    sql: select as value array_agg(o order by id desc limit 1)[offset(0)] from raw.orders o group by user_id
    tagged: [ship_to]
  latest_row_direct:
    sql: >
      select array_agg(o order by id limit 1)[safe_ordinal(1)].* except (status) from raw.orders o group by
      user_id
    tagged: [ship_to]
  any_row:
    sql: >
      select any_value(o).status as s, any_value(o having max id).ship_to as t, max_by(o, id).amount as a from
      raw.orders o
    tagged: [t]
  previous_row:
    sql: select lag(o) over (order by id) as before from raw.orders o
    tagged: [before.ship_to]
  rows_unnested:
    sql: select r.status, r.ship_to from (select array_agg(o) as rs from raw.orders o), unnest(rs) r
    tagged: [ship_to]
  # Aggregates and windows
  counts:
    sql: >
      select count(email) as a, countif(email = '') as b, approx_count_distinct(email) as c, count(distinct
      if(id > 0, email, null)) as d from raw.users
    tagged: []
  count_ratio:
    sql: select safe_divide(count(distinct email), count(*)) as r, count(email) over () as w from raw.users
    tagged: []
  sum_of_case:
    sql: select sum(case when email like '%x' then 1 else 0 end) as n from raw.users
    tagged: [n]
  sketch:
    sql: select hll_count.init(email) as s, hll_count.extract(hll_count.init(email)) as n from raw.users
    tagged: [s]
  ordered_aggregate:
    sql: >
      select string_agg(distinct nickname, ',' order by email limit 2) as a, array_agg(id ignore nulls order by
      email) as b from raw.users
    tagged: []
  aggregate_clauses:
    sql: >
      select sum(id where email = '') as a, max(min(email) group by id) as b, array_agg(id where true order by
      email) as c from raw.users
    tagged: [b]
  tagged_separator:
    sql: select string_agg(nickname, email) as a from raw.users
    tagged: [a]
  chosen_by_tag:
    sql: select max_by(id, email) as a, any_value(id having min email) as b, min_by(email, id) as c from raw.users
    tagged: [c]
  top_values:
    sql: select approx_top_count(email, 3) as t, logical_or(email = '') as o from raw.users
    tagged: [t, o]
  group_only:
    sql: select count(*) as n, grouping(email) as g from raw.users group by rollup (email) having max(email) > ''
    tagged: []
  group_key_selected:
    sql: select email as e, count(*) as n from raw.users group by all
    tagged: [e]
  window_values:
    sql: >
      select first_value(email ignore nulls) over w as a, nth_value(id, 2) over w as b, lead(nickname, 1, email)
      over w as c from raw.users window w as (partition by email order by email)
    tagged: [a, c]
  window_ranks:
    sql: >
      select rank() over (order by email) as a, ntile(4) over (order by email) as b, sum(id) over (partition by
      email) as c from raw.users
    tagged: []
  percentile:
    sql: select percentile_cont(length(email), 0.5) over () as p from raw.users
    tagged: [p]
  qualify:
    sql: select id from raw.users qualify row_number() over (partition by email order by created_at) = 1
    tagged: []
  dedupe_by_number:
    sql: >
      select * except (n) from (select *, row_number() over (partition by ship_to) as n from raw.orders) where n
      = 1
    tagged: [ship_to]
  # Functions
  unknown_function:
    sql: select lib.mask(email) as a, `p.lib.mask`(country) as b, lib.email(id) as c from raw.users
    tagged: [a]
  function_prefixes:
    sql: >
      select safe.substr(email, 1) as a, net.host(email) as b, aead.encrypt(k, email, '') as c from raw.users,
      (select b'' as k)
    tagged: [a, b, c]
  named_argument:
    sql: select lib.f(text => email) as a, lib.f(email => id) as b from raw.users
    tagged: [a]
  chained_call:
    sql: select (email).lower().trim() as a, (country).concat(email) as b, (country).upper() as c from raw.users
    tagged: [a, b]
  unknown_function_field:
    sql: select lib.parse(email).host as h, lib.parse(country).host as c from raw.users
    tagged: [h]
  unknown_function_star:
    sql: select lib.parse(email).* from raw.users
    unresolved: true
  surrogate_key:
    sql: >
      select to_hex(md5(cast(coalesce(cast(id as string), '_') || '-' || coalesce(cast(email as string), '_') as
      string))) as k from raw.users
    tagged: [k]
  simple_case:
    sql: >
      select case email when 'x' then 1 end as a, case 'x' when email then 1 end as b, nullif(country, email) as
      c from raw.users
    tagged: [a, b, c]
  date_parts:
    sql: >
      select date_trunc(date(created_at), week(monday)) as w, extract(dayofweek from created_at) as d, lib.f(id,
      month) as m from (select * from raw.users)
    tagged: []
  time_zone:
    sql: >
      select datetime(created_at, email) as a, extract(hour from created_at at time zone email) as b,
      timestamp_trunc(created_at, day, email) as c from raw.users
    tagged: [a, b, c]
  interval:
    sql: select date_add(current_date(), interval length(email) day) as d from raw.users
    tagged: [d]
  operators:
    sql: >
      select email between 'a' and 'b' as a, country like any (email) as b, collate(email, 'und') as c, email is
      distinct from '' as d from raw.users
    tagged: [a, b, c, d]
  # Table functions
  table_function:
    sql: select * from lib.enrich(table raw.users)
    unresolved: true
  table_function_of_clean:
    sql: select * from lib.enrich((select id from raw.users))
    tagged: []
  table_function_counted:
    sql: select count(*) as n from lib.enrich(table raw.users, 1)
    tagged: []
  prediction:
    sql: select * from ml.predict(model lib.churn, table raw.users)
    unresolved: true
  # PIVOT and UNPIVOT
  pivot_default_names:
    sql: >
      select * from (select id, status, ship_to from raw.orders) pivot (any_value(ship_to) for status in
      ('open', 'sent'))
    tagged: [open, sent]
  pivot_several:
    sql: >
      select * from (select amount, status, ship_to from raw.orders) pivot (sum(amount) total, max(ship_to)
      place for status in ('a', 'b'))
    tagged: [place_a, place_b]
  pivot_numbers:
    sql: select * from (select id, ship_to from raw.orders) pivot (max(ship_to) for id in (1, -1, null))
    tagged: [_1, minus_1, "NULL"]
  pivot_keeps_others:
    sql: select * from raw.orders pivot (sum(amount) for status in ('a'))
    tagged: [ship_to]
  pivot_counts:
    sql: select * from (select status, ship_to from raw.orders) pivot (count(ship_to) for status in ('a'))
    tagged: []
  pivot_alias:
    sql: >
      with o as (select * from raw.orders) select p.a as x, p.id from o pivot (max(o.ship_to) for status in
      ('a')) as p
    tagged: [x]
  unpivot:
    sql: select * from (select id, email, nickname from raw.users) unpivot (v for k in (email, nickname))
    tagged: [v]
  unpivot_clean:
    sql: select * from raw.orders unpivot include nulls (v for k in (id as 'a', user_id as 'b'))
    tagged: [ship_to]
  unpivot_pairs:
    sql: select * from raw.orders unpivot ((n, s) for k in ((id, status) as 'a', (user_id, ship_to) as 'b'))
    tagged: [s]
  # Pipe syntax
  pipe_from:
    sql: from raw.orders
    tagged: [ship_to]
  pipe_select:
    sql: from raw.users |> where email != '' |> select id, email as e |> order by e |> limit 3
    tagged: [e]
  pipe_extend:
    sql: >
      from raw.orders as o |> extend lower(o.ship_to) as a |> extend o.status as b, a as c |> select o.ship_to
      as d, b, c
    tagged: [c, d]
  pipe_set:
    sql: from raw.orders |> set status = ship_to, ship_to = if(id >= 1, 'x', 'y')
    tagged: [status]
  pipe_drop:
    sql: from raw.users |> drop email, aliases
    tagged: [profile.phone]
  pipe_rename:
    sql: from raw.orders |> rename ship_to as place, status as ship_to
    tagged: [place]
  pipe_aggregate:
    sql: >
      from raw.orders |> aggregate count(ship_to) as n, max(ship_to) as m desc group by status, lower(ship_to)
      as k asc
    tagged: [m, k]
  pipe_aggregate_all:
    sql: from raw.orders |> aggregate string_agg(ship_to order by id desc) as m
    tagged: [m]
  pipe_group_and_order:
    sql: from raw.orders |> aggregate sum(amount) as total group and order by ship_to
    tagged: [ship_to]
  pipe_join:
    sql: from raw.orders o |> where o.id > 0 |> left join raw.users u on u.id = o.user_id |> select o.id, u.email
    tagged: [email]
  pipe_join_unnest:
    sql: from raw.users |> cross join unnest(aliases) as a |> select id, a
    tagged: [a]
  pipe_array_path:
    sql: from raw.users u |> where true |> join u.aliases a |> select a
    tagged: [a]
  pipe_as:
    sql: select id, email as e from raw.users |> as t |> select to_json_string(t) as j, t.id
    tagged: [j]
  pipe_union:
    sql: select '' as a, '' as b |> union all (select '', ''), (from raw.users |> select country, email)
    tagged: [b]
  pipe_union_by_name:
    sql: select '' as a, '' as b |> union all by name (select email as b, country as a from raw.users)
    tagged: [b]
  pipe_in_cte:
    sql: with a as (from raw.users |> select email as e), b as (from a |> distinct) from b |> select e as f
    tagged: [f]
  pipe_pivot:
    sql: >
      from raw.orders |> select id, status, ship_to |> pivot (max(ship_to) for status in ('a')) as p |> select
      p.a, id
    tagged: [a]
  pipe_unpivot:
    sql: from raw.orders |> unpivot (v for k in (status, ship_to))
    tagged: [v]
  pipe_with:
    sql: from raw.orders |> with u as (select id, email from raw.users) |> join u using (id) |> select email
    tagged: [email]
  pipe_call:
    sql: from raw.users |> call lib.enrich(1)
    unresolved: true
  pipe_in_a_string:
    sql: select '|> drop email' as a, email from raw.users where id >= 1 and nickname != r'\d'
    tagged: [email]
  pipe_numbers:
    sql: from raw.orders |> select amount * 1e-3 + .5 as a, ship_to
    tagged: [ship_to]
