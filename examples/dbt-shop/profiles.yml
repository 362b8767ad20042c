shop:
  target: local
  outputs:
    local:
      type: duckdb
      path: warehouse.duckdb
      schema: analytics
      threads: 1
      config_options: {autoinstall_known_extensions: false}
