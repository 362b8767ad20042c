snapshots:
  - name: price_history
    relation: ref('products')
    config:
      unique_key: product_id
      strategy: check
      check_cols: [list_price]
