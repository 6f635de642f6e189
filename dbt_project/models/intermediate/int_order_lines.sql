select
    items.item_id,
    items.order_id,
    products.department,
    items.quantity * products.price as amount
from {{ ref('stg_order_items') }} as items
inner join {{ ref('stg_products') }} as products on items.product_id = products.product_id
