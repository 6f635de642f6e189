{# The departments in the data. A model that calls this can only be compiled once `products` is built. #}
{% macro departments(products) %}
  {% set found = run_query('select distinct department from ' ~ products ~ ' order by 1') if execute %}
  {{ return(found.columns[0].values() if execute else []) }}
{% endmacro %}
