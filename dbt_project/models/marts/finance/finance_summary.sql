select count(*) as trading_days, sum(revenue) as revenue
from {{ ref('revenue') }}
