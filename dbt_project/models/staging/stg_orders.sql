select id as order_id, user_id, status, ordered_on
from {{ source('raw', 'orders') }}
