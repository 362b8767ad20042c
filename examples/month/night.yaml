# What happens when `refreshctl demo examples/month` plays the plan beside this file.
# The 35 days hold the change to summer time, a close and Easter. Three things go wrong, and only they alert.
title: A month at Fjeldmark
day: 2026-03-05
last_day: 2026-04-08
until: "16:00"

jobs:
  - &nightly
    job: Warehouse
    starts: "02:00"
    ends: "02:50"
    tables: [marts.sales, marts.stock]
    partitions: ["{{yesterday}}"]
  - &hourly {job: Hourly orders, starts: "08:00", ends: "08:05", every: 1h, until: "15:00"}
  - {job: Singapore till, starts: "05:00", ends: "05:30"}
  - {job: Web events, starts: "04:00", ends: "04:10"}
  - {job: Close, starts: "18:00", ends: "19:00"}

  - {<<: *nightly, job: DWH nightly, days: [2026-03-05, 2026-03-06, 2026-03-09, 2026-03-11, 2026-03-12]}

  # Wrong, 10 March: one table fails. Sales and the mail go ahead, and a rerun mends Stock.
  - {<<: *nightly, days: 2026-03-10, status: failed, message: Deadlock, tables: [marts.sales, {name: marts.stock, status: failed}]}
  - {job: Warehouse, days: 2026-03-10, starts: "05:00", ends: "05:15", partial: true, tables: [marts.stock]}

  # 13 March: no stock moved, so Stock needs no refresh. At noon a load corrects a day in February.
  - {<<: *nightly, days: 2026-03-13, tables: [marts.sales, {name: marts.stock, changed: false}]}
  - job: Warehouse
    days: 2026-03-13
    starts: "12:00"
    ends: "12:10"
    business_date: 2026-02-17
    partial: true
    tables: [marts.sales]
    partitions: [2026-02-17]

  # Wrong, 18 March: the hourly load stops after 10:05, and is back at 14:00.
  - {<<: *hourly, days: 2026-03-18, until: "10:00"}
  - {<<: *hourly, days: 2026-03-18, starts: "14:00", ends: "14:05"}

  # Wrong, 25 March: the till in Singapore sends nothing.
  - {job: Singapore till, days: 2026-03-25, never: true}

requests:
  # Two years of history, asked for just before the night's load. The night's refresh goes between its batches.
  - {target: Sales, days: 2026-03-20, at: "01:45", from: 2024-01-01, to: 2026-02-28}
  - {target: Sales, days: 2026-03-24, at: "10:00", partitions: Sales=2025}
  - {target: Stock, days: 2026-03-26, at: "13:00"}

targets:
  Sales: {takes: 6m}
  Stock: {takes: 3m, outcomes: [succeeded, gateway, succeeded]}     # The retry mends it, with no alert.
  Orders live: {takes: 1m}
  Singapore sales: {takes: 2m}
  Morning mail: {takes: 1m}
