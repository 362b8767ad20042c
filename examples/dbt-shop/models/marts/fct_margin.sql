select
    sales.order_id,
    sales.order_date,
    sales.product_id,
    sales.amount - coalesce(refunds.refund, 0) - sales.quantity * product.unit_cost as margin
from {{ ref('fct_sales') }} as sales
join {{ ref('dim_product') }} as product using (product_id)
left join {{ ref('fct_returns') }} as refunds using (order_id)
