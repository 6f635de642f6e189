models:
  - name: dim_orders
    description: One row for each order, with a column for each department. Other teams build on it.
    config:
      group: sales
      access: public
      contract: {enforced: true}
    columns:
      - name: order_id
        data_type: bigint
        description: The order's number.
        data_tests: [unique, not_null]
      - name: user_id
        data_type: bigint
        description: Who ordered.
      - name: status
        data_type: string
        description: Placed, shipped, delivered or returned.
      - name: ordered_on
        data_type: date
        description: The day of the order.
      - name: books_amount
        data_type: bigint
        description: Spent on books.
      - name: garden_amount
        data_type: bigint
        description: Spent on the garden.
      - name: toys_amount
        data_type: bigint
        description: Spent on toys.
      - name: total_amount
        data_type: bigint
        description: Spent in all.
