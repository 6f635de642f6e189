{# The shop's raw tables. All of it is made up. #}
{% macro shop_data() %}
  {{ return({
    'users': {
      'columns': {'id': 'bigint', 'name': 'string', 'email': 'string', 'phone': 'string', 'country': 'string'},
      'rows': [
        [1, 'Customer One', 'one@example.com', '555-0101', 'JP'],
        [2, 'Customer Two', 'Two@example.com', '555-0102', 'DE'],
        [3, 'Customer Three', 'three@example.org', '555-0103', 'JP'],
        [4, 'Customer Four', 'four@example.net', '555-0104', 'BR'],
      ],
    },
    'products': {
      'columns': {'id': 'bigint', 'name': 'string', 'department': 'string', 'price': 'bigint'},
      'rows': [
        [1, 'Atlas', 'books', 30],
        [2, 'Cookbook', 'books', 22],
        [3, 'Watering can', 'garden', 14],
        [4, 'Trowel', 'garden', 9],
        [5, 'Kite', 'toys', 18],
        [6, 'Skipping rope', 'toys', 7],
      ],
    },
    'orders': {
      'columns': {'id': 'bigint', 'user_id': 'bigint', 'status': 'string', 'ordered_on': 'date'},
      'rows': [
        [101, 1, 'delivered', '2026-01-05'],
        [102, 2, 'delivered', '2026-01-05'],
        [103, 1, 'returned', '2026-01-06'],
        [104, 3, 'shipped', '2026-01-07'],
        [105, 4, 'placed', '2026-01-07'],
      ],
    },
    'order_items': {
      'columns': {'id': 'bigint', 'order_id': 'bigint', 'product_id': 'bigint', 'quantity': 'bigint'},
      'rows': [
        [1, 101, 1, 1], [2, 101, 3, 2], [3, 102, 5, 1], [4, 103, 2, 1],
        [5, 104, 4, 3], [6, 104, 6, 1], [7, 105, 1, 2],
      ],
    },
    'events': {
      'columns': {'id': 'bigint', 'user_id': 'bigint', 'kind': 'string', 'happened_on': 'date'},
      'rows': [
        [1, 1, 'visit', '2026-01-05'], [2, 1, 'checkout', '2026-01-05'], [3, 2, 'visit', '2026-01-05'],
        [4, 3, 'visit', '2026-01-06'], [5, 3, 'checkout', '2026-01-07'], [6, 4, 'visit', '2026-01-07'],
      ],
    },
  }) }}
{% endmacro %}
