select id as event_id, user_id, kind, happened_on
from {{ source('raw', 'events') }}
