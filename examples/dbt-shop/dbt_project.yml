name: shop
profile: shop

flags:
  send_anonymous_usage_stats: false

models:
  shop:
    staging: {+materialized: view, +schema: staging}
    marts: {+materialized: table, +schema: marts}

seeds:
  shop: {+schema: raw}

snapshots:
  shop: {+schema: history}
