select
    order_id,
    order_date,
    customer_id,
    product_id,
    quantity,
    returned_on,
    quantity * list_price as amount
from {{ ref('orders') }}
join {{ ref('products') }} using (product_id)
