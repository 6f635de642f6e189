models:
  - name: revenue
    description: Revenue by day. Only finance may read it.
    config:
      group: finance
      meta:
        authorize:
          - {resource_type: model, database: ".*", schema: ".*_marts", identifier: "finance_.*"}
  - name: finance_summary
    description: Revenue in all.
    config:
      group: finance
