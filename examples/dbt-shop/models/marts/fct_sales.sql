select order_id, order_date, customer_id, product_id, quantity, amount from {{ ref('stg_orders') }}
