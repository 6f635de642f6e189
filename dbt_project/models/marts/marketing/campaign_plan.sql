select country, reachable, reachable * 2 as budget
from {{ ref('campaign_reach') }}
