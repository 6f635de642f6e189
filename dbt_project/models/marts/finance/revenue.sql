select ordered_on, sum(total_amount) as revenue
from {{ ref('dim_orders') }}
where status != 'returned'
group by 1
