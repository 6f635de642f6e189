select
    users.user_id,
    users.name,
    users.email_address as contact,
    users.email_address like '%.org' as is_organisation,
    users.country,
    count(orders.order_id) as orders
from {{ ref('stg_users') }} as users
left join {{ ref('stg_orders') }} as orders on users.user_id = orders.user_id
group by users.user_id, users.name, users.email_address, users.phone, users.country
