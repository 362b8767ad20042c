# Fjeldmark, a made-up maker of outdoor gear: the nightly load, hourly orders, Singapore, and the month's close.
timezone: Europe/Copenhagen
environment: ${STAGE:-test}       # A server with another ORCHESTRATOR_ENVIRONMENT refuses the plan.

calendars:
  bank: [2026-04-02, 2026-04-03, 2026-04-06, 2026-05-14, 2026-05-25, 2026-12-24 to 2026-12-26]
  close: last working day
  reporting: working day 3
holidays: bank

jobs:
  Warehouse:
    aliases: DWH nightly          # Its sender uses the old name at first.
    days: mon-fri
    expected_by: "03:30"
  Close: {days: close, expected_by: "20:00"}
  Hourly orders:
    days: mon-fri
    silence: {age: 3h, during: working days 08:00-16:00}
  Singapore till:
    timezone: Singapore Standard Time
    days: mon-fri
    expected_by: "06:00"
  Web events:                     # Databricks starts it; we only watch.
    watch: {kind: databricks, host: adb-1234567890123456.7.azuredatabricks.net, job: 41}
    days: mon
    expected_by: "05:00"

pools:
  warehouse: {limit: 2, jobs: Warehouse}

targets:
  Sales:
    workspace: Trading
    name: Sales
    after: {name: Warehouse, tables: [marts.sales]}
    deadline: "07:00"
    changes:
      tables: Sales
      policy: {archive: 3 years, refresh: 3 months}

  Stock:
    workspace: Trading
    name: Stock
    after: {name: Warehouse, tables: [marts.stock]}
    reads: {Stock: [marts.stock]}
    deadline: "07:00"

  Morning mail:                   # Once a day, and only when Sales is fresh.
    kind: export
    workspace: Trading
    name: Sales overview
    after: Sales
    deadline: "07:30"
    mail: {sender: bi@example.com, to: [management@example.com], subject: "Sales {{day}}"}

  Orders live:
    workspace: Trading
    name: Orders live
    after: Hourly orders
    stale_after: {age: 90m, during: working days 08:00-16:00}

  Singapore sales:                # 08:00 there is 01:00 in Copenhagen, and 02:00 in summer.
    workspace: Asia
    name: Singapore sales
    after: Singapore till
    timezone: Asia/Singapore
    deadline: "08:00"

  Copy to lakehouse:
    kind: data_factory
    factory: /subscriptions/66666666-6666-4666-8666-666666666666/resourceGroups/data/providers/Microsoft.DataFactory/factories/etl
    pipeline: Copy web events
    after: Web events

  Sync lakehouse:
    kind: sql_endpoint
    workspace: 11111111-1111-4111-8111-111111111111
    id: 77777777-7777-4777-8777-777777777777
    after: Copy to lakehouse

  Web traffic: {workspace: Marketing, name: Web traffic, after: Sync lakehouse, deadline: "09:00"}

  Ledger:                         # Its deadline holds only on the day of the close.
    workspace: &finance ${FINANCE_WORKSPACE:-Finance test}
    name: Ledger
    after: Close
    deadline: "22:00"

  Board pack:
    kind: export
    workspace: *finance
    name: Board pack
    format: pptx
    after: Ledger
    blob: ORCHESTRATOR_SECRET_BOARD_CONTAINER

  Forecast: {workspace: *finance, name: Forecast, schedule: "reporting 06:30", deadline: "08:00"}

  Budget:                         # Frozen while the books are closed.
    workspace: *finance
    name: Budget
    schedule: "mon,tue 05:00"
    blackout: close
    deadline: "08:00"
