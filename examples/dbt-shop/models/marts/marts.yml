models:
  - name: dim_customer
    columns:
      - name: customer_id
        data_tests: [unique]
  - name: fct_sales
    columns:
      - name: amount
        data_tests: [not_null]
