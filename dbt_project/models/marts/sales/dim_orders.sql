select
    orders.order_id,
    orders.user_id,
    orders.status,
    orders.ordered_on,
    {%- for department in departments(ref('stg_products')) %}
    cast(sum(case when lines.department = '{{ department }}' then lines.amount else 0 end) as bigint)
        as {{ department }}_amount,
    {%- endfor %}
    cast(sum(lines.amount) as bigint) as total_amount
from {{ ref('stg_orders') }} as orders
inner join {{ ref('int_order_lines') }} as lines on orders.order_id = lines.order_id
group by 1, 2, 3, 4
