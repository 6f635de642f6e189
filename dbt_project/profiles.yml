shop:
  target: dev
  outputs:
    dev:
      type: duckdb
      path: "{{ env_var('SHOP_DUCKDB', 'shop.duckdb') }}"
      threads: 2
    # `make demo-bigquery` starts the emulator and sets BIGQUERY_ENDPOINT.
    emulator:
      type: bigquery
      method: oauth-secrets
      token: made-up-token
      project: shop-dev
      dataset: shop
      api_endpoint: "{{ env_var('BIGQUERY_ENDPOINT') }}"
      job_retries: 0
      threads: 1
    bigquery:
      type: bigquery
      method: oauth
      project: "{{ env_var('BIGQUERY_PROJECT') }}"
      dataset: shop
      location: US
      threads: 4
