select country, count(contact) as reachable
from {{ ref('dim_customers') }}
group by 1
