models:
  - name: revenue
    description: Revenue by day. Only finance may read it.
    config:
      group: finance
      meta:
        authorize:
          - {resource_type: model, database: ".*", schema: ".*_marts", identifier: "finance_.*"}
    columns:
      - name: ordered_on
        description: The day of the orders.
      - name: revenue
        description: What the day's orders came to, without returns.
  - name: finance_summary
    description: Revenue in all.
    config:
      group: finance
