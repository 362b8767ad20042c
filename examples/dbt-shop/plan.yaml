# Every report waits for the whole job, until `refreshctl lineage` writes in its tables. See README.md.
targets:
  Sales:
    workspace: Shop
    name: Sales
    after: [dbt nightly]
  Returns:
    workspace: Shop
    name: Returns
    after: [dbt nightly]
  Margin:
    workspace: Shop
    name: Margin
    after: [dbt nightly]
  Orders:
    workspace: Shop
    name: Orders
    after: [dbt nightly]
