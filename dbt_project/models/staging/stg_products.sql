select id as product_id, name, department, price
from {{ source('raw', 'products') }}
