select
    id as user_id,
    name,
    lower(email) as email_address,
    phone,
    country
from {{ source('raw', 'users') }}
