select order_id, returned_on, customer_id, product_id, amount as refund
from {{ ref('stg_orders') }}
where returned_on is not null
