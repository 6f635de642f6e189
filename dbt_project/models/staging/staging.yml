models:
  - name: stg_users
    description: Accounts. As a view it needs no tags, because BigQuery enforces those of the table below.
    columns:
      - name: user_id
        data_tests: [unique, not_null]
      - name: name
        description: The name shown on the profile.
      - name: phone
        description: The number for delivery questions.
  - name: stg_products
    description: Products with their department and price.
  - name: stg_orders
    description: Orders with their status.
    columns:
      - name: order_id
        data_tests: [unique, not_null]
      - name: status
        data_tests:
          - accepted_values:
              name: order_status_is_known
              arguments:
                values: [placed, shipped, delivered, returned]
              config: {severity: warn, store_failures: true}
  - name: stg_order_items
    description: The products in each order.
  - name: stg_events
    description: Visits and checkouts.
