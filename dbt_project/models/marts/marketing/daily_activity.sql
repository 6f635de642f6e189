select happened_on, kind, count(*) as events
from {{ ref('stg_events') }}
group by 1, 2
