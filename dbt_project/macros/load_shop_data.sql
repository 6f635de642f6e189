{#
  Loads the raw tables once a day, so that they are fresh whenever the example runs.
  What you change in them by hand stays until the next day, or until shop_data() changes.
#}
{% macro load_shop_data() %}
  {% if execute %}
    {% set stalled = var('stalled_tables') %}
    {% set load = local_md5(run_started_at.date() ~ shop_data() ~ stalled) %}
    {% set loads = api.Relation.create(target.database, 'raw', 'loads') %}
    {% do adapter.create_schema(loads) %}
    {% do run_query('create table if not exists ' ~ loads ~ ' (id ' ~ dbt.type_string() ~ ')') %}
    {% if load not in run_query('select id from ' ~ loads).columns[0].values() %}
      {% for name, table in shop_data().items() %}
        {% do load_raw_table(name, table, days_ago=5 if name in stalled else 0) %}
      {% endfor %}
      {% do run_query('create or replace table ' ~ loads ~ " as select '" ~ load ~ "' as id") %}
    {% endif %}
  {% endif %}
{% endmacro %}

{% macro load_raw_table(name, table, days_ago) %}
  {% set relation = api.Relation.create(target.database, 'raw', name, type='table') %}
  {% set loaded_at = run_started_at - modules.datetime.timedelta(days=days_ago) %}
  {% set sql %}
    create or replace table {{ relation }} as
    {% for row in table.rows %}
      select
        {% for column, type in table.columns.items() %}
          cast('{{ row[loop.index0] }}' as {{ type }}) as {{ column }},
        {% endfor %}
        cast('{{ loaded_at.strftime("%Y-%m-%d %H:%M:%S") }}' as timestamp) as loaded_at
      {{ 'union all' if not loop.last }}
    {% endfor %}
  {% endset %}
  {% do run_query(sql) %}
  {% if target.type == 'bigquery' %}
    {# dbt never tags a source, so its loader has to. #}
    {% do adapter.update_columns(relation, graph.sources['source.shop.raw.' ~ name].columns) %}
  {% endif %}
{% endmacro %}
