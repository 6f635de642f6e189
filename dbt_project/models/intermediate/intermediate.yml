models:
  - name: int_order_lines
    description: Each order item with its department and amount.
    columns:
      - name: item_id
        data_tests: [unique]
